"""The grid behind every table: schemes, lengths and repeats, each attacked under several conditions."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from capacity_jax.algorithm_1 import Curve, paired_drop
from capacity_jax.estimation.capacity import Estimate
from capacity_jax.models.classifier import Classifier
from capacity_jax.models.data import Data
from capacity_jax.models.networks import NETWORKS
from capacity_jax.models.training import train_classifier
from capacity_jax.settings import TrainingSettings
from experiments.capacity.attackers import Attacked, Condition
from experiments.capacity.marks import Cell, Marks
from experiments.capacity.presets import EXTENT, StudySettings
from experiments.ledger import Ledger


class Study:
    """Measures what is asked for, unless `folder` has it already."""

    def __init__(self, settings: StudySettings, data: Data, test: Data, folder: Path) -> None:
        self.settings, self._data = settings, data
        self._test = test.draw(settings.test_examples, np.random.default_rng(0))
        shared = {name: value for name, value in dataclasses.asdict(settings).items() if name not in EXTENT}
        self.ledger = Ledger(folder, shared | {"data": [data.fingerprint(), test.fingerprint()]})
        self._marks = functools.lru_cache(maxsize=1)(self._marks_of)
        self._attacked = functools.lru_cache(maxsize=1)(self._attacked_of)

    @functools.cached_property
    def _clean(self) -> Classifier:
        network = NETWORKS[self.settings.network](self._data.count_classes())
        training = TrainingSettings(epochs=self.settings.epochs)
        return train_classifier(network, self._data, training, self.ledger.folder / "classifier", progress=True)

    @functools.cached_property
    def _clean_right(self) -> np.ndarray:
        return self._test.right(self._clean)

    def accuracy(self) -> float:
        return self.ledger.keep("classifier", lambda: float(self._clean_right.mean()))

    def cells(self) -> list[Cell]:
        settings = self.settings
        grid = itertools.product(range(settings.repeats), settings.scheme_names, settings.message_lengths)
        return [Cell(scheme, length, repeat) for repeat, scheme, length in grid]

    def _marks_of(self, cell: Cell) -> Marks:
        return Marks(cell, self._clean, self._data, self.settings, self.ledger.folder / str(cell))

    def _attacked_of(self, cell: Cell, attacker: Condition) -> Attacked:
        return Attacked(self._marks(cell), attacker, self._test)

    def is_attacked(self, cell: Cell) -> bool:
        """A mark with no bits beyond the identity's is broken from the start, so only its cost is measured."""
        return cell.length > self.settings.identity_bits

    def _attack(self, cell: Cell, condition: Condition) -> dict[str, Any]:
        attacked = self._attacked(cell, condition.attacker)
        trial = attacked.read_with(condition.vote)
        curves = attacked.curves(trial) if self.is_attacked(cell) else [Curve("none", None, None, *trial.measure([]))]
        return {
            "fidelity": paired_drop(self._clean_right, trial.right)[0],
            "unmarked_error_rate": trial.error_rate(self._clean),
            "curves": [curve.to_json() for curve in curves],
        }

    def outcome(self, cell: Cell, condition: Condition) -> dict[str, Any]:
        name = f"{cell}/{condition}{'' if self.is_attacked(cell) else '-unattacked'}"
        return self.ledger.keep(name, lambda: self._attack(cell, condition))

    def estimate(self, cell: Cell, condition: Condition) -> Estimate:
        outcome = self.outcome(cell, condition)
        curves = tuple(map(Curve.from_json, outcome["curves"]))
        return Estimate(cell.length, self.settings.identity_bits, curves, outcome["fidelity"])

    def run(self, conditions: Iterable[Condition], job: int = 0, jobs: int = 1) -> None:
        """Measures this job's share of the cells. Shares differ by at most one cell, and mix short and long ones."""
        if not 0 <= job < jobs:
            raise ValueError(f"job is {job}; expected 0 to {jobs - 1}.")
        if jobs > 1 and not self.ledger.has("classifier"):
            raise ValueError("The jobs of an array share one classifier; train it first, with --experiment=classifier.")
        self.accuracy()
        cells = self.cells()
        by_length = sorted(cells, key=lambda cell: cell.length)[job::jobs]
        by_attacker = sorted(dict.fromkeys(conditions), key=lambda condition: str(condition.attacker))
        parts = list(itertools.product([cell for cell in cells if cell in by_length], by_attacker))
        for cell, condition in tqdm(parts, "attacking", unit="condition"):
            self.outcome(cell, condition)
        self.ledger.settle()
