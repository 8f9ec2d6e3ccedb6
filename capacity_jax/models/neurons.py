"""Ranking a model's neurons, and cutting the weakest out."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from capacity_jax.models.classifier import Classifier
from capacity_jax.models.wiring import Axis, Wiring, neuron_rows


class Neurons(struct.PyTreeNode):
    """For each group, the kernel axes that index it, and each neuron's rank by L1 norm, from 0 to 1."""

    groups: tuple[tuple[Axis, ...], ...] = struct.field(pytree_node=False)
    ranks: list[Any]

    @classmethod
    def of(cls, model: Classifier, wiring: Wiring) -> Self:
        kernels = model.kernels
        groups = tuple(filter(None, (tuple(each for each in group if each[0] in kernels) for group in wiring.groups)))
        ranks = []
        for group in groups:
            norms = [np.abs(neuron_rows(kernels[name], axis)).sum(1) for name, axis in group]
            strengths = np.sum([norm / (norm.mean() + 1e-30) for norm in norms], 0)
            ranks.append((strengths.argsort().argsort() / len(strengths)).astype(np.float32))
        return cls(groups, ranks)

    @jax.jit
    def prune(self, model: Classifier, share: Any) -> Classifier:
        """Zeroes all weights into and out of the lowest-ranked `share` of each group."""
        kernels = model.kernels
        for group, ranks in zip(self.groups, self.ranks, strict=True):
            kept = ranks.argsort().argsort() >= jnp.rint(share * len(ranks))
            for name, axis in group:
                kernels[name] *= kept.reshape(-1, *[1] * (kernels[name].ndim - axis - 1))
        return model.with_leaves(kernels)
