"""A differentiable model of how much a change to a picture shows, for use as a perceptual loss.

It follows the usual stages of early vision: compressive cone responses, opponent colours, bands of spatial frequency,
and masking by the picture's own texture. It works at the mark's scale, where a picture is about 480 pixels long, and
predicts Butteraugli's distance for the same picture on a screen, 1,024 pixels long.
"""

import itertools
import json
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hiwl_jax.colour import LUMA

FITTED = Path(__file__).with_suffix(".json")
_BAND_EDGES = 0.7, 1.5, 3.3  # The standard deviations, in pixels, of the blurs that separate four bands.
_POOLING = 1.2
_CONES_TO_OPPONENT = np.array([[1, 1, -0.7], [-1, 1, -0.7], [0, 0, 2]], np.float32) * np.array([15, 1, 1], np.float32)


class Eye(NamedTuple):
    """The model's constants. `experiments.hiwl.fit_visibility` fits them."""

    log_cones: jax.Array  # (3, 3): from linear RGB to long, medium and short cones.
    log_dark_current: jax.Array  # (3,): each cone's response to black.
    band_weights: jax.Array  # (4, 3, 3): from opponent colours to three visible channels, in each band.
    pooled_shares: jax.Array  # (4,): logits of the share of each band's energy that is averaged over its surroundings.
    masking: jax.Array  # (4,): logs of the sensitivity on flat ground, the texture that halves it, and two shapes.

    @classmethod
    def fitted(cls) -> Eye:
        return cls(**{name: jnp.array(value) for name, value in json.loads(FITTED.read_text()).items()})


def _blur(planes: jax.Array, sigma: float) -> jax.Array:
    """A Gaussian blur of the last two axes, as matrix products, which are many times faster than convolutions."""

    def matrix(size: int) -> np.ndarray:
        weights = np.exp(-0.5 * ((np.arange(size)[:, None] - np.arange(size)) / sigma) ** 2)
        return np.where(weights > 1e-6, weights / weights.sum(1, keepdims=True), 0).astype(np.float32)

    return jnp.einsum("ah,...hw,bw->...ab", matrix(planes.shape[-2]), planes, matrix(planes.shape[-1]))


def _opponent_responses(eye: Eye, images: jax.Array) -> jax.Array:
    """(3, N, H, W): red against green, brightness, and blue against yellow."""
    linear = images * (
        0.012522878 + images * (0.682171111 + images * 0.305306011)
    )  # A cubic that follows sRGB's curve.
    cones = jnp.log(
        jnp.einsum("nhwc,cd->dnhw", linear, jnp.exp(eye.log_cones)) + jnp.exp(eye.log_dark_current)[:, None, None, None]
    )
    return 30 * jnp.einsum("cnhw,cd->dnhw", cones, _CONES_TO_OPPONENT)


def sensitivity(eye: Eye, covers: jax.Array) -> jax.Array:
    """High on flat ground and beside edges, and low only where there is texture all around."""
    flat, halfway, erosion, exponent = jnp.exp(eye.masking)
    grey = 255 * covers @ LUMA
    texture = _blur(jnp.sqrt(jnp.abs(grey - _blur(grey, 1.0)) + 0.05), 1.0)
    eroded = _blur(texture**-erosion, 1.5) ** (-1 / erosion)
    return 1 + flat / (1 + (eroded / halfway) ** exponent)


def visibility(eye: Eye, covers: jax.Array, marked: jax.Array) -> jax.Array:
    """A map (N, H, W) of how much `marked` differs from `covers` to the eye. About 1 is just visible."""
    change = _opponent_responses(eye, marked) - _opponent_responses(eye, covers)
    blurred = [change, *(_blur(change, sigma) for sigma in _BAND_EDGES), jnp.zeros(())]
    bands = jnp.stack([finer - coarser for finer, coarser in itertools.pairwise(blurred)])
    energies = jnp.sum(jnp.einsum("bcnhw,bcd->bdnhw", bands, eye.band_weights) ** 2, 1)
    pooled = jax.nn.sigmoid(eye.pooled_shares)
    energy = jnp.tensordot(1 - pooled, energies, 1) + _blur(jnp.tensordot(pooled, energies, 1), _POOLING)
    return jnp.sqrt(energy + 1e-6) * sensitivity(eye, covers)
