"""The spectral encoder: a tile made of waves, a limiter that cuts its peaks, and a mask that fits it to a cover.

A pattern has three *planes*, each drawn in one colour of a learned palette. The first plane is grey.
"""

import functools
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from hiwl_jax.networks.base import NetworkConfig
from hiwl_jax.networks.tiled_encoder import HIGHEST_FREQUENCY, cell_frequencies

_KNOTS = np.linspace(0, HIGHEST_FREQUENCY, 9)
_STARTING_FREQUENCIES, _STARTING_LEVELS = np.array([0.19, 0.1, 0.1]), np.array([1.6, 1.1, 0.9])
_STARTING_COLOURS = np.array([[-0.3, -0.15, 1.0], [1.0, -0.7, 0.1]], np.float32)
_DETAIL_PACE = 0.3  # One wave's gradient is noisy.
_MASK_WIDTH = 16
LARGEST_LOG_GAIN = 1.5


class Waves(NamedTuple):
    """The waves that fit in a tile, from the longest to the shortest. Of each pair of opposite waves, one is listed."""

    rows: np.ndarray  # Of a tile's 2-D FFT.
    columns: np.ndarray
    frequencies: np.ndarray  # Cycles a pixel.
    symbols: np.ndarray  # (waves, 3): the symbol that each wave carries in each plane.


@functools.cache
def waves_of(cells: int, symbols: int) -> Waves:
    """Deals a tile's waves out to so many complex symbols.

    No two symbols share a wave in a plane, so blur and compression cannot make one leak into another. Waves are
    dealt in turn, so any band that is wide enough serves all symbols alike. The two colours start half a turn apart.
    """
    rows, columns = np.meshgrid(*[np.fft.fftfreq(cells, 1 / cells).round().astype(int)] * 2, indexing="ij")
    used = (cell_frequencies(cells) < HIGHEST_FREQUENCY) & ((columns > 0) | ((columns == 0) & (rows > 0)))
    order = np.argsort(rows[used] ** 2 + columns[used] ** 2, kind="stable")
    by_plane = (np.arange(len(order))[:, None] + np.array([0, 0, symbols // 2])) % symbols
    return Waves(rows[used][order], columns[used][order], cell_frequencies(cells)[used][order], by_plane)


@functools.cache
def _spreading(count: int) -> np.ndarray:
    """The orthonormal DCT-IV, which is its own inverse. It spreads each bit over all symbols, as a key will."""
    halves = np.arange(count) + 0.5
    return (np.sqrt(2 / count) * np.cos(np.pi / count * np.outer(halves, halves))).astype(np.float32)


class Spectrum(nn.Module):
    """The learned amplitude of each wave in each plane, in levels. It turns signs into tiles, and tiles into scores."""

    config: NetworkConfig

    def setup(self) -> None:
        self.cells = self.config.tile_size // 2
        self.waves = waves_of(self.cells, self.config.bits // 2)
        bump = np.log(_STARTING_LEVELS) - 2.5 * np.log((_KNOTS[:, None] + 0.02) / _STARTING_FREQUENCIES) ** 2
        self.log_radial = self.param("log_radial", lambda _: jnp.asarray(bump, jnp.float32))
        self.log_detail = self.param("log_detail", nn.initializers.zeros, self.waves.symbols.shape)

    def radial(self, frequencies: np.ndarray) -> jax.Array:
        """The amplitudes (frequencies, 3), without what is particular to each wave."""
        between = np.stack([np.interp(frequencies, _KNOTS, knot) for knot in np.eye(len(_KNOTS))], 1)
        return jnp.exp(jnp.matmul(between, self.log_radial, precision="highest")) / np.sqrt(len(self.waves.rows))

    def _amplitudes(self) -> jax.Array:
        return self.radial(self.waves.frequencies) * jnp.exp(_DETAIL_PACE * self.log_detail)

    def draw(self, signs: jax.Array) -> jax.Array:
        """Tiles (N, cells, cells, 3) for signs (N, bits)."""
        real, imaginary = jnp.split(jnp.matmul(signs, _spreading(signs.shape[1]), precision="highest"), 2, 1)
        values = jax.lax.complex(real, imaginary)[:, self.waves.symbols] * self._amplitudes()
        spectra = jnp.zeros((len(signs), self.cells, self.cells, 3), values.dtype)
        spectra = spectra.at[:, self.waves.rows, self.waves.columns].set(values)
        return jnp.fft.ifft2(spectra, axes=(1, 2), norm="forward").real

    def correlate(self, tiles: jax.Array) -> jax.Array:
        """The adjoint of `draw`: each bit's score (N, bits)."""
        values = jnp.fft.fft2(tiles, axes=(1, 2))[:, self.waves.rows, self.waves.columns] * self._amplitudes()
        symbols = jnp.zeros((len(tiles), self.config.bits // 2), values.dtype).at[:, self.waves.symbols].add(values)
        return jnp.concatenate([symbols.real, symbols.imag], 1) @ _spreading(self.config.bits)


class Appearance(nn.Module):
    """What decides how a pattern looks on a cover: the limiter, the mask and the palette."""

    def setup(self) -> None:
        self.colours = self.param("colours", lambda _: jnp.asarray(_STARTING_COLOURS))
        self.loudness = self.param("loudness", lambda _: jnp.diag(jnp.array([0.7, 0.3, 0.4])))
        self.hidden, self.log_gains = nn.Dense(_MASK_WIDTH), nn.Dense(3, kernel_init=nn.initializers.zeros)

    def palette(self) -> jax.Array:
        """The RGB colour of each plane, as rows."""
        return jnp.concatenate([jnp.ones((1, 3)), self.colours])

    def coloured(self, planes: jax.Array) -> jax.Array:
        return jnp.matmul(planes, self.palette(), precision="highest")

    def gains(self, features: jax.Array) -> jax.Array:
        """The mask: each plane's gain (..., 3), from a cover's `hiwl_jax.masking.mask_features`."""
        log_gains = self.log_gains(nn.relu(self.hidden(features)))
        allowed = jnp.maximum(features[..., -1:], jnp.array([1, 0, 0]))  # A grey picture stays grey.
        return allowed * jnp.exp(LARGEST_LOG_GAIN * jnp.tanh(log_gains / LARGEST_LOG_GAIN))

    def limited(self, planes: jax.Array) -> jax.Array:
        """Eq. 1's cap, in the eye's terms. A blotch is a peak of the pattern, and peaks hold little of its energy."""
        squared = jnp.sum((planes @ self.loudness) ** 2, -1, keepdims=True)
        return planes * jax.lax.rsqrt(jnp.sqrt(1 + squared**2))
