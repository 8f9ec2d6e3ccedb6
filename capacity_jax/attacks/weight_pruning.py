"""Magnitude pruning: zeroing ever more of each kernel's weights, smallest first, with no retraining."""

from collections.abc import Iterator

import numpy as np

from capacity_jax.attacks.base import Situation
from capacity_jax.models.classifier import Classifier

_SHARES = 0.1, 0.2, 0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65, 0.7, 0.8, 0.9, 0.95


def without_weights(model: Classifier, share: float) -> Classifier:
    """Zeroes the smallest `share` of each kernel's weights."""
    sizes = {name: np.abs(np.asarray(kernel)) for name, kernel in model.kernels.items()}
    return model.with_leaves(
        {name: kernel * (sizes[name] > np.quantile(sizes[name], share)) for name, kernel in model.kernels.items()}
    )


def prune_weights(situation: Situation) -> Iterator[Classifier]:
    return (without_weights(situation.model, share) for share in _SHARES)
