"""The spectral decoder's front: it turns an image into evidence for a faint pattern.

The best detector of a faint signal weighs each observation by the inverse of the noise's covariance. Here the noise
is the cover. Within a few pixels a cover's colours mostly vary along one line, so the front estimates that local
covariance for each of its filters and inverts it. A small network then corrects the weights.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from hiwl_jax.colour import RGB_TO_YCBCR
from hiwl_jax.networks.layers import depth_to_space, enlarge, shrink, space_to_depth
from hiwl_jax.straight_through import with_gradient_of

_FILTER_SIZE = 8
_LEVELS_PER_UNIT = 4.0
_ENERGY_FLOOR = 0.003
_LARGEST_LOG_TRUST = 6.0


def _starting_filters(size: int, spacing: float, count: int) -> jax.Array:
    """(size, size, count): second derivatives of a Gaussian, in four directions, then four more at a larger scale."""
    y, x = (np.mgrid[:size, :size] - (size - 1) / 2) * spacing
    kernels = []
    for index in range(count):
        scale, angle = index // 4, np.pi * (index + index // 4 / 2) / 4
        sigma, along = 1.1 + 0.6 * scale, x * np.cos(angle) + y * np.sin(angle)
        kernel = (1 - along**2 / sigma**2) * np.exp(-(x**2 + y**2) / (2 * sigma**2))
        kernels.append(2 * (kernel - kernel.mean()) / np.abs(kernel - kernel.mean()).sum())
    return jnp.asarray(np.stack(kernels, -1), jnp.float32)


def _convolve_by_twos(features: jax.Array, kernel: jax.Array) -> jax.Array:
    """A convolution at a stride of 2, written at a stride of 1, whose gradient is much faster."""
    size, _, inputs, outputs = kernel.shape
    kernel = space_to_depth(kernel.reshape(1, size, size, -1)).reshape(size // 2, size // 2, 4 * inputs, outputs)
    layout = "NHWC", "HWIO", "NHWC"
    return jax.lax.conv_general_dilated(space_to_depth(features), kernel, (1, 1), "VALID", dimension_numbers=layout)


def _stored(features: jax.Array) -> jax.Array:
    """The same values. XLA's CPU backend would otherwise fuse their making with their use, in one slow scalar loop."""
    return jnp.matmul(features, np.eye(features.shape[-1], dtype=np.float32), precision="highest")


def _pad(features: jax.Array, margin: int, mode: str = "constant") -> jax.Array:
    return jnp.pad(features, ((0, 0), (margin, margin), (margin, margin), (0, 0)), mode)


def _local_mean(features: jax.Array) -> jax.Array:
    """The mean over 3 x 3 cells."""
    padded = _pad(features, 1)
    rows = padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]
    return (rows[:, :, :-2] + rows[:, :, 1:-1] + rows[:, :, 2:]) / 9


def _local_product(first: jax.Array, second: jax.Array, weights: jax.Array) -> jax.Array:
    """The local covariance (N, H, W, 1) of two colours' responses, pooled over the filters with these weights."""
    return _local_mean((first * second) @ weights)


class Front(nn.Module):
    """From images (N, H, W, 3) to evidence (N, H / 2, W / 2, 3), which correlates with the planes of a mark."""

    filters: int
    width: int
    depth: int

    def _responses(self, images: jax.Array) -> list[jax.Array]:
        """For Y, Cb and Cr in turn, the same filters at a stride of 2."""
        kernel = self.param("filters", lambda _: _starting_filters(_FILTER_SIZE, 1, self.filters))
        kernel = (kernel - kernel.mean((0, 1))) * (255 / _LEVELS_PER_UNIT)
        kernel = kernel[:, :, None, None, :] * RGB_TO_YCBCR[..., None]
        # Edge padding and the stride, in the forms whose gradients are fast.
        padded = with_gradient_of(_pad(images - 0.5, 3, "edge"), _pad(images, 3))
        return jnp.split(_convolve_by_twos(padded, kernel.reshape(_FILTER_SIZE, _FILTER_SIZE, 3, -1)), 3, -1)

    def _slopes(self, responses: list[jax.Array]) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The local regressions of Cb and of Cr on Y, and of what is left of Cr on what is left of Cb."""
        weights = jnp.exp(self.param("log_pooling", nn.initializers.zeros, (self.filters, 1)))
        floors = jnp.exp(3 * self.param("log_floors", lambda _: jnp.array([0.0, -0.5])))
        yy, yb, yr, bb, br = (
            _local_product(responses[first], responses[second], weights)
            for first, second in ((0, 0), (0, 1), (0, 2), (1, 1), (1, 2))
        )
        blue_on_grey, red_on_grey = yb / (yy + floors[0]), yr / (yy + floors[0])
        return blue_on_grey, red_on_grey, (br - blue_on_grey * yr) / (bb - blue_on_grey * yb + 0.01 * bb + floors[1])

    def _context(self, inputs: jax.Array) -> jax.Array:
        fine = nn.relu(nn.Dense(self.width)(inputs))
        coarse = shrink(fine)
        for _ in range(self.depth):
            overall = nn.Dense(self.width)(coarse.mean((1, 2), keepdims=True))
            hidden = nn.relu(nn.Conv(self.width, (3, 3))(coarse) + overall)
            coarse += nn.Conv(self.width, (3, 3), kernel_init=nn.initializers.zeros)(hidden)
        return nn.relu(nn.Conv(self.width, (3, 3))(fine) + enlarge(coarse))

    def _gathered(self, weighted: jax.Array) -> jax.Array:
        """Merges the filters into three planes. Four cells at a time, as a convolution with three outputs is slow."""
        bank = _starting_filters(5, 2, self.filters)[:, :, None, :, None] * np.diag([1, 0.5, 0.6])[:, None]
        kernel = self.param("gathering", lambda _: bank.reshape(5, 5, -1, 3))
        shifted = [jnp.pad(kernel, ((y, 1 - y), (x, 1 - x), (0, 0), (0, 0))) for y, x in np.ndindex(2, 2)]
        return depth_to_space(_convolve_by_twos(_pad(weighted, 2), jnp.concatenate(shifted, -1)))

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        grey, blue, red = responses = self._responses(images)
        blue_on_grey, red_on_grey, red_on_blue = slopes = self._slopes(responses)
        blue -= blue_on_grey * grey
        red -= red_on_grey * grey + red_on_blue * blue
        decorrelated = jnp.concatenate([grey, blue, red], -1)
        log_energy = jnp.log(_stored(_local_mean(decorrelated**2)) + _ENERGY_FLOOR)
        normalised = decorrelated * jnp.exp(-log_energy / 2)

        inputs = [normalised, log_energy / 3, 4 * shrink(images) - 2, *map(jnp.tanh, slopes)]
        context = self._context(jnp.concatenate(inputs, -1))
        log_trust, cover = (nn.Dense(3 * self.filters, kernel_init=nn.initializers.zeros)(context) for _ in range(2))
        log_trust = _LARGEST_LOG_TRUST * jnp.tanh(log_trust / _LARGEST_LOG_TRUST)
        grey, blue, red = jnp.split(_stored(jnp.exp(log_trust - 0.3 * log_energy) * (normalised - cover)), 3, -1)

        # The transpose of the decorrelation completes the inverse covariance.
        blue -= red_on_blue * red
        grey -= blue_on_grey * blue + red_on_grey * red
        return self._gathered(_stored(jnp.concatenate([grey, blue, red], -1)))
