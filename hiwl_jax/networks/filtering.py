"""Linear filters at a stride of 2, and the regression between colours, which the tiled and spectral fronts share.

Within a few pixels a cover's colours mostly vary along one line. A mark's do not, so taking out of each colour what the
others predict removes much of the cover and little of the mark.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from hiwl_jax.networks.layers import space_to_depth
from hiwl_jax.straight_through import with_gradient_of

FILTER_SIZE = 8
LEVELS_PER_UNIT = 4.0  # Brings the mark's filter responses near 1.
ENERGY_FLOOR = 0.003


def oriented_filters(size: int, spacing: float, count: int) -> jax.Array:
    """(size, size, count): second derivatives of a Gaussian, in four directions, then four more at a larger scale."""
    y, x = (np.mgrid[:size, :size] - (size - 1) / 2) * spacing
    kernels = []
    for index in range(count):
        scale, angle = index // 4, np.pi * (index + index // 4 / 2) / 4
        sigma, along = 1.1 + 0.6 * scale, x * np.cos(angle) + y * np.sin(angle)
        kernel = (1 - along**2 / sigma**2) * np.exp(-(x**2 + y**2) / (2 * sigma**2))
        kernels.append(2 * (kernel - kernel.mean()) / np.abs(kernel - kernel.mean()).sum())
    return jnp.asarray(np.stack(kernels, -1), jnp.float32)


def convolve_by_twos(features: jax.Array, kernel: jax.Array) -> jax.Array:
    """A convolution at a stride of 2, written at a stride of 1, whose gradient is much faster."""
    size, _, inputs, outputs = kernel.shape
    kernel = space_to_depth(kernel.reshape(1, size, size, -1)).reshape(size // 2, size // 2, 4 * inputs, outputs)
    layout = "NHWC", "HWIO", "NHWC"
    return jax.lax.conv_general_dilated(space_to_depth(features), kernel, (1, 1), "VALID", dimension_numbers=layout)


def stored(features: jax.Array) -> jax.Array:
    """The same values. XLA's CPU backend would otherwise fuse their making with their use, in one slow scalar loop."""
    return jnp.matmul(features, np.eye(features.shape[-1], dtype=np.float32), precision="highest")


def pad(features: jax.Array, margin: int, mode: str = "constant") -> jax.Array:
    return jnp.pad(features, ((0, 0), (margin, margin), (margin, margin), (0, 0)), mode)


def local_mean(features: jax.Array) -> jax.Array:
    """The mean over 3 x 3 cells."""
    padded = pad(features, 1)
    rows = padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]
    return (rows[:, :, :-2] + rows[:, :, 1:-1] + rows[:, :, 2:]) / 9


def _local_product(first: jax.Array, second: jax.Array, weights: jax.Array) -> jax.Array:
    """The local covariance (N, H, W, 1) of two colours' responses, pooled over the filters with these weights."""
    return local_mean((first * second) @ weights)


def respond(images: jax.Array, kernel: jax.Array) -> jax.Array:
    """The responses (N, H / 2, W / 2, filters) to a kernel (8, 8, channels, filters), whose mean is taken out."""
    kernel = (kernel - kernel.mean((0, 1))) * (255 / LEVELS_PER_UNIT)
    # Edge padding, in the form whose gradient is fast.
    return convolve_by_twos(with_gradient_of(pad(images - 0.5, 3, "edge"), pad(images, 3)), kernel)


def colour_responses(owner: nn.Module, images: jax.Array, basis: np.ndarray, filters: int) -> list[jax.Array]:
    """For grey, blue and red in turn, as the columns of `basis` define them, the same filters of `owner`."""
    kernel = owner.param("filters", lambda _: oriented_filters(FILTER_SIZE, 1, filters))
    kernel = kernel[:, :, None, None, :] * basis[..., None]
    return jnp.split(respond(images, kernel.reshape(FILTER_SIZE, FILTER_SIZE, 3, -1)), 3, -1)


def colour_slopes(owner: nn.Module, responses: list[jax.Array]) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The local regressions of blue and of red on grey, and of what is left of red on what is left of blue."""
    weights = jnp.exp(owner.param("log_pooling", nn.initializers.zeros, (responses[0].shape[-1], 1)))
    floors = jnp.exp(3 * owner.param("log_floors", lambda _: jnp.array([0.0, -0.5])))
    yy, yb, yr, bb, br = (
        _local_product(responses[first], responses[second], weights)
        for first, second in ((0, 0), (0, 1), (0, 2), (1, 1), (1, 2))
    )
    blue_on_grey, red_on_grey = yb / (yy + floors[0]), yr / (yy + floors[0])
    return blue_on_grey, red_on_grey, (br - blue_on_grey * yr) / (bb - blue_on_grey * yb + 0.01 * bb + floors[1])
