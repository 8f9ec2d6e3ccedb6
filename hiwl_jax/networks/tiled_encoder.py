"""The tiled encoder: a learned carrier for each bit, summed into a tile that repeats over the image.

Carriers hold nothing above a quarter of a cycle a pixel, so a tile is kept at half resolution, in *cells* of 2 x 2
pixels, and in opponent colours.
"""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from hiwl_jax.colour import LUMA, RGB_TO_OPPONENT
from hiwl_jax.networks.base import NetworkConfig
from hiwl_jax.networks.layers import enlarge, shrink, space_to_depth

HIGHEST_FREQUENCY = 0.24  # Cycles a pixel.
_STARTING_FREQUENCY = 0.08
_LARGEST_LOG_GAIN = 1.0
_SPECTRUM_PACE = 3.0  # The spectrum has far to go in a short run.


def cell_frequencies(cells: int) -> np.ndarray:
    """The radial frequency, in cycles a pixel, of each bin of a tile's 2-D FFT."""
    frequencies = np.fft.fftfreq(cells, 2)
    return np.hypot(frequencies[:, None], frequencies)


@functools.cache
def cell_interpolation(cells: int, factor: int = 2) -> np.ndarray:
    """The matrix (factor * cells, cells) that enlarges one period exactly. At a factor of 2 it gives pixels."""
    distances = (np.arange(factor * cells)[:, None] + 0.5) / factor - 0.5 - np.arange(cells)
    return (np.cos(2 * np.pi * distances[..., None] * np.fft.fftfreq(cells)).mean(-1)).astype(np.float32)


def cells_to_pixels(tiles: jax.Array, height: int, width: int) -> jax.Array:
    """Interpolates tiles (N, cells, cells, C) exactly, and repeats them over (N, height, width, C)."""
    cells = tiles.shape[1]
    period = cell_interpolation(cells)
    down, across = (period[np.arange(size) % (2 * cells)] for size in (height, width))
    return jnp.einsum("ha,nabc,wb->nhwc", down, tiles, across)


def _orthonormalise(rows: jax.Array) -> jax.Array:
    """The nearest orthonormal rows, by Newton-Schulz. Unlike Cholesky it treats all bits alike and needs no LAPACK."""
    with jax.default_matmul_precision("highest"):
        gram = rows @ rows.T
        norm, identity = jnp.linalg.norm(gram), jnp.eye(len(rows))
        root, inverse_root = gram / norm, identity
        for _ in range(12):
            correction = 1.5 * identity - 0.5 * inverse_root @ root
            root, inverse_root = root @ correction, correction @ inverse_root
        return inverse_root * jax.lax.rsqrt(norm) @ rows


class Carriers(nn.Module):
    """Orthogonal tiles (bits + pilots, cells, cells, 3), scaled so that a sum of them with any signs has unit power."""

    config: NetworkConfig

    @nn.compact
    def __call__(self) -> jax.Array:
        count, cells = self.config.bits + self.config.pilots, self.config.tile_size // 2
        radius = cell_frequencies(cells)[..., None]
        in_band = (radius > 0) & (radius < HIGHEST_FREQUENCY)
        bump = -(np.log(np.maximum(radius, 0.01) / _STARTING_FREQUENCY) ** 2) + np.array([0.0, 0.0, -0.4])
        noise = self.param("noise", nn.initializers.normal(1.0), (count, cells, cells, 3))
        log_gain = self.param("log_gain", lambda _: jnp.asarray(bump / _SPECTRUM_PACE, jnp.float32))
        spectra = jnp.fft.fft2(noise, axes=(1, 2)) * in_band * jnp.exp(_SPECTRUM_PACE * log_gain)
        palette = self.param("palette", lambda _: jnp.eye(3))
        shaped = (jnp.fft.ifft2(spectra, axes=(1, 2)).real @ palette).reshape(count, -1)
        return _orthonormalise(shaped).reshape(noise.shape) * np.sqrt(shaped.shape[1] / count)


class LocalGain(nn.Module):
    """How strongly to mark each part of a cover. Stage 2 weans it off the cover, leaving a fixed envelope."""

    @nn.compact
    def __call__(self, covers: jax.Array) -> jax.Array:
        count, height, width, _ = covers.shape
        blocks = space_to_depth((covers @ LUMA)[..., None], 8)
        texture = jnp.log(blocks.var(-1, keepdims=True) + 1e-4) / 4 + 1.5
        features = jnp.concatenate([texture, shrink(covers, 8) - 0.5], -1)
        hidden = nn.relu(nn.Conv(8, (3, 3))(features))
        envelope = self.param("envelope", nn.initializers.zeros, (1, height // 16, width // 16, 1))
        log_gain = nn.Conv(1, (1, 1), use_bias=False, kernel_init=nn.initializers.zeros)(hidden)
        log_gain += enlarge(envelope)
        return jax.image.resize(jnp.exp(_LARGEST_LOG_GAIN * jnp.tanh(log_gain)), (count, height, width, 1), "linear")


def render(tiles: jax.Array, gain: jax.Array, psnr: float) -> jax.Array:
    """RGB residuals of exactly the given PSNR, from tiles and their local gain (N, H, W, 1)."""
    pattern = cells_to_pixels(tiles @ RGB_TO_OPPONENT.T, *gain.shape[1:3]) * gain
    return 10 ** (-psnr / 20) * pattern * jax.lax.rsqrt(jnp.mean(pattern**2, (1, 2, 3), keepdims=True))
