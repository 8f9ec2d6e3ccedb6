"""The fine-tuning that owner and attacker share: keep a model's answers, and pull a mark's bits toward a goal.

`init` and `step` are pure. `run` draws their batches on the host, and `tune` is the whole loop from a fresh state.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct

from capacity_jax.models.classifier import Classifier
from capacity_jax.models.data import Data
from capacity_jax.mrov.voting import Noise
from capacity_jax.schemes.base import Scheme, margins
from capacity_jax.schemes.triggers import as_pixels

_ADAM = optax.scale_by_adam(b2=0.99)
_RESTING_PRIORITY = 0.05  # Units that have their margin still come up now and then, since others' steps move them.


class Goal(struct.PyTreeNode):
    """The second term of Eq. 2: `weight` times the scheme's loss for `answers`, over the `wanted` units.

    The loss fades once an answer leads by `margin`, and the more abruptly the higher `sharpness` is.
    With `noise`, it is averaged over `draws` perturbations (Eq. 11 and 15).
    """

    scheme: Scheme
    answers: Any
    weight: float
    margin: float = 0.0
    sharpness: float = 1.0
    wanted: Any = None
    noise: Noise | None = None
    draws: int = struct.field(pytree_node=False, default=1)

    def loss(self, model: Classifier, units: jax.Array, rng: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The loss, and each unit's mean margin."""
        if self.noise is None:
            logits = self.scheme.logits(model, units)[None]
        else:
            logits = self.noise.over_draws(self.scheme, model, units, rng, jnp.arange(self.draws))
        answers = self.answers[units]
        handicapped = self.sharpness * (logits - self.margin * jax.nn.one_hot(answers, self.scheme.choices))
        loss = jax.vmap(self.scheme.loss, (0, None))(handicapped, answers).mean() / self.sharpness
        return self.weight * loss, margins(logits, answers).mean(0)


def _step_size(kernel: jax.Array) -> jax.Array:
    """Steps follow each kernel's size. Nearly dead filters get less, since a norm layer magnifies their changes."""
    kernel = jnp.nan_to_num(kernel, posinf=0, neginf=0)  # An attention mask may be stored among the weights.
    filters = jnp.sqrt(jnp.mean(kernel**2, tuple(range(kernel.ndim - 1))))
    return jnp.minimum(jnp.sqrt(jnp.mean(kernel**2)), 2 * filters)


class Objective(struct.PyTreeNode):
    """Eq. 2, for the kernels of `model`.

    L_0 is the distance from the `teacher`'s outputs, or without one, from the data's labels. Models run in inference
    mode throughout, so triggers never reach BatchNorm's statistics. If `embedding`, the goal's scheme may change what
    is trained, and pictures that are also triggers are left out of the data.
    """

    model: Classifier
    teacher: Classifier | None = None
    goal: Goal | None = None
    embedding: bool = struct.field(pytree_node=False, default=False)

    def deploy(self, trained: Any) -> tuple[Classifier, Goal | None]:
        """The model and the goal that the `trained` arrays stand for."""
        if self.goal is None or not self.embedding:
            return self.model.with_leaves(trained), self.goal
        scheme, kernels = self.goal.scheme.to_deployed(trained)
        return self.model.with_leaves(kernels), self.goal.replace(scheme=scheme)


class State(NamedTuple):
    """What Adam moves, its moments, and how much each of the goal's units needs a place in the next batch."""

    trained: Any
    moments: optax.OptState
    priorities: jax.Array


class Batch(NamedTuple):
    """`counted` is 1 for each input that L_0 covers, and `units` are those of the goal that this step pulls."""

    inputs: Any
    labels: Any
    counted: Any
    units: Any
    seed: int


def init(objective: Objective) -> State:
    """The state before the first step."""
    goal, kernels = objective.goal, objective.model.kernels
    trained = goal.scheme.to_trained(kernels) if goal and objective.embedding else kernels
    return State(trained, _ADAM.init(trained), jnp.ones(goal.scheme.units if goal else 0))


@jax.jit
def step(objective: Objective, state: State, batch: Batch, rate: float) -> tuple[State, Classifier]:
    """One step of Adam, of `rate` times each kernel's RMS. Returns the new state, and the model that it stands for."""

    def loss(trained: Any) -> tuple[jax.Array, jax.Array]:
        student, goal = objective.deploy(trained)
        logits, teacher = student(batch.inputs), objective.teacher
        targets = jax.nn.softmax(teacher(batch.inputs)) if teacher else jax.nn.one_hot(batch.labels, logits.shape[-1])
        kept = (batch.counted * optax.softmax_cross_entropy(logits, targets)).mean()
        if goal is None:
            return kept, state.priorities
        marked, leads = goal.loss(student, batch.units, jax.random.key(batch.seed))
        shortfalls = jnp.clip(jnp.nan_to_num(goal.margin - leads) + 1, 0, 1)
        return kept + marked, state.priorities.at[batch.units].set(_RESTING_PRIORITY + shortfalls)

    gradients, priorities = jax.grad(loss, has_aux=True)(state.trained)
    directions, moments = _ADAM.update(gradients, state.moments)
    trained = jax.tree.map(lambda old, direction: old - rate * _step_size(old) * direction, state.trained, directions)
    return State(trained, moments, priorities), objective.deploy(trained)[0]


def _pick_units(goal: Goal, state: State, count: int, rng: np.random.Generator) -> np.ndarray:
    """All bits of a projection, or `count` triggers by lot, in favour of those that are furthest from their goal."""
    wanted = np.arange(goal.scheme.units) if goal.wanted is None else np.asarray(goal.wanted)
    if not goal.scheme.runs_model:
        return wanted
    count, priorities = min(count, goal.scheme.units), np.asarray(state.priorities, float)[wanted]
    return rng.choice(wanted, count, replace=len(wanted) < count, p=priorities / priorities.sum())


def run(
    objective: Objective, state: State, data: Data, schedule: Iterable[float], batch_size: int, rng: np.random.Generator
) -> Iterator[tuple[State, Classifier]]:
    """Takes a `step` from `state` for each rate in `schedule`, on batches drawn from `data`."""
    objective = jax.device_put(objective)
    goal, labels = objective.goal, None if objective.teacher else data.require_labels()
    excluded = goal.scheme.relabelled() if goal and objective.embedding else set()
    for rate in schedule:
        rows = rng.integers(len(data), size=batch_size)
        inputs, counted = data.inputs[rows], np.ones(batch_size, np.float32)
        if excluded:
            counted[[each.tobytes() in excluded for each in as_pixels(inputs)]] = 0
        units = goal and _pick_units(goal, state, batch_size // 2, rng)
        batch = Batch(inputs, None if labels is None else labels[rows], counted, units, int(rng.integers(2**31)))
        state, model = step(objective, state, batch, rate)
        yield state, model


def tune(
    objective: Objective, data: Data, schedule: Iterable[float], batch_size: int, rng: np.random.Generator
) -> Iterator[Classifier]:
    """The model after each step of a fresh run.

    >>> model = Classifier(lambda params, x: x @ params["w"], {"w": np.array([[0.0, 1], [1, 0]])})
    >>> data = Data(np.eye(2), labels=[0, 1])
    >>> *_, tuned = tune(Objective(model), data, rates(0.1, 30), 4, np.random.default_rng(0))
    >>> data.right(model).tolist(), data.right(tuned).tolist()
    ([False, False], [True, True])
    """
    return (model for _, model in run(objective, init(objective), data, schedule, batch_size, rng))


def rates(peak: float, steps: int, warm_up: int = 0) -> Iterator[float]:
    """Holds `peak` for half the steps, then falls to nothing, which lets accuracy settle."""
    return (peak * min((step + 1) / (warm_up + 1), 1, 2 * (1 - step / steps)) for step in range(steps))
