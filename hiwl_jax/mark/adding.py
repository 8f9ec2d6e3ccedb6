"""Eq. 8 for full-size pictures: enlarging a small residual, and adding it to a frame of any mode and depth."""

import cv2
import numpy as np

from hiwl_jax.formats.picture import Frame
from hiwl_jax.mark.flat_ground import hold_in_blocks
from hiwl_jax.mark.requantising import compensation

_STEPS_PER_LEVEL = 8  # The residual travels as uint8 about 128, which also caps a change at 16 levels.


def _as_steps(frame: Frame, residual: np.ndarray, gain: float) -> np.ndarray:
    """The change to each of the frame's channels."""
    channels = frame.pixels.shape[2]
    gain *= -_STEPS_PER_LEVEL if frame.mode == "CMYK" else _STEPS_PER_LEVEL  # Ink takes light away.
    steps = cv2.addWeighted(residual, gain, residual, 0, 128, dtype=cv2.CV_8U)
    padded = cv2.cvtColor(steps, cv2.COLOR_RGB2RGBA) if channels == 4 else np.ascontiguousarray(steps[..., :channels])
    padded[..., 1 if channels < 3 else 3 :] = 128
    return padded


def with_residual(frame: Frame, residual: np.ndarray, gain: float, compact: bool = False) -> Frame:
    """A copy of the frame, plus `gain` times an RGB residual in levels, which may be smaller than the frame.

    `compact` is for a frame that will be compressed without loss.
    """
    if frame.quantiser:
        residual = cv2.transform(residual, compensation(residual, gain, frame.pixels.shape, frame.quantiser))
    pixels, level = frame.pixels, (257 if frame.deep else 1) / _STEPS_PER_LEVEL
    change = cv2.resize(_as_steps(frame, residual, gain), pixels.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    if compact:
        hold_in_blocks(change, pixels)
    into = {"dtype": cv2.CV_16U} if frame.deep else {"dst": change}
    marked = cv2.addWeighted(pixels, 1, change, level, -128 * level, **into).reshape(pixels.shape)
    if frame.has_alpha:  # A mark where nothing shows would only make the file larger.
        cv2.copyTo(pixels, (pixels[..., -1] == 0).view(np.uint8), marked)
    return frame._replace(pixels=marked)
