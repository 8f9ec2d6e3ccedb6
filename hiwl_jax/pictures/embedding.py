"""Lays a payload's tile over a picture: scale, mask, add."""

import itertools
import math

import cv2
import numpy as np

from hiwl_jax.colour import RGB_TO_OPPONENT
from hiwl_jax.formats.picture import Frame
from hiwl_jax.geometry import frames
from hiwl_jax.masking import texture_mask
from hiwl_jax.networks.tiled_encoder import cell_interpolation
from hiwl_jax.pictures.layout import Layout
from hiwl_jax.pictures.payload import seal
from hiwl_jax.pictures.requantising import compensation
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


def _samples(frame: Frame, layout: Layout, tile: np.ndarray) -> np.ndarray:
    """Point samples as RGB, at about the tile's own scale."""
    height, width, _ = frame.pixels.shape
    shrinking = min(1, len(tile) / (_OVERSAMPLING * math.hypot(*layout.basis(height, width)[:, 0])))
    size = round(width * shrinking), round(height * shrinking)
    picked = cv2.resize(frame.pixels, size, interpolation=cv2.INTER_NEAREST_EXACT)
    return frame._replace(pixels=np.atleast_3d(picked)).to_rgb()


def _residual_steps(
    frame: Frame, samples: np.ndarray, layout: Layout, tile: np.ndarray, shift: np.ndarray, strength: float
) -> np.ndarray:
    """The change to each of the frame's channels, at the size of `samples`."""
    (height, width, channels), size = frame.pixels.shape, samples.shape[1::-1]
    to_picture = frames.homogeneous(layout.basis(height, width) / len(tile))
    to_tile = frames.translation(*shift) @ np.linalg.inv(frames.scaling(size[0] / width, size[1] / height) @ to_picture)

    palette, colours = RGB_TO_OPPONENT, 1 if channels < 3 else 3
    if colours == 1 or (_is_grey(samples[::4, ::4]) and _is_grey(frame.pixels)):  # A black-and-white picture stays so.
        palette = palette * np.array([_GREY_BOOST, 0, 0], np.float32)
    pattern = frames.repeated(cv2.transform(tile, palette), to_tile, frames.whole(samples))
    mask = texture_mask(samples)
    mask *= np.minimum(mask / _QUIET_GAIN, 1)
    residual = cv2.multiply(pattern, cv2.cvtColor(mask, cv2.COLOR_GRAY2RGB))

    budget = _largest_rms(height * width)
    wanted = _UNMASKED_RMS * budget / _largest_rms(_SMALL_AREA)
    gain = strength * min(wanted, budget * math.sqrt(residual.size) / cv2.norm(residual))
    if frame.quantiser:
        residual = cv2.transform(residual, compensation(residual, gain, frame.pixels.shape, frame.quantiser))
    gain *= -_STEPS_PER_LEVEL if frame.mode == "CMYK" else _STEPS_PER_LEVEL  # Ink takes light away.
    steps = cv2.addWeighted(residual, gain, residual, 0, 128, dtype=cv2.CV_8U)
    if channels == 3:
        return steps
    padded = np.full((*samples.shape[:2], channels), 128, np.uint8)
    cv2.mixChannels([steps], [padded], [channel for channel in range(colours) for _ in range(2)])
    return padded


def _add(frame: Frame, steps: np.ndarray) -> Frame:
    pixels, level = frame.pixels, (257 if frame.deep else 1) / _STEPS_PER_LEVEL
    change = cv2.resize(steps, pixels.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    into = {"dtype": cv2.CV_16U} if frame.deep else {"dst": change}
    marked = cv2.addWeighted(pixels, 1, change, level, -128 * level, **into).reshape(pixels.shape)
    if frame.has_alpha:  # A mark where nothing shows would only make the file larger.
        cv2.copyTo(pixels, (pixels[..., -1] == 0).view(np.uint8), marked)
    return frame._replace(pixels=marked)


def add_mark(pictures: list[Frame], layout: Layout, tile: np.ndarray, strength: float) -> list[Frame]:
    """Marked copies of a picture's frames. All but the last resize and the addition happen at the tile's scale."""
    marked, shift = [], None
    for frame in pictures:
        samples = _samples(frame, layout, tile)
        # A shift that differs for each picture and payload keeps an average of many pictures from showing the pattern.
        # Frames share one, so that the mark does not flicker.
        if shift is None:
            fingerprint = samples[::8, ::8].tobytes() + np.packbits(tile[::4, ::4, 0] > 0).tobytes()
            shift = len(tile) * derive_uniform(layout.key, "hiwl-1 shift", 2, fingerprint)
        marked.append(_add(frame, _residual_steps(frame, samples, layout, tile, shift, strength)))
    for (before, marked_before), (frame, marked_frame) in itertools.pairwise(zip(pictures, marked, strict=True)):
        if frame.duration and frame.pixels.shape == before.pixels.shape:  # What stood still stays still, and small.
            still = (frame.pixels == before.pixels).all(-1, keepdims=True)
            np.copyto(marked_frame.pixels, marked_before.pixels, where=still)
    return marked
