"""Baseline JPEG with 4:2:0 chroma, as libjpeg computes it."""

import functools
import io

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft
from jax.typing import ArrayLike
from PIL import Image

from hiwl_jax.colour import RGB_TO_YCBCR, YCBCR_TO_RGB
from hiwl_jax.straight_through import with_gradient_of

_DCT = scipy.fft.dct(np.eye(8, dtype=np.float32), axis=0, norm="ortho")
_DEAD_ZONE_SLOPE = 0.25


@functools.cache
def _standard_tables() -> np.ndarray:
    """The luma and chroma tables of the JPEG standard, which libjpeg writes unscaled at quality 50."""
    file = io.BytesIO()
    Image.new("RGB", (8, 8)).save(file, "JPEG", quality=50)
    return np.array(list(Image.open(file).quantization.values())).reshape(2, 8, 8)  # type: ignore[attr-defined]


def _recode(plane: jax.Array, table: jax.Array) -> jax.Array:
    height, width = plane.shape
    down, across = (np.kron(np.eye(size // 8, dtype=np.float32), _DCT) for size in plane.shape)
    steps = jnp.tile(table, (height // 8, width // 8))
    levels = down @ plane @ across.T / steps
    # A change to a coefficient near zero is mostly rounded away. Saying so teaches the encoder what survives.
    slope = jax.lax.stop_gradient(jnp.clip(4 * levels**2, _DEAD_ZONE_SLOPE, 1))
    return down.T @ (with_gradient_of(jnp.round(levels), slope * levels) * steps) @ across


@jax.default_matmul_precision("highest")  # An accelerator's default would round more than a fine table does.
def jpeg(image: jax.Array, quality: ArrayLike, grid_offset: ArrayLike = (0, 0)) -> jax.Array:  # type: ignore[assignment]
    """Compresses and decodes, with the image placed `grid_offset` (rows, columns, each under 16) into the blocks."""
    height, width, _ = image.shape
    top, left = jnp.asarray(grid_offset)
    rows, columns = (-(-(size + 15) // 16) * 16 for size in (height, width))
    padded = jnp.pad(image, ((16, rows - height), (16, columns - width), (0, 0)), "edge")
    planes = (255 * jax.lax.dynamic_slice(padded, (16 - top, 16 - left, 0), (rows, columns, 3)) - 128) @ RGB_TO_YCBCR

    quality = jnp.asarray(quality)
    percent = jnp.where(quality < 50, 5000 // quality, 200 - 2 * quality)
    luma_table, chroma_table = jnp.clip((_standard_tables() * percent + 50) // 100, 1, 255)
    recoded = [_recode(planes[..., 0], luma_table)]
    for channel in (1, 2):
        halved = planes[..., channel].reshape(rows // 2, 2, columns // 2, 2).mean((1, 3))
        recoded.append(jax.image.resize(_recode(halved, chroma_table), (rows, columns), "linear"))
    decoded = (jnp.stack(recoded, -1) @ YCBCR_TO_RGB + 128) / 255
    return jax.lax.dynamic_slice(decoded, (top, left, 0), image.shape)
