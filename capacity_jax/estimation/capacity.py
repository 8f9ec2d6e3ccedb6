"""Ĉ(δ, L): the capacity that Algorithm 1's curves show. Drops are fractions: 0.01 is one point of accuracy."""

import dataclasses
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from capacity_jax.algorithm_1 import Curve, Point
from capacity_jax.theory import capacity_bound


class MeanOverSeeds(NamedTuple):
    """A mean over seeds and its 95% interval, which is None for one seed."""

    mean: float
    interval: tuple[float, float] | None


def half_interval(values: Sequence[float]) -> float:
    """Half the width of Student's 95% interval for the mean of two or more values.

    >>> round(half_interval([1, 2, 3]), 3)
    2.484
    """
    return float(special.stdtrit(len(values) - 1, 0.975) * np.std(values, ddof=1) / math.sqrt(len(values)))


@dataclasses.dataclass(frozen=True)
class Estimate:
    """Upper bounds on one mark's capacity, under the attacks that were run. `fidelity` is F(L), where it is known.

    They are upper bounds (Theorem 4) because an attack that was not run may do more harm.

    >>> points = [Point(0, 0.0, 0.0, 0.0), Point(9, 0.11, 0.02, 0.003)]
    >>> found = Estimate(256, 64, (Curve("pruning", None, None, points, "step limit"),))
    >>> round(found.capacity(0.01)), round(found.capacity(0.02))
    (256, 128)
    """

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

    def over_seeds(self, drop: float) -> MeanOverSeeds:
        """How `capacity` varies from one attacker to the next."""
        seeds = {curve.seed for curve in self.curves if curve.points} - {None} or {None}
        each = [tuple(curve for curve in self.curves if curve.seed in (seed, None)) for seed in seeds]
        values = [dataclasses.replace(self, curves=curves).capacity(drop) for curves in each]
        mean = float(np.mean(values))
        if len(values) < 2:
            return MeanOverSeeds(mean, None)
        reach = half_interval(values)
        return MeanOverSeeds(mean, (max(mean - reach, 0), min(mean + reach, self.length)))

    def _is_broken(self, point: Point) -> bool:
        return capacity_bound(point.error_rate, self.length) <= self.identity_bits

    def cheapest_break(self) -> Point | None:
        """The point of least drop that leaves no more than the identity's bits, if any does."""
        return min(filter(self._is_broken, self.points), key=lambda point: point.drop, default=None)

    @property
    def followed_to(self) -> float | None:
        """The least drop to which an attacker was followed without breaking the mark."""
        attackers: dict[tuple[str, int | None], list[Point]] = {}
        for curve in self.curves:
            if curve.stop not in ("complete", "not applied"):
                attackers.setdefault((curve.attack, curve.seed), []).extend(curve.points)
        unbroken = (points for points in attackers.values() if not any(map(self._is_broken, points)))
        return min((max(point.drop for point in points) for points in unbroken), default=None)

    @property
    def robustness(self) -> float:
        """The drop at which the mark breaks. If it never did, the drop up to which every attacker was followed."""
        broken = self.cheapest_break()
        return (self.followed_to or 0) if broken is None else max(broken.drop, 0)
