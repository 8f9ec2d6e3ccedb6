"""MTLSign (Li et al.): a binary head reads one bit from the hidden activations of each pseudo-random picture."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from capacity_jax.models.classifier import Classifier, Kernels
from capacity_jax.schemes.base import Request, binary_logits
from capacity_jax.schemes.triggers import TriggerScheme, colour_blocks, picture_shape
from capacity_jax.sites import Layer, Site
from watermark_common.keys import derive_normal

_CELLS = 8
_CLEAN_SPREAD = 2.0  # The clean model's scores are scaled to differ by about this much.


class MtlSign(TriggerScheme):
    """The head is derived from the secret and never trained: a trained one can fit any message to any model."""

    name = "mtlsign"
    black_box = False
    pace = 0.5
    steps = 900

    head: jax.Array

    @classmethod
    def choose(cls, request: Request) -> Site:
        kernels = request.model.kernels
        if len(request.layers) > 1:
            raise ValueError(f"Got {len(request.layers)} layers; mtlsign reads the activations that enter one.")
        name = (request.layers or request.used)[-1]
        layer = Layer(name, kernels[name].shape, request.site.length, 1.0)
        site = dataclasses.replace(request.site, layers=(layer,))
        spread = float(cls.derive(request.secret, site).all_logits(request.model)[:, 1].std())
        if not spread > 0:
            raise ValueError(f"The layer {name} answers all pictures alike; expected a trained model.")
        return dataclasses.replace(site, layers=(layer._replace(scale=spread / _CLEAN_SPREAD),))

    @classmethod
    def derive(cls, secret: bytes, site: Site) -> Self:
        (layer,) = site.layers
        pictures = colour_blocks(secret, "capacity picture", site.length, picture_shape(site.input_shape), _CELLS)
        head = derive_normal(secret, "capacity head", layer.shape) / np.float32(layer.scale)
        probes = jnp.asarray(pictures.reshape(-1, *site.input_shape))
        return cls(probes, site.length, 2, site.layer_shapes, jnp.asarray(head))

    def logits(self, model: Classifier, units: jax.Array, shift: jax.Array | None = None) -> jax.Array:
        """A pure `apply` does not show its activations h, but the logits' derivative along a kernel V is hV.

        The difference of two classes is one linear head, and is the same for logits and for log-probabilities.
        """
        name, inputs = self.layers[0][0], self.inputs(units, shift)
        _, change = jax.jvp(
            lambda kernel: model.with_leaves({name: kernel})(inputs), [model.kernels[name]], [self.head]
        )
        return binary_logits(change[:, 1] - change[:, 0])


class TrainedHeadMtlSign(MtlSign):
    """The original, whose head trains with the model. For experiments only: no key can name it."""

    def to_trained(self, kernels: Kernels) -> Any:
        return kernels, self.head

    def to_deployed(self, trained: Any) -> tuple[Self, Kernels]:
        return self.replace(head=trained[1]), trained[0]
