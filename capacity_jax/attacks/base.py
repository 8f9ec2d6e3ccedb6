"""What an attack is given, and what it gives."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from capacity_jax.classifiers.classifier import Classifier
from capacity_jax.classifiers.data import Data
from capacity_jax.classifiers.wiring import Wiring
from capacity_jax.ownership.key import Key
from capacity_jax.rounds.voting import Noise
from capacity_jax.settings import AttackSettings
from capacity_jax.tuning import Goal, Tuner, rates

ADAPTIVE_DRAWS = 2  # Of the verifier's noise, in each step of an attacker who knows the vote.


@dataclasses.dataclass(frozen=True)
class Situation:
    """The stolen `model`, the attacker's own `data`, and the `noise` of the vote if the attacker adapts to it."""

    model: Classifier
    key: Key
    data: Data
    wiring: Wiring
    settings: AttackSettings
    rng: np.random.Generator
    learning_rate: float
    noise: Noise | None = None

    def tune(self, goal: Goal | None = None, start: Classifier | None = None) -> Iterator[Classifier]:
        """Fine-tunes on the labels, or from a `start`, toward the stolen model's own outputs."""
        teacher = None if start is None else self.model
        tuner = Tuner(start or self.model, self.data, self.settings.batch_size, self.rng, teacher, goal)
        return map(tuner.step, rates(self.learning_rate, self.settings.steps))


class Attack(NamedTuple):
    """`run` yields ever more altered models. One that trains is tried at each of its `learning_rates`."""

    run: Callable[[Situation], Iterator[Classifier]]
    learning_rates: tuple[float, ...] = ()
    needs_key: bool = False
