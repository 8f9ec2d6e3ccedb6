"""Pixels through OpenCV, which keeps 16 bits of colour where Pillow would keep 8."""

import cv2
import numpy as np

from hiwl_jax.formats.picture import Frame

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def _swapped(pixels: np.ndarray) -> np.ndarray:
    """RGB to BGR, or back."""
    code = {3: cv2.COLOR_RGB2BGR, 4: cv2.COLOR_RGBA2BGRA}.get(pixels.shape[2])
    return pixels if code is None else cv2.cvtColor(pixels, code)


def decode(data: bytes, page: int = 0) -> Frame:
    _, pages = cv2.imdecodemulti(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED, range=(page, page + 1))
    if not pages:
        raise ValueError("Its picture data is truncated or damaged.")
    pixels = _swapped(np.atleast_3d(pages[0]))
    return Frame(pixels, _MODES[pixels.shape[2]])


def encode(frame: Frame, extension: str) -> bytes:
    return cv2.imencode(extension, _swapped(frame.unpadded().pixels))[1].tobytes()
