"""Writing mark format 1, for those who trained a model of their own for it. The shipped model writes format 2."""

import math
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from hiwl_jax.colour import RGB_TO_OPPONENT
from hiwl_jax.formats.picture import Frame
from hiwl_jax.mark.adding import with_residual
from hiwl_jax.mark.layout import CELLS, TILE, Layout, tile_period
from hiwl_jax.mark.payload import Message
from hiwl_jax.masking import is_grey, texture_mask
from hiwl_jax.search import coordinates
from watermark_common.keys import derive_uniform

_UNMASKED_RMS = 1.8  # Levels.
_QUIET_GAIN = 0.9  # Smooth areas below this are turned down further: an enlarged pattern shows in a clear sky.
_LOWEST_PSNR, _LOWEST_SMALL_PSNR = 44.3, 40.4
_SMALL_AREA = 256 * 256  # Below this a picture has too few pixels for the usual strength.
_ROUNDING_POWER = 1 / 12
_OVERSAMPLING = 4  # Samples a cell.
_GREY_PALETTE = RGB_TO_OPPONENT * np.array([1.3, 0, 0], np.float32)  # A grey picture stays so.


def _largest_rms(area: int) -> float:
    smallness = np.clip(math.log(_SMALL_AREA / area, 4), 0, 1)
    psnr = _LOWEST_PSNR + smallness * (_LOWEST_SMALL_PSNR - _LOWEST_PSNR)
    return math.sqrt(255**2 / 10 ** (psnr / 10) - _ROUNDING_POWER)


def _point_samples(layout: Layout, frame: Frame) -> np.ndarray:
    """The frame as RGB, at the tile's own scale unless it is smaller."""
    height, width, _ = frame.pixels.shape
    shrinking = min(1, TILE / tile_period(height, width, layout.tiles))
    size = round(width * shrinking), round(height * shrinking)
    picked = cv2.resize(frame.pixels, size, interpolation=cv2.INTER_NEAREST_EXACT)
    return frame._replace(pixels=np.atleast_3d(picked)).to_rgb()


def mark_frames(layout: Layout, frames: Sequence[Frame], message: Message, strength: float) -> Iterator[Frame]:
    """Marked copies of a picture's frames."""
    tile, shift = layout.tile(message, _OVERSAMPLING), None
    for frame in frames:
        (height, width, _), samples = frame.pixels.shape, _point_samples(layout, frame)
        if shift is None:  # It differs for each picture, so that an average of many does not show the pattern.
            shift = CELLS * derive_uniform(
                layout.key, "hiwl-1 shift", 2, message.packed() + samples[::8, ::8].tobytes()
            )
        to_samples = coordinates.homogeneous(layout.basis(height, width) / CELLS * samples.shape[1] / width)
        to_tile = (
            coordinates.scaling(_OVERSAMPLING, _OVERSAMPLING)
            @ coordinates.translation(*shift)
            @ np.linalg.inv(to_samples)
        )
        coloured = cv2.transform(tile, _GREY_PALETTE if is_grey(samples) else RGB_TO_OPPONENT)
        mask = texture_mask(samples)
        mask *= np.minimum(mask / _QUIET_GAIN, 1)
        residual = coordinates.repeated(coloured, to_tile, coordinates.whole(samples)) * mask[..., None]

        budget = _largest_rms(height * width)
        wanted = _UNMASKED_RMS * budget / _largest_rms(_SMALL_AREA)
        gain = min(wanted, budget * math.sqrt(residual.size) / cv2.norm(residual))
        yield with_residual(frame, residual, strength * gain)
