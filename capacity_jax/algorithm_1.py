"""Algorithm 1: attack a marked model step by step, and record the bits and the accuracy that it loses.

Drops are fractions: 0.01 is one point of accuracy.
"""

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, Self

import jax
import numpy as np

from capacity_jax.attacks.base import Attack, NotApplicableError, Situation
from capacity_jax.models.classifier import Classifier
from capacity_jax.models.data import Data
from capacity_jax.models.wiring import Wiring, trace_wiring
from capacity_jax.mrov.voting import Noise
from capacity_jax.schemes import Scheme
from capacity_jax.settings import AttackSettings
from capacity_jax.theory import capacity_bound
from capacity_jax.tuning import Tuning, side_by_side

Attacker = tuple[float | None, int | None]  # A learning rate and a seed, if the attack trains.
Stop = Literal["step limit", "drop limit", "capacity floor", "complete", "not applied"]
_SPACING = 1.4  # A training attack is measured after steps this far apart, since measuring costs more than a step.


class Point(NamedTuple):
    """What an attack had done after `step` steps: ε of Eq. 7, and δ."""

    step: int
    error_rate: float  # Not clamped to 1/2.
    drop: float
    drop_error: float  # The paired standard error.


def paired_drop(right_before: np.ndarray, right_after: np.ndarray) -> tuple[float, float]:
    """The fall in accuracy on the same examples, and its standard error.

    >>> paired_drop(np.array([True, True, True, False]), np.array([True, False, True, False]))
    (0.25, 0.25)
    """
    lost = right_before.astype(float) - right_after
    return float(lost.mean()), float(lost.std() / math.sqrt(max(len(lost) - 1, 1)))


def measured_steps[Model](models: Iterable[Model], steps: int, spaced: bool) -> Iterator[tuple[int, Model]]:
    """Up to `steps` models with their numbers: all of them, or if `spaced`, those at growing intervals and the last.

    >>> [step for step, _ in measured_steps(range(99), 20, spaced=True)]
    [1, 2, 3, 5, 7, 10, 14, 20]
    """
    due, skipped = 1, []
    for step, model in enumerate(itertools.islice(models, steps), 1):
        skipped = [(step, model)]
        if step >= due:
            due = math.ceil(step * _SPACING) if spaced else step + 1
            yield skipped.pop()
    yield from skipped


def run_algorithm_1[Model](
    marked: Model,
    attacked: Iterable[tuple[int, Model]],
    error_rate: Callable[[Model], float],
    drop: Callable[[Model], tuple[float, float]],
    length: int,
    settings: AttackSettings,
) -> tuple[list[Point], Stop]:
    """Follows one attack, and returns its points and why it stopped. The printed loop has no end, so this has limits.

    A model that has lost no more bits than the marked one cannot lower the curve, so its accuracy is not measured.

    Args:
        marked: M_WM.
        attacked: Each step of the attack that is to be measured, and the model after it.
        error_rate: ε of a model (Eq. 7).
        drop: δ of a model, and its standard error.
        length: L.
        settings: The limits.

    >>> attacked = measured_steps(range(1, 99), 300, spaced=False)
    >>> points, stop = run_algorithm_1(0, attacked, lambda n: n / 10, lambda n: (n / 25, 0), 256, AttackSettings())
    >>> [point.error_rate for point in points], stop
    ([0.0, 0.1, 0.2, 0.3], 'drop limit')
    """
    points, step, model = [Point(0, error_rate(marked), 0.0, 0.0)], 0, marked
    for step, model in attacked:
        if (rate := error_rate(model)) <= points[0].error_rate:
            continue
        points.append(point := Point(step, rate, *drop(model)))
        if point.drop > settings.drop_limit:
            return points, "drop limit"
        # While the cost is still clear, further steps may bring it down.
        if capacity_bound(rate, length) <= settings.capacity_floor and point.drop <= point.drop_error:
            return points, "capacity floor"
    if step > points[-1].step:
        points.append(Point(step, error_rate(model), *drop(model)))
    return points, "step limit"


class Curve(NamedTuple):
    """One run of an attack. One that does not train has no `learning_rate` or `seed`, and counts for every seed.

    It stops as "complete" if the attack has no stronger form. If it was "not applied", it has a `reason` and no points.
    """

    attack: str
    learning_rate: float | None
    seed: int | None
    points: list[Point]
    stop: Stop
    reason: str = ""

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"points": [point._asdict() for point in self.points]}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Self:
        return cls(**record)._replace(points=[Point(**point) for point in record["points"]])


@dataclasses.dataclass(frozen=True)
class Trial:
    """A `model` that carries `message` under `scheme`, and is about to be attacked.

    The verifier gets a sign for each bit from `read`. The attacker holds a share of `data` and perhaps a `base` model,
    and may know that the verifier votes over `rounds` draws of `noise`. Drops are measured on `test_data`.
    """

    model: Classifier
    scheme: Scheme
    message: np.ndarray
    data: Data
    test_data: Data
    settings: AttackSettings
    read: Callable[[Classifier], np.ndarray]
    noise: Noise | None = None
    rounds: int = 100
    base: Classifier | None = None

    def gets_right(self, model: Classifier) -> np.ndarray:
        """Which test examples `model` gets right."""
        return self.test_data.right(model)

    @functools.cached_property
    def right(self) -> np.ndarray:
        """Those that the marked model gets right."""
        return self.gets_right(self.model)

    @functools.cached_property
    def _wiring(self) -> Wiring:
        return trace_wiring(self.model, self.data.sample)

    def error_rate(self, suspect: Classifier) -> float:
        """ε of Eq. 7, before it is clamped to 1/2. A bit that cannot be read counts as half wrong."""
        return float(np.mean(1 - self.read(suspect) * np.where(self.message, 1, -1)) / 2)

    def drop(self, suspect: Classifier) -> tuple[float, float]:
        """δ, and its standard error."""
        return paired_drop(self.right, self.gets_right(suspect))

    def _situation(self, rate: float | None, seed: int | None) -> Situation:
        rng, settings = np.random.default_rng(seed or 0), self.settings
        held = self.data.draw(max(1, round(settings.data_share * len(self.data))), rng)
        stolen, vote = (self.model, self.scheme, self.message), (self.noise if settings.adaptive else None, self.rounds)
        return Situation(*stolen, held, self._wiring, settings, rng, rate or 0, *vote, self.base)

    def attacked(self, attack: Attack, attackers: Sequence[Attacker]) -> list[Iterator[tuple[int, Classifier]]]:
        """Each attacker's `measured_steps`. Several who only fine-tune take their steps together, under `vmap`."""
        runs: list[Any] = [attack.run(self._situation(*each)) for each in attackers]
        steps, trains = self.settings.steps, bool(attackers[0][0])
        if len(runs) == 1 or not all(isinstance(each, Tuning) and runs[0].can_join(each) for each in runs):
            return [measured_steps(each, steps, trains) for each in runs]
        copies = itertools.tee(measured_steps(side_by_side(runs), steps, trains), len(runs))
        return [_rows(copy, index) for index, copy in enumerate(copies)]

    def measure(self, attacked: Iterable[tuple[int, Classifier]]) -> tuple[list[Point], Stop]:
        """Algorithm 1, along one attacker's steps."""
        return run_algorithm_1(self.model, attacked, self.error_rate, self.drop, self.scheme.length, self.settings)

    def follow(self, name: str, attack: Attack, attackers: Sequence[Attacker]) -> list[Curve]:
        """Each attacker's curve."""
        try:
            measured = [self.measure(each) for each in self.attacked(attack, attackers)]
        except NotApplicableError as error:
            return [Curve(name, *each, [], "not applied", str(error)) for each in attackers]
        return [
            Curve(name, *each, points, stop if attack.has_degrees else "complete")
            for each, (points, stop) in zip(attackers, measured, strict=True)
        ]


def _rows(stacks: Iterable[tuple[int, Classifier]], index: int) -> Iterator[tuple[int, Classifier]]:
    return ((step, jax.tree.map(operator.itemgetter(index), models)) for step, models in stacks)
