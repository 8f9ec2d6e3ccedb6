"""Geometric distortions. Each is a 3 x 3 matrix from (x, y, 1) in the marked image to the distorted one.

Pixel centres are at whole coordinates, as in OpenCV, and the canvas keeps its size.
"""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

Shape = tuple[int, ...]


def warp(
    image: jax.Array, transform: jax.Array, background: ArrayLike, nearest: ArrayLike = False
) -> tuple[jax.Array, jax.Array]:
    """Returns the transformed image over `background`, and where (H, W, 1) the image covers it."""
    height, width, _ = image.shape
    grid = jnp.stack([*jnp.meshgrid(jnp.arange(width), jnp.arange(height)), jnp.ones((height, width))], -1)
    source = jnp.matmul(grid, jnp.linalg.inv(transform)[:2].T, precision="highest")
    last = jnp.array([width - 1, height - 1])
    covered = ((source >= -0.5) & (source < last + 0.5)).all(-1, keepdims=True)
    source = jnp.clip(jnp.where(nearest, jnp.round(source), source), 0, last)
    corner = jnp.minimum(source.astype(jnp.int32), last - 1)
    across, down = jnp.split(source - corner, 2, -1)
    pixels, index = image.reshape(height * width, -1), corner[..., 1] * width + corner[..., 0]
    upper = (1 - across) * pixels[index] + across * pixels[index + 1]
    lower = (1 - across) * pixels[index + width] + across * pixels[index + width + 1]
    return jnp.where(covered, (1 - down) * upper + down * lower, background), covered


def _about_centre(shape: Shape, linear: jax.Array, shift: ArrayLike = 0.0) -> jax.Array:
    centre = (jnp.array([shape[1], shape[0]]) - 1) / 2
    return jnp.eye(3).at[:2, :2].set(linear).at[:2, 2].set(centre - linear @ centre + shift)


def zoom(shape: Shape, factor: ArrayLike, position: ArrayLike = 0.5) -> jax.Array:
    """A crop (`factor` over 1) or an inset (under 1). `position` (x, y) runs from 0 at the top left to 1."""
    slack = jnp.array([shape[1], shape[0]]) * (1 - jnp.asarray(factor))
    return _about_centre(shape, jnp.eye(2) * factor, slack * (jnp.asarray(position) - 0.5))


def affine(shape: Shape, degrees: ArrayLike = 0.0, shear_degrees: ArrayLike = 0.0) -> jax.Array:
    """A horizontal shear and then a clockwise rotation, both about the centre."""
    cos, sin = jnp.cos(jnp.radians(degrees)), jnp.sin(jnp.radians(degrees))
    shear = jnp.eye(2).at[0, 1].set(-jnp.tan(jnp.radians(shear_degrees)))
    return _about_centre(shape, jnp.array([[cos, -sin], [sin, cos]]) @ shear)


def resize(image: jax.Array, factors: jax.Array) -> jax.Array:
    """Scales the rows and columns by `factors` (at most 2) and back again, bilinearly."""

    def there_and_back(size: int, factor: jax.Array) -> jax.Array:
        def interpolation(outputs: int, inputs: int, used: ArrayLike, ratio: jax.Array) -> jax.Array:
            source = jnp.clip((jnp.arange(outputs) + 0.5) * ratio - 0.5, 0, used - 1)
            return jax.nn.relu(1 - jnp.abs(source[:, None] - jnp.arange(inputs)))

        scaled = jnp.round(size * factor)
        return interpolation(size, 2 * size, scaled, scaled / size) @ interpolation(2 * size, size, size, size / scaled)

    down, across = (there_and_back(image.shape[axis], factors[axis]) for axis in (0, 1))
    return jnp.einsum("ah,hwc,bw->abc", down, image, across)


def occlude(image: jax.Array, other: jax.Array, area: ArrayLike, position: ArrayLike) -> jax.Array:
    """Hides a share `area` of the image behind a shrunken `other`."""
    return warp(other, zoom(image.shape, jnp.sqrt(area), position), image, nearest=True)[0]
