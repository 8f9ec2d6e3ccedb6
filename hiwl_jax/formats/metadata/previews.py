"""Finds and blanks JPEG previews inside metadata, which would show the picture without its mark."""

import re
from collections.abc import Callable

from hiwl_jax.formats.picture import PREVIEW_REMOVED, Picture

# Some cameras write another first byte for the preview in a maker note.
_JPEG_START = re.compile(rb".\xd8(?=\xff[\xc0-\xfe])", re.DOTALL)
_MOST_SEGMENTS = 64


def _jpeg_end(data: bytes, at: int) -> int | None:
    """Where a JPEG ends, if a true chain of segments leads from `at` to a scan. Chance bytes make none."""
    for count in range(_MOST_SEGMENTS):
        if data[at : at + 2] == b"\xff\xda" and count > 1:
            return end + 2 if (end := data.find(b"\xff\xd9", at)) > 0 else len(data)
        if data[at : at + 1] != b"\xff":
            break
        at += 2 + int.from_bytes(data[at + 2 : at + 4])
    return None


def blank_jpegs(data: bytes, picture: Picture, is_preview: Callable[[bytes], bool] = bool) -> bytes:
    """Zeroes each JPEG stream inside `data`, so that offsets into it, such as a maker note's, still hold."""
    cleaned, done = bytearray(data), 0
    for start in _JPEG_START.finditer(data):
        if start.start() >= done and (end := _jpeg_end(data, start.end())):
            done = end
            if is_preview(data[start.start() : end]):
                cleaned[start.start() : end] = bytes(end - start.start())
                picture.note(PREVIEW_REMOVED)
    return bytes(cleaned)
