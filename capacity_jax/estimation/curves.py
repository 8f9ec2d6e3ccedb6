"""Algorithm 1, and the capacity that its points show. Drops are fractions: 0.01 is one point of accuracy."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Collection, Iterable
from typing import Any, Literal, NamedTuple, Self, TypeVar

import numpy as np
from scipy import special

from capacity_jax.settings import AttackSettings
from capacity_jax.theory import capacity_bound

Model = TypeVar("Model")
Stop = Literal["step limit", "drop limit", "capacity floor", "complete", "not applied"]
_SPACING = 1.4  # A training attack is measured after steps this far apart, since measuring costs more than a step.


class Point(NamedTuple):
    step: int
    error_rate: float  # Not clamped to 1/2.
    drop: float
    drop_error: float  # The paired standard error.


def paired_drop(right_before: np.ndarray, right_after: np.ndarray) -> tuple[float, float]:
    """The fall in accuracy on the same examples, and its standard error."""
    lost = right_before.astype(float) - right_after
    return float(lost.mean()), float(lost.std() / math.sqrt(max(len(lost) - 1, 1)))


def run_algorithm_1(
    marked: Model,
    attacked: Iterable[Model],
    error_rate: Callable[[Model], float],
    drop: Callable[[Model], tuple[float, float]],
    length: int,
    settings: AttackSettings,
    spaced: bool = False,
) -> tuple[list[Point], Stop]:
    """Follows one attack. The printed loop never ends, so this stops at a limit and says which.

    A model that has lost no more bits than the marked one cannot lower the curve, so its accuracy is not measured.
    """
    points, due, step, model = [Point(0, error_rate(marked), 0.0, 0.0)], 1, 0, marked
    for step, model in enumerate(itertools.islice(attacked, settings.steps), 1):
        if step < due:
            continue
        due = math.ceil(step * _SPACING) if spaced else step + 1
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


class Spread(NamedTuple):
    """A mean over seeds and its 95% interval, which is None for one seed."""

    mean: float
    interval: tuple[float, float] | None


@dataclasses.dataclass(frozen=True)
class Estimate:
    """Upper bounds on one mark's capacity, under the attacks that were run. `fidelity` is F(L), where it is known."""

    length: int
    identity_bits: int
    curves: tuple[Curve, ...]
    fidelity: float | None = None

    @property
    def attacks(self) -> list[str]:
        """Those that could be applied."""
        return list(dict.fromkeys(curve.attack for curve in self.curves if curve.points))

    @property
    def not_applied(self) -> dict[str, str]:
        """Why each of the others could not."""
        return {curve.attack: curve.reason for curve in self.curves if curve.attack not in self.attacks}

    @property
    def points(self) -> list[Point]:
        return [point for curve in self.curves for point in curve.points]

    def under(self, attacks: Collection[str]) -> Self:
        return dataclasses.replace(self, curves=tuple(curve for curve in self.curves if curve.attack in attacks))

    def capacity(self, drop: float) -> float:
        """Ĉ(δ, L), from the worst error rate among all points that cost at most `drop`. Nothing is interpolated."""
        if not drop >= 0:
            raise ValueError(f"The drop is {drop}; expected 0 or more.")
        if not self.points:
            raise ValueError("No attack could be applied, so nothing is known of the capacity.")
        return float(capacity_bound(max(point.error_rate for point in self.points if point.drop <= drop), self.length))

    def staircase(self) -> tuple[np.ndarray, np.ndarray]:
        """The drops at which `capacity` steps down, from 0 to the largest that was measured, and its values there."""
        drops = np.unique(np.clip([point.drop for point in self.points], 0, None))
        capacities = np.array([self.capacity(drop) for drop in drops])
        corners = (np.diff(capacities, prepend=np.inf) < 0) | (drops == drops[-1])
        return drops[corners], capacities[corners]

    def spread(self, drop: float) -> Spread:
        """How `capacity` varies from one attacker to the next."""
        seeds = {curve.seed for curve in self.curves if curve.points} - {None} or {None}
        each = [tuple(curve for curve in self.curves if curve.seed in (seed, None)) for seed in seeds]
        values = [dataclasses.replace(self, curves=curves).capacity(drop) for curves in each]
        mean = float(np.mean(values))
        if len(values) < 2:
            return Spread(mean, None)
        reach = float(special.stdtrit(len(values) - 1, 0.975) * np.std(values, ddof=1) / math.sqrt(len(values)))
        return Spread(mean, (max(mean - reach, 0), min(mean + reach, self.length)))

    def cheapest_break(self) -> Point | None:
        """The point of least drop that leaves no more than the identity's bits, if any does."""
        broken = (each for each in self.points if capacity_bound(each.error_rate, self.length) <= self.identity_bits)
        return min(broken, key=lambda point: point.drop, default=None)

    @property
    def robustness(self) -> float:
        """The drop at which the mark breaks. If it never did, the drop up to which *every* attacker was followed."""
        if (broken := self.cheapest_break()) is not None:
            return max(broken.drop, 0)
        reached: dict[tuple[str, int | None], float] = {}
        for curve in self.curves:
            if curve.stop not in ("complete", "not applied"):
                attacker = curve.attack, curve.seed
                reached[attacker] = max(reached.get(attacker, 0), *(point.drop for point in curve.points))
        return min(reached.values(), default=0)
