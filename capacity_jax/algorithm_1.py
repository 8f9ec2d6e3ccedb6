"""Algorithm 1: attack a marked model step by step, and record the bits and the accuracy that it loses.

Drops are fractions: 0.01 is one point of accuracy.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple, Self, TypeVar

import numpy as np

from capacity_jax.attacks.base import Attack, NotApplicableError, Situation
from capacity_jax.models.classifier import Classifier
from capacity_jax.models.data import Data
from capacity_jax.models.wiring import Wiring, trace_wiring
from capacity_jax.mrov.voting import Noise, read_signs
from capacity_jax.schemes import Scheme
from capacity_jax.settings import AttackSettings
from capacity_jax.theory import capacity_bound

Model = TypeVar("Model")
Stop = Literal["step limit", "drop limit", "capacity floor", "complete", "not applied"]
_SPACING = 1.4  # A training attack is measured after steps this far apart, since measuring costs more than a step.


class Point(NamedTuple):
    """What an attack had done after `step` steps: ε of Eq. 7, and δ."""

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
    """Follows one attack, and returns its points and why it stopped. The printed loop has no end, so this has limits.

    A model that has lost no more bits than the marked one cannot lower the curve, so its accuracy is not measured.

    Args:
        marked: M_WM.
        attacked: The model after each step of the attack.
        error_rate: ε of a model (Eq. 7).
        drop: δ of a model, and its standard error.
        length: L.
        settings: The limits.
        spaced: Whether to measure at growing intervals, and not after every step.

    >>> points, stop = run_algorithm_1(0, range(1, 99), lambda n: n / 10, lambda n: (n / 25, 0), 256, AttackSettings())
    >>> [point.error_rate for point in points], stop
    ([0.0, 0.1, 0.2, 0.3], 'drop limit')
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


@dataclasses.dataclass(frozen=True)
class Trial:
    """A `model` that carries `message` under `scheme`, and is about to be attacked.

    The attacker holds a share of `data` and perhaps a `base` model, and drops are measured on `test_data`. The verifier
    votes over `rounds` draws of `noise`, if that is given. `read` replaces that way of reading with another, from a
    model to a sign for each bit.
    """

    model: Classifier
    scheme: Scheme
    message: np.ndarray
    data: Data
    test_data: Data
    settings: AttackSettings
    noise: Noise | None = None
    rounds: int = 100
    read: Callable[[Classifier], np.ndarray] | None = None
    base: Classifier | None = None

    @functools.cached_property
    def right(self) -> np.ndarray:
        """Which test examples the marked model gets right."""
        return self.test_data.right(self.model)

    @functools.cached_property
    def _wiring(self) -> Wiring:
        return trace_wiring(self.model, self.data.sample)

    def error_rate(self, suspect: Classifier) -> float:
        """ε of Eq. 7, before it is clamped to 1/2. A bit that cannot be read counts as half wrong."""
        signs = self.read(suspect) if self.read else read_signs(self.scheme, suspect, self.noise, self.rounds)
        return float(np.mean(1 - signs * np.where(self.message, 1, -1)) / 2)

    def drop(self, suspect: Classifier) -> tuple[float, float]:
        """δ, and its standard error."""
        return paired_drop(self.right, self.test_data.right(suspect))

    def follow(self, name: str, attack: Attack, rate: float | None = None, seed: int | None = None) -> Curve:
        """Runs Algorithm 1 for one attacker."""
        rng, settings, model = np.random.default_rng(seed or 0), self.settings, self.model
        held = self.data.draw(max(1, round(settings.data_share * len(self.data))), rng)
        noise = self.noise if settings.adaptive else None
        situation = Situation(
            model,
            self.scheme,
            self.message,
            held,
            self._wiring,
            settings,
            rng,
            rate or 0,
            noise,
            self.rounds,
            self.base,
        )
        try:
            attacked, length = attack.run(situation), self.scheme.length
            points, stop = run_algorithm_1(model, attacked, self.error_rate, self.drop, length, settings, bool(rate))
        except NotApplicableError as error:
            return Curve(name, rate, seed, [], "not applied", str(error))
        return Curve(name, rate, seed, points, stop if attack.has_degrees else "complete")
