"""A short cut for JPEGs as libjpeg writes them, with no metadata: what data sets of crops are made of.

For a small file, keeping its segments costs more than the codec, and holds the GIL. Where OpenCV would write the very
same header, there is nothing to keep.
"""

import functools
from collections.abc import Callable

import cv2
import numpy as np

_HEADER_SIZE = 623  # A colour picture's, with the standard Huffman tables.
_FIRST_TABLE = slice(20, 89)


def _encode(pixels: np.ndarray, quality: int) -> bytes:
    return cv2.imencode(".jpg", pixels, (cv2.IMWRITE_JPEG_QUALITY, quality))[1].tobytes()


@functools.cache
def _qualities() -> dict[bytes, int]:
    return {_encode(np.zeros((1, 1, 3), np.uint8), quality)[_FIRST_TABLE]: quality for quality in range(1, 101)}


@functools.lru_cache(16)
def _header(shape: tuple[int, ...], quality: int) -> bytes:
    return _encode(np.zeros(shape, np.uint8), quality)[:_HEADER_SIZE]


def edit(data: bytes, shape: tuple[int, ...], change: Callable[[np.ndarray], np.ndarray]) -> bytes | None:
    """The file with `change` made to its BGR pixels, or None unless it is a whole, bare JPEG of this shape."""
    quality = _qualities().get(data[_FIRST_TABLE])
    if not quality or not data.startswith(_header(shape, quality)) or data.find(b"\xff\xd9") != len(data) - 2:
        return None
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
    return None if pixels is None else _encode(change(pixels), quality)
