"""PNG and animated PNG. A marked copy has new chunks of pixels, and the original's other chunks."""

import io
import math
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image, PngImagePlugin

from hiwl_jax.formats.errors import quiet_codecs
from hiwl_jax.formats.picture import (
    PALETTE_EXPANDED,
    Frame,
    Header,
    Picture,
    all_frames,
    from_array,
    refuse_depth,
    spread,
    view_with_pillow,
)
from hiwl_jax.formats.png import chunks
from hiwl_jax.formats.png.chunks import PIXEL_CHUNKS, SIGNATURE
from hiwl_jax.formats.saving import save_with_pillow

_GREY, _PALETTE = 0, 3
_CHANNELS = {_GREY: 1, 2: 3, _PALETTE: 1, 4: 2, 6: 4}  # By colour type.
_DEPTH_AND_COLOUR_TYPE, _HEADER_END = slice(24, 26), 33
_FLAT_SHARE, _ROW_STEP = 0.3, 37  # Of the pixels in some rows, those that equal the one above.


class _Native(NamedTuple):
    chunks: bytes
    has_poster: bool  # An animation's still picture, for viewers that do not animate.


def _pixels_only(data: bytes) -> bytes:
    """The file without its metadata, so that none that is huge or malformed can stop a decoder."""
    return b"".join([SIGNATURE, *(chunk.whole for chunk in chunks.split(data) if chunk.kind in PIXEL_CHUNKS)])


def _open_animation(data: bytes) -> Image.Image:
    return PngImagePlugin.PngImageFile(io.BytesIO(_pixels_only(data)))


def header(data: bytes) -> Header:
    frames, first_is_shown = 0, False
    for chunk in chunks.split(data):
        if chunk.kind == b"IDAT":
            break
        frames = int.from_bytes(chunk.body[:4]) if chunk.kind == b"acTL" else frames
        first_is_shown |= chunk.kind == b"fcTL"
    width, height = struct.unpack_from(">II", data, 16)
    return Header(width, height, max(1, frames + (not first_is_shown)))


def decoded_bytes(data: bytes) -> int:
    depth, colour_type = struct.unpack("BB", data[_DEPTH_AND_COLOUR_TYPE])
    return math.prod(header(data)) * (2 if colour_type in (_GREY, 4) else 4) * (2 if depth == 16 else 1)


def _still(data: bytes) -> Frame:
    import imagecodecs

    try:
        with quiet_codecs():
            return from_array(imagecodecs.png_decode(_pixels_only(data)))
    except (imagecodecs.PngError, UnicodeDecodeError) as error:  # Some of its messages arrive garbled.
        raise OSError("its pixels are cut short, or fail their checksum") from error


def views(data: bytes, scale: float) -> Iterator[Frame]:
    if (count := header(data).frames) > 1:
        yield from view_with_pillow(_open_animation(data), spread(count))
    else:
        yield _still(data)


def _check_frames(found: list[chunks.Chunk], header: Header, bits_per_pixel: int) -> None:
    """Raises unless each frame has data for all its rows. Pillow would leave the missing ones black."""
    frames: list[tuple[tuple[int, ...], list[memoryview]]] = [(header[:2], [])]
    for chunk in found:
        if chunk.kind == b"fcTL":
            frames.append((struct.unpack_from(">II", chunk.body, 4), []))
        elif chunk.kind in (b"IDAT", b"fdAT"):
            frames[-1][1].append(chunk.body[4 * (chunk.kind == b"fdAT") :])
    for (width, height), parts in frames:
        size = height * (1 + math.ceil(width * bits_per_pixel / 8))
        if parts and len(zlib.decompressobj().decompress(b"".join(parts), size)) < size:
            raise EOFError("a frame is cut short")


def decode(data: bytes) -> Picture:
    depth, colour_type = data[_DEPTH_AND_COLOUR_TYPE]
    found, size, picture, has_poster = list(chunks.split(data)), header(data), Picture([]), False
    if depth == 1 or (depth < 8 and colour_type == _GREY):
        raise refuse_depth(depth)
    if size.frames == 1:
        picture.frames = [_still(data)]
    elif depth == 16:
        raise refuse_depth("16-bit and animated", "an 8-bit or a still copy")
    else:
        picture.frames = all_frames(image := _open_animation(data), size.frames)
        _check_frames(found, size, depth * _CHANNELS[colour_type])
        picture.plays, has_poster = image.info.get("loop", 1), bool(image.info.get("default_image"))
        picture.native_extras += ["a still picture beside its animation"] * has_poster
    if colour_type == _PALETTE:
        picture.note(PALETTE_EXPANDED)
    picture.native = _Native(chunks.clean(found, picture), has_poster)
    picture.leave_out("data after the picture", data[len(SIGNATURE) + sum(len(chunk.whole) for chunk in found) :])
    return picture


def _coded_still(frame: Frame) -> bytes:
    """Searching for repeats takes several times as long as coding runs, and pays only where the picture is flat."""
    import imagecodecs

    png, pixels = imagecodecs.PNG, np.ascontiguousarray(frame.pixels[..., 0] if frame.mode == "L" else frame.pixels)
    repeats = (frame.pixels[1::_ROW_STEP] == frame.pixels[:-1:_ROW_STEP]).all(-1)
    if repeats.sum() > _FLAT_SHARE * repeats.size:
        return bytes(imagecodecs.png_encode(pixels, 6, filter=png.FILTER.PAETH))
    return bytes(imagecodecs.png_encode(pixels, 1, strategy=png.STRATEGY.RLE, filter=png.FILTER.SUB))


def encode(picture: Picture) -> bytes:
    metadata, has_poster = picture.native or _Native(chunks.new_chunks(picture.metadata), False)
    frames = [frame.unpadded() for frame in picture.frames]
    if len(frames) == 1:
        coded = _coded_still(frames[0])
    else:
        durations = [frame.duration for frame in frames[has_poster:]]
        coded = save_with_pillow(frames, "PNG", loop=picture.plays, default_image=has_poster, duration=durations)
    return b"".join([coded[:_HEADER_END], metadata, memoryview(coded)[_HEADER_END:]])
