"""Merging: averaging the stolen weights with ever more of another model's."""

from collections.abc import Iterator

from capacity_jax.attacks.base import Situation
from capacity_jax.models.classifier import Classifier

_SHARES = 0.1, 0.25, 0.5, 0.75, 0.9, 0.97  # Of the other model.


def merge(situation: Situation) -> Iterator[Classifier]:
    others, model = situation.require_base(), situation.model
    kernels = model.kernels
    return (
        model.with_leaves({name: (1 - share) * kernels[name] + share * other for name, other in others.items()})
        for share in _SHARES
    )
