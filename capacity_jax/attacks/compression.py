"""What anyone does to shrink a model, ever harder and with no retraining: pruning and quantisation."""

from collections.abc import Iterator

import numpy as np

from capacity_jax.attacks.base import Situation
from capacity_jax.classifiers.classifier import Classifier
from capacity_jax.classifiers.pruning import Neurons

_NEURON_SHARES = 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9
_WEIGHT_SHARES = 0.1, 0.2, 0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65, 0.7, 0.8, 0.9, 0.95
_LEVELS = 127, 31, 15, 11, 7, 5, 4, 3, 2, 1  # On each side of zero: 127 is int8, and 7 is int4.


def without_weights(model: Classifier, share: float) -> Classifier:
    """Zeroes the smallest `share` of each kernel's weights."""
    sizes = {name: np.abs(np.asarray(kernel)) for name, kernel in model.kernels.items()}
    return model.with_leaves(
        {name: kernel * (sizes[name] > np.quantile(sizes[name], share)) for name, kernel in model.kernels.items()}
    )


def quantised(model: Classifier, levels: int) -> Classifier:
    """Rounds each output channel's weights to `levels` steps on either side of zero."""
    kernels = {}
    for name, kernel in model.kernels.items():
        weights = np.asarray(kernel)
        step = np.abs(weights).max(tuple(range(weights.ndim - 1))) / levels + 1e-30
        kernels[name] = np.rint(weights / step) * step
    return model.with_leaves(kernels)


def prune_neurons(situation: Situation) -> Iterator[Classifier]:
    neurons = Neurons.of(situation.model, situation.wiring)
    return (neurons.prune(situation.model, share) for share in _NEURON_SHARES)


def prune_weights(situation: Situation) -> Iterator[Classifier]:
    return (without_weights(situation.model, share) for share in _WEIGHT_SHARES)


def quantise(situation: Situation) -> Iterator[Classifier]:
    return (quantised(situation.model, levels) for levels in _LEVELS)
