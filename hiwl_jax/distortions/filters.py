"""Distortions that mix pixels with their neighbours, with noise or with the cover."""

import io
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.typing import ArrayLike
from PIL import Image

from hiwl_jax.colour import LUMA
from hiwl_jax.distortions.jpeg import jpeg
from hiwl_jax.straight_through import with_gradient_of

LARGEST_KERNEL = 11
_WEBP_SLOPE = 0.7  # Much of a small change is rounded away.
_OFFSETS = np.arange(LARGEST_KERNEL) - LARGEST_KERNEL // 2


def _separable(image: jax.Array, taps: jax.Array) -> jax.Array:
    """Filters both axes, reflecting at the border. Matrix products are many times faster than convolutions on CPU."""

    def matrix(size: int) -> jax.Array:
        sources = np.pad(np.arange(size), LARGEST_KERNEL // 2, "reflect")
        windows = np.lib.stride_tricks.sliding_window_view(sources, LARGEST_KERNEL)
        return jnp.zeros((size, size)).at[np.arange(size)[:, None], windows].add(taps / taps.sum())

    return jnp.einsum("ah,hwc,bw->abc", matrix(image.shape[0]), image, matrix(image.shape[1]))


def _within(size: ArrayLike) -> jax.Array:
    return jnp.abs(_OFFSETS) <= jnp.asarray(size) // 2


def gaussian_filter(image: jax.Array, sigma: ArrayLike, size: ArrayLike = 7) -> jax.Array:
    """Blurs with a Gaussian cut off at an odd `size` of at most 11."""
    return _separable(image, _within(size) * jnp.exp(-0.5 * (_OFFSETS / jnp.asarray(sigma)) ** 2))


def median_filter(image: jax.Array, size: ArrayLike) -> jax.Array:
    """The 8-bit median over an odd `size` of at most 11, with the gradient of a box blur."""
    height, width, _ = image.shape
    inside, rank = _within(size), (jnp.asarray(size) ** 2 // 2).astype(jnp.uint8)
    levels = jnp.round(255 * jnp.clip(jax.lax.stop_gradient(image), 0, 1)).astype(jnp.uint8)
    padded = jnp.pad(levels, ((LARGEST_KERNEL // 2,) * 2,) * 2 + ((0, 0),), "edge").reshape(-1, 3 * (width + 10))

    # Settling one bit at a time by counting is far quicker than sorting each window.
    def settle_bit(index: jax.Array, median: jax.Array) -> jax.Array:
        trial = median | (128 >> index).astype(jnp.uint8)
        below = jnp.zeros_like(trial)
        for row, column in np.ndindex(LARGEST_KERNEL, LARGEST_KERNEL):
            neighbour = padded[row : row + height, 3 * column : 3 * (column + width)]
            below += (neighbour < trial) & inside[row] & inside[column]
        return jnp.where(below <= rank, trial, median)

    median = jax.lax.fori_loop(0, 8, settle_bit, jnp.zeros((height, 3 * width), jnp.uint8))
    return with_gradient_of(median.reshape(image.shape) / 255, _separable(image, inside.astype(image.dtype)))


def _recode_as_webp(_: Any, recoded: Any, levels: Any, quality: Any) -> None:
    file = io.BytesIO()
    Image.fromarray(np.asarray(levels)).save(file, "WEBP", quality=float(np.asarray(quality)), method=2)
    np.asarray(recoded)[...] = Image.open(file).convert("RGB")


def _real_webp(image: jax.Array, quality: jax.Array) -> jax.Array:
    levels = jnp.round(255 * image).astype(jnp.uint8)
    # `jax.pure_callback` copies its arguments on XLA's own threads, and deadlocks where there is only one.
    return buffer_callback(_recode_as_webp, levels, vmap_method="sequential")(levels, quality) / 255


def webp(image: jax.Array, quality: ArrayLike) -> jax.Array:
    """The real codec, with the gradient of a blur that is wider for colour than for brightness.

    An accelerator would have to wait for the host to run it, so there JPEG of the same quality stands in.
    """
    clipped = jnp.clip(jax.lax.stop_gradient(image), 0, 1)
    recoded = jax.lax.platform_dependent(clipped, jnp.asarray(quality), cpu=_real_webp, default=jpeg)
    grey = (image @ LUMA)[..., None]
    smooth = gaussian_filter(grey, 0.6) + gaussian_filter(image - grey, 1.5)
    return with_gradient_of(recoded, _WEBP_SLOPE * smooth)


def gaussian_noise(key: jax.Array, image: jax.Array, sigma: ArrayLike) -> jax.Array:
    """Adds noise with a standard deviation of `sigma` levels out of 255."""
    return image + sigma * jax.random.normal(key, image.shape) / 255


def dropout(key: jax.Array, image: jax.Array, cover: jax.Array, kept: ArrayLike) -> jax.Array:
    """Keeps a share of the marked samples and takes the rest from the cover."""
    return jnp.where(jax.random.bernoulli(key, kept, image.shape), image, cover)
