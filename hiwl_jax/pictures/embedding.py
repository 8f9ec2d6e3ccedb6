"""Lays a payload's tile over a picture: scale, mask, add."""

import math

import cv2
import numpy as np

from hiwl_jax.colour import RGB_TO_OPPONENT
from hiwl_jax.geometry import frames
from hiwl_jax.masking import texture_mask
from hiwl_jax.networks.tiled_encoder import cell_interpolation
from hiwl_jax.pictures.layout import Layout
from hiwl_jax.pictures.payload import seal
from watermark_common.keys import derive_uniform

_UNMASKED_RMS = 1.8  # Levels.
_QUIET_GAIN = 0.9  # Smooth areas below this are turned down further: an enlarged pattern shows in a clear sky.
_LOWEST_PSNR, _LOWEST_SMALL_PSNR = 44.3, 40.4
_SMALL_AREA = 256 * 256  # Below this a picture has too few pixels for the usual strength.
_ROUNDING_POWER = 1 / 12
_STEPS_PER_LEVEL = 8  # The residual travels as uint8 about 128, which also caps a change at 16 levels.
_OVERSAMPLING = 2  # Linear interpolation then costs the finest carriers little.
_GREY_BOOST = 1.3


def draw_tile(layout: Layout, framed: bytes) -> np.ndarray:
    """The payload's tile (size, size, 3) in opponent colours, at unit power. It serves for every picture."""
    template = layout.template
    signs = np.pad(seal(layout.key, framed), (0, len(template.carriers) - template.bits), constant_values=1)
    interpolation = cell_interpolation(template.cells, 2 * _OVERSAMPLING)
    planes = interpolation @ np.moveaxis(template.draw(signs), -1, 0) @ interpolation.T
    return np.ascontiguousarray(np.moveaxis(planes, 0, -1))


def _is_grey(image: np.ndarray) -> bool:
    return bool((image[..., 0] == image[..., 1]).all() and (image[..., 1] == image[..., 2]).all())


def _largest_rms(area: int) -> float:
    smallness = np.clip(math.log(_SMALL_AREA / area, 4), 0, 1)
    psnr = _LOWEST_PSNR + smallness * (_LOWEST_SMALL_PSNR - _LOWEST_PSNR)
    return math.sqrt(255**2 / 10 ** (psnr / 10) - _ROUNDING_POWER)


def add_mark(image: np.ndarray, layout: Layout, tile: np.ndarray, strength: float) -> np.ndarray:
    """A marked copy of a uint8 image (H, W, 3). All but the last resize and the addition happen at the tile's scale."""
    height, width, _ = image.shape
    to_picture = frames.homogeneous(layout.basis(height, width) / len(tile))
    shrinking = min(1, 1 / (_OVERSAMPLING * math.hypot(*to_picture[:2, 0])))
    size = round(width * shrinking), round(height * shrinking)
    samples = cv2.resize(image, size, interpolation=cv2.INTER_NEAREST_EXACT)

    # A shift that differs for each picture and payload keeps an average of many pictures from showing the pattern.
    fingerprint = samples[::8, ::8].tobytes() + np.packbits(tile[::4, ::4, 0] > 0).tobytes()
    shift = len(tile) * derive_uniform(layout.key, "hiwl-1 shift", 2, fingerprint)
    to_tile = frames.translation(*shift) @ np.linalg.inv(frames.scaling(size[0] / width, size[1] / height) @ to_picture)

    palette = RGB_TO_OPPONENT
    if _is_grey(samples[::4, ::4]) and _is_grey(image):  # A black-and-white picture stays so.
        palette = palette * np.array([_GREY_BOOST, 0, 0], np.float32)
    pattern = frames.repeated(tile @ palette.T, to_tile, (0, 0, *size))
    mask = texture_mask(samples)
    mask *= np.minimum(mask / _QUIET_GAIN, 1)
    residual = cv2.multiply(pattern, cv2.cvtColor(mask, cv2.COLOR_GRAY2RGB))

    budget = _largest_rms(height * width)
    wanted = _UNMASKED_RMS * budget / _largest_rms(_SMALL_AREA)
    gain = strength * min(wanted, budget * math.sqrt(residual.size) / cv2.norm(residual))
    steps = cv2.addWeighted(residual, gain * _STEPS_PER_LEVEL, residual, 0, 128, dtype=cv2.CV_8U)
    marked = cv2.resize(steps, (width, height), interpolation=cv2.INTER_CUBIC)
    return cv2.addWeighted(image, 1, marked, 1 / _STEPS_PER_LEVEL, -128 / _STEPS_PER_LEVEL, dst=marked)
