"""The spread mark as a `Scheme`, so that attacks can aim at it and Algorithm 1 can measure it.

Owners mark and verify through `capacity_jax.spread`, which needs no JAX. Here the same coins give each bit a logit.
"""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from capacity_jax.models.classifier import Classifier
from capacity_jax.schemes.base import Request, WeightScheme, binary_logits
from capacity_jax.sites import SPREAD
from capacity_jax.spread.clean import strengths
from capacity_jax.spread.coins import Mark, scales
from capacity_jax.weights.tensors import Tensor, as_floats, bands, in_memory

_MARKED_LOGIT = 4.0  # That of each bit of an untouched mark.


def _pattern(mark: Mark, tensor: Tensor) -> dict[str, np.ndarray]:
    """Flat arrays: the `clean` weights, the `bit` of each, its `change` for a 1, and the `probe` that reads that."""
    parts = []
    for number, rows in enumerate(bands(tensor.shape)):
        clean = as_floats(tensor.matrix()[rows])
        size = (mark.strengths[tensor.name] * np.outer(*scales(clean * clean)) * (clean != 0)).ravel()
        coins, bits = mark.coins(tensor.name, number, clean.size), np.arange(clean.size) % len(mark.message)
        parts.append((clean.ravel(), bits, size * coins, np.divide(coins, size, np.zeros_like(size), where=size > 0)))
    return dict(zip(("clean", "bit", "change", "probe"), map(np.concatenate, zip(*parts, strict=True)), strict=True))


class Spread(WeightScheme):
    """`probes` holds a pattern for each layer, and `gains` bring each bit of an untouched mark to one logit."""

    name = SPREAD
    margin = _MARKED_LOGIT - 1
    steps = 200

    gains: Any

    @classmethod
    def of(cls, mark: Mark, cleans: list[Tensor]) -> Self:
        patterns, length = [_pattern(mark, tensor) for tensor in cleans], len(mark.message)
        totals = sum(np.bincount(each["bit"], each["change"] * each["probe"], length) for each in patterns)
        layers = tuple((tensor.name, tensor.shape) for tensor in cleans)
        return cls(jax.device_put(patterns), length, 2, layers, jnp.asarray(_MARKED_LOGIT / (totals + 1e-9)))

    @classmethod
    def draw(cls, request: Request) -> Self:
        cleans = in_memory({name: request.model.kernels[name] for name in request.layers or request.used})
        each = strengths({name: tensor.size for name, tensor in cleans.items()})
        return cls.of(Mark(request.secret, np.ones(request.site.length, bool), each), list(cleans.values()))

    def logits(self, model: Classifier, units: jax.Array, shift: jax.Array | None = None) -> jax.Array:
        kernels, sums = model.kernels, jnp.zeros(self.length)
        for (name, _), each in zip(self.layers, self.probes, strict=True):
            terms = (kernels[name].ravel() - each["clean"]) * each["probe"]
            sums += jax.ops.segment_sum(jnp.where(each["probe"] == 0, 0, terms), each["bit"], self.length)
        return binary_logits((self.gains * sums)[units] + (0 if shift is None else shift))

    def solve(self, model: Classifier, answers: np.ndarray, units: np.ndarray, margin: float) -> Classifier:
        """No two bits share a weight, so each is moved along its own coins."""
        scores, signs, kernels = self.all_logits(model)[:, 1], 2.0 * answers - 1, model.kernels
        needed = (signs * np.maximum(signs * scores, margin) - scores) * np.isin(np.arange(self.length), units)
        for (name, shape), each in zip(self.layers, self.probes, strict=True):
            kernels[name] += (each["change"] * needed[np.asarray(each["bit"])] / _MARKED_LOGIT).reshape(shape)
        return model.with_leaves(kernels)
