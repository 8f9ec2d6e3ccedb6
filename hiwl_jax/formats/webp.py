"""WebP, still or animated. A lossless file stays lossless."""

import io
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from PIL import Image, ImageSequence, WebPImagePlugin

from hiwl_jax.formats.picture import SIGNATURE_REMOVED, Header, Picture, as_large_as, from_pillow, save_with_pillow
from hiwl_jax.formats.previews import take_metadata

_QUALITIES = 82, 90, 96


class _Native(NamedTuple):
    size: int
    background: Any


def _chunks(data: bytes) -> Iterator[tuple[bytes, int]]:
    """Each chunk's kind and where its body starts, including those inside frames."""
    at = 12
    while at + 8 <= len(data):
        kind, size = struct.unpack_from("<4sI", data, at)
        yield kind, at + 8
        at += 8 + (16 if kind == b"ANMF" else size + size % 2)


def header(data: bytes) -> Header:
    """Pillow would allocate the canvas just to tell its size."""
    if data[12:16] == b"VP8X":
        width, height = (int.from_bytes(data[at : at + 3], "little") + 1 for at in (24, 27))
        return Header(width, height, max(1, sum(kind == b"ANMF" for kind, _ in _chunks(data))))
    if data[12:16] == b"VP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        return Header((bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1)
    return Header(*(side & 0x3FFF for side in struct.unpack_from("<HH", data, 26)))


def open_pillow(data: bytes) -> Image.Image:
    return WebPImagePlugin.WebPImageFile(io.BytesIO(data))


def decode(data: bytes) -> Picture:
    image, kinds = open_pillow(data), {kind for kind, _ in _chunks(data)}
    picture = Picture([from_pillow(frame) for frame in ImageSequence.Iterator(image)], plays=image.info["loop"])
    picture.lossless, picture.native = b"VP8 " not in kinds, _Native(len(data), image.info["background"])
    take_metadata(image.info, picture)
    if b"C2PA" in kinds:
        picture.note(SIGNATURE_REMOVED)
    return picture


def encode(picture: Picture) -> bytes:
    size, background = picture.native or _Native(0, (0, 0, 0, 0))
    frames = [frame._replace(duration=round(frame.duration)) for frame in picture.frames]
    options = picture.metadata | {"loop": picture.plays, "background": background, "exact": True}
    if picture.lossless:
        return save_with_pillow(frames, "WEBP", lossless=True, quality=25, method=2, **options)
    qualities = _QUALITIES if size else _QUALITIES[1:]
    return as_large_as(size, qualities, lambda quality: save_with_pillow(frames, "WEBP", quality=quality, **options))
