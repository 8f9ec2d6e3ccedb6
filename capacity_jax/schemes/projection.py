"""What Uchida and STDM share: each bit is read from a secret Gaussian projection of a kernel's mean filter."""

import dataclasses
import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from capacity_jax.models.classifier import Classifier
from capacity_jax.schemes.base import Request, WeightScheme, binary_logits
from capacity_jax.sites import Layer, Site
from watermark_common.keys import derive_normal

# Random bits stop fitting at two for each weight of the mean filter, and a margin needs far fewer.
_USUAL_LOAD, _MOST_LOAD = 0.25, 0.75


def _width(shape: tuple[int, ...]) -> int:
    return math.prod(shape[:-1])


def _widest_layers(request: Request) -> list[str]:
    """The fewest kernels that hold the message at ease. The last kernel is left out: a thief often replaces it."""
    kernels, used = request.model.kernels, request.used
    names = sorted(used[:-1] or used, key=lambda name: -_width(kernels[name].shape))
    room = _USUAL_LOAD * np.cumsum([_width(kernels[name].shape) for name in names])
    return names[: np.searchsorted(room, request.site.length) + 1]


class ProjectionScheme(WeightScheme):
    """`probes` holds a matrix X for each layer, scaled so that the clean model's projections are about N(0, 1)."""

    steps = 200
    sharpness = 4.0
    pace = 0.25  # `solve` has written the bits, and training only mends the outputs.

    @classmethod
    def choose(cls, request: Request) -> Site:
        kernels, length = request.model.kernels, request.site.length
        names = list(request.layers) or _widest_layers(request)
        widths = np.cumsum([0] + [_width(kernels[name].shape) for name in names])
        if length > (most := int(_MOST_LOAD * widths[-1])):
            where = "the layers named" if request.layers else "this model's layers"
            raise ValueError(
                f"{length} bits are too many for {where}, which hold {most}. Use more layers or fewer bits."
            )
        layers = []
        for name, bits in zip(names, np.diff(length * widths // widths[-1]).tolist(), strict=True):
            # This is the mean filter's length if the filters are unrelated, and it is not 0 where they cancel.
            kernel = np.asarray(kernels[name])
            scale = float(max(np.linalg.norm(kernel) / kernel.shape[-1], np.linalg.norm(kernel.mean(-1))))
            if not 0 < scale < math.inf:
                raise ValueError(f"The layer {name} is all zeros, or holds NaN or infinity; name a trained one.")
            layers += [Layer(name, kernel.shape, bits, scale)] * (bits > 0)
        return dataclasses.replace(request.site, layers=tuple(layers))

    @classmethod
    def derive(cls, secret: bytes, site: Site) -> Self:
        matrices = [
            derive_normal(secret, "capacity projection", (layer.bits, _width(layer.shape)), layer.name.encode())
            / np.float32(layer.scale)
            for layer in site.layers
        ]
        return cls(jax.device_put(matrices), site.length, 2, site.layer_shapes)

    def activate(self, projections: jax.Array) -> jax.Array:
        """The log-odds of a 1."""
        raise NotImplementedError

    def nearest(self, projections: np.ndarray, signs: np.ndarray, margin: float) -> np.ndarray:
        """The nearest projections whose log-odds have these signs, and at least this size."""
        raise NotImplementedError

    def solve(self, model: Classifier, answers: np.ndarray, units: np.ndarray, margin: float) -> Classifier:
        """Adds Xₛᵀ(XₛXₛᵀ)⁻¹r to every filter, for the chosen rows Xₛ and the change r that they need."""
        projections = np.asarray(self.project(self.mean_filters(model)), float)
        needed = self.nearest(projections, 2.0 * answers - 1, margin) - projections
        chosen, kernels, start = np.isin(np.arange(self.length), units), model.kernels, 0
        for (name, shape), matrix in zip(self.layers, self.probes, strict=True):
            part = slice(start, start := start + len(matrix))
            rows = np.asarray(matrix, float)[chosen[part]]
            gram: np.ndarray = rows @ rows.T
            wanted: np.ndarray = needed[part][chosen[part]]
            multipliers: np.ndarray = np.linalg.solve(gram, wanted)
            change = rows.T @ multipliers
            kernels[name] += change.reshape(*shape[:-1], 1).astype(np.float32)
        return model.with_leaves(kernels)

    def mean_filters(self, model: Classifier) -> list[jax.Array]:
        return [model.kernels[name].mean(-1).ravel() for name, _ in self.layers]

    def project(self, filters: list[jax.Array]) -> jax.Array:
        # An accelerator would otherwise round the factors to fewer bits.
        return jnp.concatenate([jnp.dot(*pair, precision="highest") for pair in zip(self.probes, filters, strict=True)])

    def logits(self, model: Classifier, units: jax.Array, shift: jax.Array | None = None) -> jax.Array:
        projections = self.project(self.mean_filters(model))[units]
        return binary_logits(self.activate(projections if shift is None else projections + shift))

    def noise_shift(self, noise: float, rng: jax.Array) -> jax.Array:
        """Xμ. The mean of n filters' noises is itself Gaussian, so it is drawn directly, at 1/n of the cost."""
        rngs = jax.random.split(rng, len(self.layers))
        return self.project([
            jax.random.normal(each, (_width(shape),)) * (noise / math.sqrt(shape[-1]))
            for each, (_, shape) in zip(rngs, self.layers, strict=True)
        ])  # fmt: skip

    def noisy_logits(self, model: Classifier, units: jax.Array, noise: float, rng: jax.Array) -> jax.Array:
        return self.logits(model, units, self.noise_shift(noise, rng)[units])
