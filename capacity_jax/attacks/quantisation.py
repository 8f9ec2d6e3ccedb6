"""Quantisation: rounding each filter to ever fewer levels, with no retraining."""

from collections.abc import Iterator

import numpy as np

from capacity_jax.attacks.base import Situation
from capacity_jax.models.classifier import Classifier

_LEVELS = 127, 31, 15, 11, 7, 5, 4, 3, 2, 1  # On each side of zero: 127 is int8, and 7 is int4.


def quantised(model: Classifier, levels: int) -> Classifier:
    """Rounds each output channel's weights to `levels` steps on either side of zero."""
    kernels = {}
    for name, kernel in model.kernels.items():
        weights = np.asarray(kernel)
        step = np.abs(weights).max(tuple(range(weights.ndim - 1))) / levels + 1e-30
        kernels[name] = np.rint(weights / step) * step
    return model.with_leaves(kernels)


def quantise(situation: Situation) -> Iterator[Classifier]:
    return (quantised(situation.model, levels) for levels in _LEVELS)
