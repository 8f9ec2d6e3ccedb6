"""Neuron pruning: cutting out ever more of each layer's neurons, weakest first, with no retraining."""

from collections.abc import Iterator

from capacity_jax.attacks.base import Situation
from capacity_jax.models.classifier import Classifier
from capacity_jax.models.neurons import Neurons

_SHARES = 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9


def prune_neurons(situation: Situation) -> Iterator[Classifier]:
    situation.require_neurons()
    neurons = Neurons.of(situation.model, situation.wiring)
    return (neurons.prune(situation.model, share) for share in _SHARES)
