"""The fine-tuning that owner and attacker share: keep a model's answers, and pull a mark's bits toward a goal."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct

from capacity_jax.classifiers.classifier import Classifier
from capacity_jax.classifiers.data import Data
from capacity_jax.rounds.voting import Noise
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


@functools.partial(jax.jit, static_argnames="reparameterised")
def _step(
    model: Classifier,
    teacher: Classifier | None,
    goal: Goal | None,
    state: tuple[Any, optax.OptState],
    batch: tuple[jax.Array, jax.Array | None, jax.Array, jax.Array | None],
    rate: float,
    seed: int,
    reparameterised: bool,
) -> tuple[tuple[Any, optax.OptState], Classifier, jax.Array | None]:
    (trained, moments), (inputs, labels, counted, units) = state, batch

    def deploy(trained: Any) -> tuple[Goal | None, Classifier]:
        if goal is None or not reparameterised:
            return goal, model.with_leaves(trained)
        scheme, kernels = goal.scheme.to_deployed(trained)
        return goal.replace(scheme=scheme), model.with_leaves(kernels)

    def loss(trained: Any) -> tuple[jax.Array, jax.Array | None]:
        current_goal, student = deploy(trained)
        logits = student(inputs)
        targets = jax.nn.one_hot(labels, logits.shape[-1]) if teacher is None else jax.nn.softmax(teacher(inputs))
        kept = (counted * optax.softmax_cross_entropy(logits, targets)).mean()
        if current_goal is None or units is None:
            return kept, None
        marked, leads = current_goal.loss(student, units, jax.random.key(seed))
        return kept + marked, leads

    gradients, leads = jax.grad(loss, has_aux=True)(trained)
    directions, moments = _ADAM.update(gradients, moments)
    trained = jax.tree.map(lambda old, step: old - rate * _step_size(old) * step, trained, directions)
    return (trained, moments), deploy(trained)[1], leads


class Tuner:
    """Adam on a model's kernels. It keeps the `teacher`'s outputs, or without one, fits the data's labels (L_0).

    Models run in inference mode throughout, so triggers never reach BatchNorm's statistics. If `embedding`, the
    scheme may change what is trained, and pictures that are also triggers are left out of the data.
    """

    def __init__(
        self,
        model: Classifier,
        data: Data,
        batch_size: int,
        rng: np.random.Generator,
        teacher: Classifier | None = None,
        goal: Goal | None = None,
        embedding: bool = False,
    ) -> None:
        self.model, self.teacher, self.goal = jax.device_put((model, teacher, goal))
        self._data, self._batch_size, self._rng, self._embedding = data, batch_size, rng, embedding
        self._labels = data.require_labels() if teacher is None else None
        trained = goal.scheme.to_trained(model.kernels) if goal and embedding else model.kernels
        self._state = trained, _ADAM.init(trained)
        self._excluded = goal.scheme.relabelled() if goal and embedding else set()
        self._priority = np.ones(goal.scheme.units if goal else 0)

    @property
    def scheme(self) -> Scheme:
        """The goal's scheme, with whatever part of it has been trained."""
        assert self.goal is not None
        return self.goal.scheme.to_deployed(self._state[0])[0]

    def _pick_units(self, goal: Goal) -> np.ndarray:
        """All bits of a projection, or the triggers that are furthest from their goal, by lot."""
        wanted = np.arange(goal.scheme.units) if goal.wanted is None else np.asarray(goal.wanted)
        if not goal.scheme.runs_model:
            return wanted
        count, priority = min(self._batch_size // 2, goal.scheme.units), self._priority[wanted]
        return self._rng.choice(wanted, count, replace=len(wanted) < count, p=priority / priority.sum())

    def step(self, rate: float) -> Classifier:
        rows = self._rng.integers(len(self._data), size=self._batch_size)
        inputs, units = self._data.inputs[rows], self.goal and self._pick_units(self.goal)
        counted = np.ones(len(rows), np.float32)
        if self._excluded:
            counted[[each.tobytes() in self._excluded for each in as_pixels(inputs)]] = 0
        batch = inputs, None if self._labels is None else self._labels[rows], counted, units
        seed = int(self._rng.integers(2**31))
        self._state, self.model, leads = _step(
            self.model, self.teacher, self.goal, self._state, batch, rate, seed, self._embedding
        )
        if self.goal and self.goal.scheme.runs_model:
            short = np.nan_to_num(float(self.goal.margin) - np.asarray(leads))
            self._priority[units] = _RESTING_PRIORITY + np.clip(short + 1, 0, 1)
        return self.model


def rates(peak: float, steps: int, warm_up: int = 0) -> Iterator[float]:
    """Holds `peak` for half the steps, then falls to nothing, which lets accuracy settle."""
    return (peak * min((step + 1) / (warm_up + 1), 1, 2 * (1 - step / steps)) for step in range(steps))
