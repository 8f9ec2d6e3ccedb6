"""The fine-tuning that owner and attacker share: keep a model's answers, and pull a mark's bits toward a goal.

`init` and `step` are pure. `run` sends off steps without waiting for any, and `Tuning` is that loop from a fresh state.
`side_by_side` takes the steps of several runs at once, under `vmap`.
"""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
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
    """The second term of Eq. 2: `weight` times the scheme's loss for `answers`, over the units in the `wanted` mask.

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

    def pick_units(self, priorities: jax.Array, count: int, rng: jax.Array) -> jax.Array:
        """All bits of a projection, or `count` wanted triggers by lot, in favour of high `priorities`."""
        if not self.scheme.runs_model:
            return jnp.arange(self.scheme.units)
        wanted = jnp.ones(self.scheme.units, bool) if self.wanted is None else self.wanted
        # Ranking by Gumbel noise draws without replacement. If too few are wanted, they come round again.
        lots = jnp.where(wanted, jnp.log(priorities) + jax.random.gumbel(rng, priorities.shape), -jnp.inf)
        return jnp.argsort(-lots)[jnp.arange(min(count, self.scheme.units)) % wanted.sum()]

    def loss(self, model: Classifier, units: jax.Array, rng: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The loss, and each unit's mean margin."""
        if self.noise is None:
            logits = self.scheme.logits(model, units)[None]
        else:
            logits = self.noise.over_draws(self.scheme, model, units, rng, jnp.arange(self.draws))
        answers = self.answers[units]
        if self.wanted is not None:
            logits = jnp.where(self.wanted[units, None], logits, jax.lax.stop_gradient(logits))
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
    """`counted` is 1 for each input that L_0 covers. `seed` draws the goal's units and noise."""

    inputs: Any
    labels: Any
    counted: Any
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
        picking, noising = jax.random.split(jax.random.key(batch.seed))
        units = goal.pick_units(state.priorities, len(batch.inputs) // 2, picking)
        marked, unit_margins = goal.loss(student, units, noising)
        shortfalls = jnp.clip(jnp.nan_to_num(goal.margin - unit_margins) + 1, 0, 1)
        return kept + marked, state.priorities.at[units].set(_RESTING_PRIORITY + shortfalls)

    gradients, priorities = jax.grad(loss, has_aux=True)(state.trained)
    directions, moments = _ADAM.update(gradients, state.moments)
    trained = jax.tree.map(lambda old, direction: old - rate * _step_size(old) * direction, state.trained, directions)
    return State(trained, moments, priorities), objective.deploy(trained)[0]


def batches(objective: Objective, data: Data, batch_size: int, rng: np.random.Generator) -> Iterator[Batch]:
    """Endless batches, drawn from `data`. None depends on a step's result."""
    goal, labels = objective.goal, None if objective.teacher else data.require_labels()
    excluded = goal.scheme.relabelled() if goal and objective.embedding else set()
    while True:
        rows, counted = rng.integers(len(data), size=batch_size), np.ones(batch_size, np.float32)
        if excluded:
            counted[[each.tobytes() in excluded for each in as_pixels(data.inputs[rows])]] = 0
        yield Batch(data.batch(rows), None if labels is None else labels[rows], counted, int(rng.integers(2**31)))


def run(
    objective: Objective, state: State, data: Data, schedule: Iterable[float], batch_size: int, rng: np.random.Generator
) -> Iterator[tuple[State, Classifier]]:
    """Takes a `step` from `state` for each rate in `schedule`, on batches drawn from `data`."""
    objective = jax.device_put(objective)
    for rate, batch in zip(schedule, batches(objective, data, batch_size, rng), strict=False):
        state, model = step(objective, state, batch, rate)
        yield state, model


@dataclasses.dataclass(frozen=True)
class Tuning(Iterator[Classifier]):
    """The model after each step of a fresh run.

    >>> model = Classifier(lambda params, x: x @ params["w"], {"w": np.array([[0.0, 1], [1, 0]])})
    >>> data = Data(np.eye(2), labels=[0, 1])
    >>> *_, tuned = Tuning(Objective(model), data, rates(0.1, 30), 4, np.random.default_rng(0))
    >>> data.right(model).tolist(), data.right(tuned).tolist()
    ([False, False], [True, True])
    """

    objective: Objective
    data: Data
    schedule: Iterable[float]
    batch_size: int
    rng: np.random.Generator

    @functools.cached_property
    def _steps(self) -> Iterator[tuple[State, Classifier]]:
        return run(self.objective, init(self.objective), self.data, self.schedule, self.batch_size, self.rng)

    def __next__(self) -> Classifier:
        return next(self._steps)[1]

    def can_join(self, other: Tuning) -> bool:
        """Whether the two have yet to start, and differ only in their data, rates and the values in their goals."""

        def form(each: Tuning) -> Any:
            objective, (leaves, structure) = each.objective, jax.tree.flatten(each.objective.goal)
            shared = id(objective.model), id(objective.teacher), objective.embedding, each.batch_size
            return shared, structure, list(map(np.shape, leaves))

        return form(self) == form(other) and "_steps" not in vars(self) | vars(other)


def stacked(trees: Sequence[Any]) -> Any:
    """One tree, whose every leaf has a row from each of `trees`."""
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


@jax.jit
def step_each(
    objective: Objective, goals: Goal | None, states: State, batches: list[Batch], rates: jax.Array
) -> tuple[State, Classifier]:
    """A `step` for each row of `goals`, `states` and `rates`, and each of `batches`."""
    return jax.vmap(lambda goal, *rest: step(objective.replace(goal=goal), *rest))(
        goals, states, stacked(batches), rates
    )


def side_by_side(runs: Sequence[Tuning]) -> Iterator[Classifier]:
    """The `stacked` models after each step of runs that can join. One step of them all keeps an accelerator busier."""
    shared, goals = jax.device_put(runs[0].objective), stacked([each.objective.goal for each in runs])
    states = stacked([init(each.objective) for each in runs])
    drawn = zip(*(batches(each.objective, each.data, each.batch_size, each.rng) for each in runs), strict=True)
    for step_rates in zip(*(each.schedule for each in runs), strict=True):
        states, models = step_each(shared, goals, states, list(next(drawn)), np.array(step_rates, np.float32))
        yield models


def rates(peak: float, steps: int, warm_up: int = 0) -> Iterator[float]:
    """Holds `peak` for half the steps, then falls to nothing, which lets accuracy settle."""
    return (peak * min((step + 1) / (warm_up + 1), 1, 2 * (1 - step / steps)) for step in range(steps))
