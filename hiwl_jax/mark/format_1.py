"""Lays a payload's tile over a picture: scale, mask, add."""

import functools
import itertools
import math

import cv2
import numpy as np

from hiwl_jax.colour import RGB_TO_OPPONENT
from hiwl_jax.formats.picture import Frame
from hiwl_jax.mark.layout import Layout, tile_period
from hiwl_jax.mark.payload import seal
from hiwl_jax.mark.requantising import compensation
from hiwl_jax.masking import texture_mask
from hiwl_jax.networks.tiled_encoder import cell_interpolation
from hiwl_jax.search import coordinates
from watermark_common.keys import derive_uniform

_UNMASKED_RMS = 1.8  # Levels.
_QUIET_GAIN = 0.9  # Smooth areas below this are turned down further: an enlarged pattern shows in a clear sky.
_LOWEST_PSNR, _LOWEST_SMALL_PSNR = 44.3, 40.4
_SMALL_AREA = 256 * 256  # Below this a picture has too few pixels for the usual strength.
_ROUNDING_POWER = 1 / 12
_STEPS_PER_LEVEL = 8  # The residual travels as uint8 about 128, which also caps a change at 16 levels.
_OVERSAMPLING = 2  # Linear interpolation then costs the finest carriers little.
_GREY_BOOST = 1.3
_SHEET_STEP, _SHEETS_KEPT = 64, 6


class Stamp:
    """A framed payload's tile, and sheets of it repeated. One sheet serves pictures of all sizes and similar shape."""

    def __init__(self, layout: Layout, framed: bytes) -> None:
        template = layout.template
        self.layout, self._framed = layout, framed
        signs = np.pad(seal(layout.key, framed), (0, len(template.carriers) - template.bits), constant_values=1)
        interpolation = cell_interpolation(template.cells, 2 * _OVERSAMPLING)
        planes = interpolation @ np.moveaxis(template.draw(signs), -1, 0) @ interpolation.T
        self._tile = np.ascontiguousarray(np.moveaxis(planes, 0, -1))  # In opponent colours, at unit power.
        self._period = 2 * template.cells
        self._sheet = functools.lru_cache(_SHEETS_KEPT)(functools.partial(_draw_sheet, self._tile, layout.angle))

    def sample(self, frame: Frame) -> np.ndarray:
        """Point samples as RGB, at the tile's own scale unless the picture is smaller."""
        height, width, _ = frame.pixels.shape
        shrinking = min(1, self._period / tile_period(height, width, self.layout.tiles))
        size = round(width * shrinking), round(height * shrinking)
        picked = cv2.resize(frame.pixels, size, interpolation=cv2.INTER_NEAREST_EXACT)
        return frame._replace(pixels=np.atleast_3d(picked)).to_rgb()

    def shift(self, samples: np.ndarray) -> np.ndarray:
        """It differs for each picture and payload, so that an average of many pictures does not show the pattern."""
        uniform = derive_uniform(self.layout.key, "hiwl-1 shift", 2, self._framed + samples[::8, ::8].tobytes())
        return (self._period * uniform).astype(int)

    def pattern(self, frame: Frame, samples: np.ndarray, shift: np.ndarray, grey: bool) -> np.ndarray:
        """The RGB pattern at the size of `samples`."""
        (height, width, _), (top, left) = samples.shape, shift
        period = min(self._period, tile_period(frame.pixels.shape[0], frame.pixels.shape[1], self.layout.tiles))
        sides = (math.ceil((side + self._period) / _SHEET_STEP) * _SHEET_STEP for side in (height, width))
        return self._sheet(period, *sides, grey)[top : top + height, left : left + width]


def _draw_sheet(tile: np.ndarray, angle: float, period: float, height: int, width: int, grey: bool) -> np.ndarray:
    cos, sin = math.cos(angle), math.sin(angle)
    to_tile = coordinates.homogeneous(len(tile) / period * np.array([[cos, sin], [-sin, cos]]))
    palette = RGB_TO_OPPONENT * np.array([_GREY_BOOST, 0, 0], np.float32) if grey else RGB_TO_OPPONENT
    return coordinates.repeated(cv2.transform(tile, palette), to_tile, (0, 0, width, height))


def _is_grey(image: np.ndarray) -> bool:
    return bool((image[..., 0] == image[..., 1]).all() and (image[..., 1] == image[..., 2]).all())


def _largest_rms(area: int) -> float:
    smallness = np.clip(math.log(_SMALL_AREA / area, 4), 0, 1)
    psnr = _LOWEST_PSNR + smallness * (_LOWEST_SMALL_PSNR - _LOWEST_PSNR)
    return math.sqrt(255**2 / 10 ** (psnr / 10) - _ROUNDING_POWER)


def _residual_steps(frame: Frame, samples: np.ndarray, stamp: Stamp, shift: np.ndarray, strength: float) -> np.ndarray:
    """The change to each of the frame's channels, at the size of `samples`."""
    height, width, channels = frame.pixels.shape
    colours = 1 if channels < 3 else 3
    grey = colours == 1 or (_is_grey(samples[::4, ::4]) and _is_grey(frame.pixels))  # It stays so.
    mask = texture_mask(samples)
    mask *= np.minimum(mask / _QUIET_GAIN, 1)
    residual = cv2.multiply(stamp.pattern(frame, samples, shift, grey), cv2.cvtColor(mask, cv2.COLOR_GRAY2RGB))

    budget = _largest_rms(height * width)
    wanted = _UNMASKED_RMS * budget / _largest_rms(_SMALL_AREA)
    gain = strength * min(wanted, budget * math.sqrt(residual.size) / cv2.norm(residual))
    if frame.quantiser:
        residual = cv2.transform(residual, compensation(residual, gain, frame.pixels.shape, frame.quantiser))
    gain *= -_STEPS_PER_LEVEL if frame.mode == "CMYK" else _STEPS_PER_LEVEL  # Ink takes light away.
    steps = cv2.addWeighted(residual, gain, residual, 0, 128, dtype=cv2.CV_8U)
    padded = cv2.cvtColor(steps, cv2.COLOR_RGB2RGBA) if channels == 4 else np.ascontiguousarray(steps[..., :channels])
    padded[..., colours:] = 128
    return padded


def _add(frame: Frame, steps: np.ndarray) -> Frame:
    pixels, level = frame.pixels, (257 if frame.deep else 1) / _STEPS_PER_LEVEL
    change = cv2.resize(steps, pixels.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    into = {"dtype": cv2.CV_16U} if frame.deep else {"dst": change}
    marked = cv2.addWeighted(pixels, 1, change, level, -128 * level, **into).reshape(pixels.shape)
    if frame.has_alpha:  # A mark where nothing shows would only make the file larger.
        cv2.copyTo(pixels, (pixels[..., -1] == 0).view(np.uint8), marked)
    return frame._replace(pixels=marked)


def add_mark(pictures: list[Frame], stamp: Stamp, strength: float) -> list[Frame]:
    """Marked copies of a picture's frames. All but the last resize and the addition happen at the tile's scale."""
    marked, shift = [], None
    for frame in pictures:
        samples = stamp.sample(frame)
        shift = stamp.shift(samples) if shift is None else shift  # Frames share one, so that the mark does not flicker.
        marked.append(_add(frame, _residual_steps(frame, samples, stamp, shift, strength)))
    for (before, marked_before), (frame, marked_frame) in itertools.pairwise(zip(pictures, marked, strict=True)):
        if frame.duration and frame.pixels.shape == before.pixels.shape:  # What stood still stays still, and small.
            still = (frame.pixels == before.pixels).all(-1, keepdims=True)
            np.copyto(marked_frame.pixels, marked_before.pixels, where=still)
    return marked
