"""Changing the weights and not the function: reordering neurons, and negating filters before a norm layer."""

import itertools
from collections.abc import Iterator

import numpy as np

from capacity_jax.attacks.base import Situation
from capacity_jax.models.classifier import Classifier
from capacity_jax.models.wiring import Wiring, reorder
from capacity_jax.weights.trees import named_leaves

_MOST_FOLLOWERS = 5  # A bias, and a norm layer's four vectors.


def permuted(model: Classifier, wiring: Wiring, rng: np.random.Generator) -> Classifier:
    leaves = named_leaves(model.params)
    for group in wiring.groups:
        name, axis = group[0]
        leaves = reorder(leaves, group, rng.permutation(leaves[name].shape[axis]))
    return model.with_leaves({name: leaves[name] for name in wiring.order})


def negated(model: Classifier, wiring: Wiring, name: str, inputs: np.ndarray) -> Classifier:
    """Negates the kernel `name`, with whichever of the vectors that follow it keep the outputs, if any do."""
    leaves, kernels, logits = named_leaves(model.params), model.kernels, model.logits(inputs)
    later = wiring.order[wiring.order.index(name) + 1 :][:_MOST_FOLLOWERS]
    followers = list(itertools.takewhile(lambda each: each not in kernels, later))
    for count in range(len(followers) + 1):
        for chosen in itertools.combinations(followers, count):
            candidate = model.with_leaves({each: -leaves[each] for each in (name, *chosen)})
            if np.allclose(candidate.logits(inputs), logits, rtol=0, atol=1e-5 * np.abs(logits).max()):
                return candidate
    return model


def permute(situation: Situation) -> Iterator[Classifier]:
    situation.require_neurons()
    model = permuted(situation.model, situation.wiring, situation.rng)
    yield model
    for name, _ in situation.scheme.layers:
        model = negated(model, situation.wiring, name, situation.data.inputs[np.arange(8) % len(situation.data)])
    yield model
