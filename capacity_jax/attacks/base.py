"""What an attack is given, and what it gives."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from capacity_jax.models.classifier import Classifier, Kernels
from capacity_jax.models.data import Data
from capacity_jax.models.wiring import Wiring
from capacity_jax.mrov.voting import Noise
from capacity_jax.schemes import Scheme
from capacity_jax.settings import AttackSettings
from capacity_jax.tuning import Goal, Objective, Tuning, rates

ADAPTIVE_DRAWS = 2  # Of the verifier's noise, in each step of an attacker who knows the vote.
_LEAST_REACH = 0.5  # An attack on neurons counts only if it reaches this share of the weights.


class NotApplicableError(Exception):
    """An attack cannot be tried on this model, for the reason given. It then counts for nothing."""


@dataclasses.dataclass(frozen=True)
class Situation:
    """What an attacker has: the stolen `model`, some `data`, and perhaps a `base`, such as the one it was tuned from.

    An attacker without the key uses only the kind of `scheme`, and its layers. One with the key also has the `message`,
    and if it adapts to a vote, that vote's `noise` and number of `rounds`.
    """

    model: Classifier
    scheme: Scheme
    message: np.ndarray
    data: Data
    wiring: Wiring
    settings: AttackSettings
    rng: np.random.Generator
    learning_rate: float
    noise: Noise | None = None
    rounds: int = 1
    base: Classifier | None = None

    def require_base(self) -> Kernels:
        """The kernels of `base` that have the names and shapes of the stolen model's."""
        if self.base is None:
            raise NotApplicableError("it needs another model of this architecture, as --base")
        shapes = {name: kernel.shape for name, kernel in self.model.kernels.items()}
        if not (shared := {name: each for name, each in self.base.kernels.items() if shapes.get(name) == each.shape}):
            raise NotApplicableError("the base has no kernel with the name and shape of one in the model")
        return shared

    def require_neurons(self) -> None:
        """Raises NotApplicableError unless neurons were traced in most weights, and where the mark lies."""
        kernels = {name: kernel for name, kernel in self.model.kernels.items() if name in self.wiring.order}
        reached = {name for group in self.wiring.groups for name, _ in group} & kernels.keys()
        share = sum(kernels[name].size for name in reached) / sum(kernel.size for kernel in kernels.values())
        if share < _LEAST_REACH:
            raise NotApplicableError(f"neurons could be traced through only {share:.0%} of the weights")
        if self.scheme.layers and reached.isdisjoint(dict(self.scheme.layers)):
            raise NotApplicableError("neurons could not be traced through the layers that hold the mark")

    def tune(self, goal: Goal | None = None, start: Classifier | None = None) -> Iterator[Classifier]:
        """Fine-tunes on the labels, or from a `start`, toward the stolen model's own outputs."""
        objective = Objective(start or self.model, None if start is None else self.model, goal)
        schedule = rates(self.learning_rate, self.settings.steps)
        return Tuning(objective, self.data, schedule, self.settings.batch_size, self.rng)


class Attack(NamedTuple):
    """`run` yields ever more altered models. One that trains is tried at each of its `learning_rates`.

    An attack without degrees has no stronger form than the one that is tried.
    """

    run: Callable[[Situation], Iterator[Classifier]]
    learning_rates: tuple[float, ...] = ()
    needs_key: bool = False
    has_degrees: bool = True
