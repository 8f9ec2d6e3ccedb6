"""The structure of one JPEG image: a chain of marked segments, with coded pixels after each scan's header."""

import re
import struct
from typing import NamedTuple

from hiwl_jax.formats.errors import Refusal

Segment = tuple[int, bytes]  # A marker's second byte, and the segment's body.
APP0, APP1, APP2, APP11, APP13, ADOBE, COMMENT = 0xE0, 0xE1, 0xE2, 0xEB, 0xED, 0xEE, 0xFE
START, END = b"\xff\xd8", b"\xff\xd9"
SCAN, LONGEST_BODY = 0xDA, 65533
_MARKER = re.compile(rb"\xff([^\x00\x01\xd0-\xd7\xff])")  # Restart markers belong to the coded pixels.
_MOST_SEGMENTS = 5000


class Layout(NamedTuple):
    """An image's segments in order. `coded` has the bytes after each scan's header, and `end` is where it all ends."""

    segments: list[Segment]
    coded: list[memoryview]
    end: int


def is_metadata(marker: int) -> bool:
    return APP0 <= marker <= 0xEF or marker == COMMENT


def split(data: bytes, headers_only: bool = False) -> Layout:
    """The first image in `data`. With `headers_only`, just its segments before the first scan."""
    segments: list[Segment] = []
    coded: list[memoryview] = []
    found, end = _MARKER.search(data, len(START)), len(data)
    while found:
        if len(segments) == _MOST_SEGMENTS:
            raise SyntaxError(f"it has over {_MOST_SEGMENTS} segments")
        if headers_only and found[1][0] == SCAN:
            return Layout(segments, [], found.start())
        if coded and found[0] in (START, END):
            end = found.end() if found[0] == END else found.start()
            break
        marker, at = found[1][0], found.end() + int.from_bytes(data[found.end() : found.end() + 2])
        segments.append((marker, data[found.end() + 2 : at]))
        found = _MARKER.search(data, at)
        if marker == SCAN:
            coded.append(memoryview(data)[at : found.start() if found else None])
    if not coded:
        raise Refusal("It is a truncated or damaged JPEG, with no picture data.")
    return Layout(segments, coded, end)


def pack(segments: list[Segment]) -> bytes:
    return b"".join(struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body for marker, body in segments)


def join(segments: list[Segment], coded: list[memoryview]) -> bytes:
    """The inverse of `split`."""
    parts: list[bytes | memoryview] = [START]
    scans = iter(coded)
    for segment in segments:
        parts += [pack([segment]), next(scans) if segment[0] == SCAN else b""]
    return b"".join([*parts, END])


def find(segments: list[Segment], marker: int, prefix: bytes = b"") -> list[bytes]:
    """What follows `prefix` in each segment of this kind."""
    return [body[len(prefix) :] for each, body in segments if each == marker and body.startswith(prefix)]
