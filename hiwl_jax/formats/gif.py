"""GIF. Each frame gets a palette of its own, and is dithered so that the mark outlasts the rounding."""

import io
import struct
from typing import Any

import numpy as np
from PIL import GifImagePlugin, Image, ImageSequence

from hiwl_jax.formats.picture import MOST_FRAMES, SIGNATURE_REMOVED, Frame, Header, Picture, from_pillow
from hiwl_jax.formats.previews import clean_xmp

_TRANSPARENT = 255
_KEEP, _CLEAR = 1, 2


def _palette_size(flags: int) -> int:
    return 3 << (flags & 7) + 1 if flags & 0x80 else 0


def _scan(data: bytes) -> tuple[Header, list[bytes]]:
    """The canvas that the frames reach, and the comment and application blocks. It stops past the frame limit."""
    (width, height, flags), frames, blocks = struct.unpack_from("<HHB", data, 6), 0, []
    at = 13 + _palette_size(flags)
    while frames <= MOST_FRAMES and data[at : at + 1] not in (b";", b""):
        start = at
        if data[at] == ord(","):
            left, top, across, down, flags = struct.unpack_from("<4HB", data, at + 1)
            width, height, frames = max(width, left + across), max(height, top + down), frames + 1
            at += 11 + _palette_size(flags)
        elif data[at] == ord("!"):
            at += 2
        else:
            at += 1
            continue
        while data[at]:
            at += data[at] + 1
        at += 1
        blocks += [data[start:at]] * data.startswith((b"!\xfe", b"!\xff"), start)
    return Header(width, height, max(frames, 1)), blocks


def header(data: bytes) -> Header:
    return _scan(data)[0]


def open_pillow(data: bytes) -> Image.Image:
    return GifImagePlugin.GifImageFile(io.BytesIO(data))


def decode(data: bytes) -> Picture:
    image = open_pillow(data)
    plays = 1 if "loop" not in image.info else image.info["loop"] and image.info["loop"] + 1
    frames = [from_pillow(frame.convert("RGBA")) for frame in ImageSequence.Iterator(image)]
    if all(frame.pixels[..., 3].all() for frame in frames):
        frames = [frame._replace(mode="RGBX") for frame in frames]
    picture = Picture(frames, plays=plays, native=[])
    for block in _scan(data)[1]:
        if block[3:11] == b"C2PA_GIF":
            picture.note(SIGNATURE_REMOVED)
        else:  # Blanking XMP keeps its length, and GIF's own padding absorbs the new sub-block lengths.
            picture.native.append(clean_xmp(block, picture) if block[3:11] == b"XMP Data" else block)
    return picture


def _indexed(frame: Frame, hidden: np.ndarray) -> Image.Image:
    colours = Image.fromarray(frame.pixels[..., :3])
    indexed = colours.quantize(palette=colours.quantize(_TRANSPARENT, Image.Quantize.MAXCOVERAGE, kmeans=2))
    palette = (indexed.getpalette() or [])[: 3 * _TRANSPARENT]
    indices = np.array(indexed)
    indices[hidden] = _TRANSPARENT
    result = Image.fromarray(indices)
    result.putpalette(bytes(palette).ljust(768, b"\0"))
    return result


def encode(picture: Picture) -> bytes:
    first = picture.frames[0]
    parts = [b"GIF89a", struct.pack("<HHBBB", *first.pixels.shape[1::-1], 0x70, 0, 0), *picture.native]
    for before, frame in zip([None, *picture.frames], picture.frames, strict=False):
        # In an opaque animation, transparency lets the frame before show through where nothing moved.
        hidden = frame.pixels[..., 3] == 0 if frame.has_alpha or not before else (frame.pixels == before.pixels).all(-1)
        options: dict[str, Any] = {"duration": frame.duration, "disposal": _CLEAR if frame.has_alpha else _KEEP}
        options |= {"transparency": _TRANSPARENT} if frame.has_alpha or before else {}
        parts += GifImagePlugin.getdata(_indexed(frame, hidden), include_color_table=True, **options)
    return b"".join([*parts, b";"])
