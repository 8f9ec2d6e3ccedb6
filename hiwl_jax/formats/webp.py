"""WebP, still or animated. A lossless file stays lossless."""

import io
import math
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from PIL import Image, WebPImagePlugin

from hiwl_jax.formats.errors import Refusal
from hiwl_jax.formats.metadata import take_blocks
from hiwl_jax.formats.picture import (
    SIGNATURE_REMOVED,
    Frame,
    Header,
    Picture,
    all_frames,
    from_array,
    printable,
    spread,
    view_with_pillow,
)
from hiwl_jax.formats.saving import as_large_as, save_with_pillow

_BLOCK_CHUNKS = b"ICCP", b"EXIF", b"XMP "
_PIXEL_CHUNKS = b"VP8X", b"VP8 ", b"VP8L", b"ALPH", b"ANIM", b"ANMF"
_LONGEST_SIDE = 16383
_QUALITIES = 82, 90, 96


class _Native(NamedTuple):
    size: int
    background: Any


def _end(data: bytes) -> int:
    return 8 + int.from_bytes(data[4:8], "little")


def _chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Each chunk's kind and body, including the chunks inside frames."""
    at = 12
    while at + 8 <= min(len(data), _end(data)):
        kind, size = struct.unpack_from("<4sI", data, at)
        yield kind, memoryview(data)[at + 8 : at + 8 + size]
        at += 8 + (16 if kind == b"ANMF" else size + size % 2)


def header(data: bytes) -> Header:
    """The size, read from the first chunk. Pillow would allocate the canvas just to tell it."""
    if data[12:16] == b"VP8X":
        width, height = (int.from_bytes(data[at : at + 3], "little") + 1 for at in (24, 27))
        return Header(width, height, max(1, sum(kind == b"ANMF" for kind, _ in _chunks(data))))
    if data[12:16] == b"VP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        return Header((bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1)
    return Header(*(side & 0x3FFF for side in struct.unpack_from("<HH", data, 26)))


def decoded_bytes(data: bytes) -> int:
    return 4 * math.prod(header(data))


def _open_animation(data: bytes) -> Image.Image | None:
    """Pillow's decoder if the file is animated. Stills go to imagecodecs, which has no global limit on pixels."""
    return WebPImagePlugin.WebPImageFile(io.BytesIO(data)) if b"ANMF" in dict(_chunks(data)) else None


def views(data: bytes, scale: float) -> Iterator[Frame]:
    if animation := _open_animation(data):
        yield from view_with_pillow(animation, spread(header(data).frames))
    else:
        import imagecodecs

        yield from_array(imagecodecs.webp_decode(data))


def decode(data: bytes) -> Picture:
    chunks = list(_chunks(data))
    bodies = dict(reversed(chunks))
    picture = Picture([], lossless=b"VP8 " not in bodies, native=_Native(len(data), (0, 0, 0, 0)))
    if animation := _open_animation(data):
        picture.frames, picture.plays = all_frames(animation, header(data).frames), animation.info["loop"]
        picture.native = _Native(len(data), animation.info["background"])
    else:
        picture.frames = list(views(data, 1))
    take_blocks(picture, *(bytes(bodies.get(kind, b"")) for kind in _BLOCK_CHUNKS))
    for kind, body in chunks:
        if kind == b"C2PA":
            picture.note(SIGNATURE_REMOVED)
        elif kind == b"PSAI":
            picture.note("left out Photoshop's settings")
        elif kind not in _PIXEL_CHUNKS and not (kind in _BLOCK_CHUNKS and body is bodies[kind]):
            picture.leave_out(f"its {printable(kind)} chunk", bytes(body))
    picture.leave_out("data after the picture", data[_end(data) :])
    return picture


def encode(picture: Picture) -> bytes:
    if max(picture.frames[0].pixels.shape[:2]) > _LONGEST_SIDE:
        raise Refusal(f"A WebP is at most {_LONGEST_SIDE} pixels wide and high. Choose PNG, JPEG or TIFF.")
    size, background = picture.native or _Native(0, (0, 0, 0, 0))
    frames = [frame._replace(duration=round(frame.duration)) for frame in picture.frames]
    options = picture.metadata | {"loop": picture.plays, "background": background, "exact": True}
    if picture.lossless:
        return save_with_pillow(frames, "WEBP", lossless=True, quality=25, method=2, **options)
    qualities = _QUALITIES if size else _QUALITIES[1:]
    return as_large_as(size, qualities, lambda quality: save_with_pillow(frames, "WEBP", quality=quality, **options))
