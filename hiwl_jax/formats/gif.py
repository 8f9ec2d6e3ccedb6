"""GIF. Each frame gets a palette of its own, and is dithered so that the mark outlasts the rounding."""

import io
import math
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from PIL import GifImagePlugin, Image, ImageSequence

from hiwl_jax.formats.metadata import xmp
from hiwl_jax.formats.picture import (
    MOST_FRAMES,
    SIGNATURE_REMOVED,
    Frame,
    Header,
    Picture,
    from_pillow,
    printable,
    spread,
    view_with_pillow,
)

_TRANSPARENT = 255
_KEEP, _CLEAR = 1, 2  # What becomes of a frame once it has been shown.
_PLAIN_TEXT, _CONTROL, _COMMENT, _APPLICATION = b"!\x01", b"!\xf9", b"!\xfe", b"!\xff"
_APPLICATION_NAME, _PIXEL_SHAPE = slice(3, 14), 12
_XMP_PADDING = 258  # Bytes after a packet, which lead a decoder to the end of the block wherever it enters them.


class _Layout(NamedTuple):
    """The canvas that a file's frames reach, where its blocks other than frames lie, and where it ends."""

    header: Header
    blocks: list[slice]
    end: int


class _Native(NamedTuple):
    blocks: list[bytes]
    pixel_shape: int


def _palette_size(flags: int) -> int:
    return 3 << (flags & 7) + 1 if flags & 0x80 else 0


def _scan(data: bytes) -> _Layout:
    """Walks through the file without decoding it. It stops past the limit on frames."""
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
        blocks += [slice(start, at)] * (data[start] == ord("!"))
    return _Layout(Header(width, height, max(frames, 1)), blocks, at + 1)


def header(data: bytes) -> Header:
    return _scan(data).header


def decoded_bytes(data: bytes) -> int:
    return 4 * math.prod(header(data))


def _open(data: bytes) -> Image.Image:
    layout, edited = _scan(data), bytearray(data)
    if layout.header.frames == 1:  # Pillow would prepare to clear it, and apply its global limit on pixels there.
        for block in layout.blocks:
            if data.startswith(_CONTROL, block.start):
                edited[block.start + 3] &= 0b11
    return GifImagePlugin.GifImageFile(io.BytesIO(edited))


def views(data: bytes, scale: float) -> Iterator[Frame]:
    return view_with_pillow(_open(data), spread(header(data).frames))


def _content(block: bytes, at: int) -> bytes:
    """The bytes of a block from `at`, which are stored in pieces that each start with their length."""
    pieces = []
    while size := block[at]:
        pieces.append(block[at + 1 : (at := at + 1 + size)])
    return b"".join(pieces)


def _cleaned(block: bytes, picture: Picture) -> bytes:
    """What a marked copy keeps of a block. What it says also goes into the picture's metadata."""
    name, start = block[_APPLICATION_NAME], _APPLICATION_NAME.stop
    if block.startswith(_COMMENT):
        picture.add_text("Comment", _content(block, 2))
    elif block.startswith(_CONTROL):  # Each frame gets a new one.
        return b""
    elif not block.startswith(_APPLICATION):
        picture.leave_out("its text overlay" if block.startswith(_PLAIN_TEXT) else "an unknown block", block)
        return b""
    elif name.startswith(b"C2PA_GIF"):
        picture.note(SIGNATURE_REMOVED)
        return b""
    elif name == b"XMP DataXMP":
        block = xmp.clean(block, picture)
        picture.metadata["xmp"] = block[start:-_XMP_PADDING] if block.endswith(b"\2\1\0\0") else _content(block, start)
    elif name == b"ICCRGBG1012":
        picture.metadata["icc_profile"] = _content(block, start)
    elif name not in (b"NETSCAPE2.0", b"ANIMEXTS1.0"):
        picture.keep_natively(f"its {printable(name)} block", block)
    return block


def decode(data: bytes) -> Picture:
    image, layout = _open(data), _scan(data)
    plays = 1 if "loop" not in image.info else image.info["loop"] and image.info["loop"] + 1
    frames = [from_pillow(frame.convert("RGBA")) for frame in ImageSequence.Iterator(image)]
    if all(frame.pixels[..., 3].all() for frame in frames):
        frames = [frame._replace(mode="RGBX") for frame in frames]
    picture = Picture(frames, plays=plays)
    picture.native = _Native([_cleaned(data[block], picture) for block in layout.blocks], data[_PIXEL_SHAPE])
    picture.native_details += ["the shape of its pixels"] * (data[_PIXEL_SHAPE] not in (0, 49))  # Both mean square.
    picture.leave_out("data after the picture", data[layout.end :])
    return picture


def _indexed(frame: Frame, hidden: np.ndarray) -> Image.Image:
    """The frame dithered to a palette of its own, and transparent where it is `hidden`."""
    colours = Image.fromarray(frame.pixels[..., :3])
    indexed = colours.quantize(palette=colours.quantize(_TRANSPARENT, Image.Quantize.MAXCOVERAGE, kmeans=2))
    palette = (indexed.getpalette() or [])[: 3 * _TRANSPARENT]
    indices = np.array(indexed)
    indices[hidden] = _TRANSPARENT
    result = Image.fromarray(indices)
    result.putpalette(bytes(palette).ljust(768, b"\0"))
    return result


def encode(picture: Picture) -> bytes:
    first, (blocks, pixel_shape) = picture.frames[0], picture.native
    parts = [b"GIF89a", struct.pack("<HHBBB", *first.pixels.shape[1::-1], 0x70, 0, pixel_shape), *blocks]
    for before, frame in zip([None, *picture.frames], picture.frames, strict=False):
        # In an opaque animation, transparency lets the frame before show through where nothing moved.
        hidden = frame.pixels[..., 3] == 0 if frame.has_alpha or not before else (frame.pixels == before.pixels).all(-1)
        options: dict[str, Any] = {"duration": frame.duration, "disposal": _CLEAR if frame.has_alpha else _KEEP}
        options |= {"transparency": _TRANSPARENT} if frame.has_alpha or before else {}
        parts += GifImagePlugin.getdata(_indexed(frame, hidden), include_color_table=True, **options)
    return b"".join([*parts, b";"])
