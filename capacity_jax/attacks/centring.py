"""Centring: subtracting each kernel's mean filter, which a norm layer often discards, and which is all Uchida reads."""

from collections.abc import Iterator

from capacity_jax.attacks.base import Situation
from capacity_jax.models.classifier import Classifier


def centred(model: Classifier, names: list[str]) -> Classifier:
    """Subtracts from each named kernel its mean over the last axis."""
    kernels = model.kernels
    return model.with_leaves({name: kernels[name] - kernels[name].mean(-1, keepdims=True) for name in names})


def centre(situation: Situation) -> Iterator[Classifier]:
    """Centres the layers that the scheme reads, which its rule for choosing them makes public, and then all."""
    everything = list(situation.model.kernels)
    return (centred(situation.model, names) for names in (list(dict(situation.scheme.layers)), everything) if names)
