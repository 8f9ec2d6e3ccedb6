"""AVIF of 8 bits, still or animated."""

import io
import struct
from typing import NamedTuple

from PIL import AvifImagePlugin, Image, ImageSequence

from hiwl_jax.formats.picture import (
    PREVIEW_REMOVED,
    SIGNATURE_REMOVED,
    Header,
    Picture,
    as_large_as,
    from_pillow,
    refuse_depth,
    save_with_pillow,
)
from hiwl_jax.formats.previews import take_metadata

_QUALITIES = 72, 82, 92, 100
_SUBSAMPLINGS = {0: "4:4:4", 2: "4:2:2", 3: "4:2:0"}
_USUAL_PRIMARIES, _USUAL_TRANSFERS = (1, 2), (1, 2, 6, 13)
_C2PA_BOX = bytes.fromhex("d8fec3d61b0e483c92975828877ec481")


class _Native(NamedTuple):
    size: int
    subsampling: str


def open_pillow(data: bytes) -> Image.Image:
    return AvifImagePlugin.AvifImageFile(io.BytesIO(data))


def header(data: bytes) -> Header:
    image = open_pillow(data)
    return Header(*image.size, getattr(image, "n_frames", 1))


def note_boxes(data: bytes, picture: Picture) -> None:
    """What AVIF's and HEIC's shared container holds beside the picture."""
    description = data[: data.find(b"mdat")]
    if b"thmb" in description:
        picture.note(PREVIEW_REMOVED)
    if _C2PA_BOX in data:
        picture.note(SIGNATURE_REMOVED)
    if b"tmap" in description:
        picture.extras.append("an HDR gain map")


def decode(data: bytes) -> Picture:
    image, flags = open_pillow(data), data[data.index(b"av1C") + 6]
    if flags & 0x40:
        raise refuse_depth(12 if flags & 0x20 else 10, "an 8-bit AVIF, or a 16-bit PNG or TIFF")
    if (colours := data.find(b"colrnclx")) > 0 and "icc_profile" not in image.info:
        primaries, transfer = struct.unpack_from(">HH", data, colours + 8)
        if primaries not in _USUAL_PRIMARIES or transfer not in _USUAL_TRANSFERS:
            raise ValueError("Its wide or HDR colour space cannot be kept. Export a copy with an ICC profile.")
    picture = Picture([from_pillow(frame) for frame in ImageSequence.Iterator(image)], plays=0, lossless=False)
    picture.native = _Native(len(data), "4:0:0" if flags & 0x10 else _SUBSAMPLINGS[flags >> 2 & 3])
    take_metadata(image.info, picture)
    note_boxes(data, picture)
    return picture


def encode(picture: Picture) -> bytes:
    size, subsampling = picture.native or _Native(0, "4:4:4")
    frames = [frame.unpadded()._replace(duration=round(frame.duration)) for frame in picture.frames]
    options = picture.metadata | {"subsampling": subsampling, "speed": 8}
    qualities = _QUALITIES if size else _QUALITIES[1:]
    return as_large_as(size, qualities, lambda quality: save_with_pillow(frames, "AVIF", quality=quality, **options))
