"""The study's attackers. One who ignores the vote takes the same steps however he is read, so they are taken once."""

import copy
import dataclasses
import itertools
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from capacity_jax.algorithm_1 import Curve, Trial
from capacity_jax.attacks import find_attack
from capacity_jax.estimation.running import count_together, plan_runs
from capacity_jax.models.classifier import Classifier
from capacity_jax.models.data import Data
from capacity_jax.mrov.voting import read_signs
from experiments.capacity.marks import Marks, Vote


class Condition(NamedTuple):
    """An attacker, and how the owner marks and reads. An `adaptive` attacker aims at the vote."""

    attack: str = "adversarial-overwriting"
    data_share: float = 0.1
    vote: Vote = "none"
    smoothed: bool = False
    adaptive: bool = False

    @property
    def attacker(self) -> Self:
        """All that decides the attacker's steps."""
        return self if self.adaptive else self._replace(vote="none")

    def __str__(self) -> str:
        return f"{self.attack}-{self.data_share}{'-smoothed' * self.smoothed}-{self.vote}{'-adaptive' * self.adaptive}"


@dataclasses.dataclass(frozen=True)
class _SharedTrial(Trial):
    """Its copies run each model on the test data only once."""

    answered: dict[int, tuple[Classifier, np.ndarray]] = dataclasses.field(default_factory=dict)

    def gets_right(self, model: Classifier) -> np.ndarray:
        if id(model) not in self.answered:
            self.answered[id(model)] = model, super().gets_right(model)  # Holding the model keeps its id unique.
        return self.answered[id(model)][1]


class Attacked:
    """One attacker's steps on one mark, at each learning rate. They are taken when a verifier first needs them."""

    def __init__(self, marks: Marks, attacker: Condition, test: Data) -> None:
        self._marks, self._mark = marks, marks.smoothed if attacker.smoothed else marks.plain
        key, settings = marks.committed, marks.settings.attack(attacker.data_share, attacker.adaptive)
        read, noise = self._reader("none"), marks.noise(attacker.vote)
        self._trial = _SharedTrial(*self._mark, key.message, marks.data, test, settings, read, noise, key.rounds)
        self._runs = plan_runs([attacker.attack], [marks.cell.repeat], marks.settings.rates)
        attack, together = find_attack(attacker.attack), count_together(self._mark.model)
        self._steps = [
            itertools.tee(steps, 1)[0]
            for first in range(0, len(self._runs), together)
            for steps in self._trial.attacked(attack, [run[1:] for run in self._runs[first : first + together]])
        ]

    def _reader(self, vote: Vote) -> Callable[[Classifier], np.ndarray]:
        key, noise = self._marks.committed, self._marks.noise(vote)
        return lambda suspect: read_signs(self._mark.scheme, suspect, noise, key.rounds, key.vote_seed(suspect))

    def read_with(self, vote: Vote) -> Trial:
        return dataclasses.replace(self._trial, read=self._reader(vote))

    def curves(self, trial: Trial) -> list[Curve]:
        """Algorithm 1 at each rate, as `trial` reads the models."""
        return [
            Curve(*run, *trial.measure(copy.copy(steps))) for run, steps in zip(self._runs, self._steps, strict=True)
        ]
