"""AVIF of 8 bits, still or animated.

imagecodecs decodes stills, because Pillow stops at half its global limit on pixels. Pillow encodes.
"""

import io
import math
import re
import struct
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from PIL import AvifImagePlugin, Image
from PIL.ExifTags import Base as Tag

from hiwl_jax.formats.heif import contents
from hiwl_jax.formats.heif.boxes import Container
from hiwl_jax.formats.metadata import exif, take_blocks
from hiwl_jax.formats.metadata.colour import CodePoints
from hiwl_jax.formats.motion import take_boxed_motion
from hiwl_jax.formats.picture import (
    Frame,
    Header,
    Picture,
    all_frames,
    from_array,
    refuse_depth,
    spread,
    view_with_pillow,
)
from hiwl_jax.formats.saving import as_large_as, save_with_pillow

_QUALITIES = 72, 82, 92, 100
_SUBSAMPLINGS, _GREY_SUBSAMPLING = {0: "4:4:4", 2: "4:2:2", 3: "4:2:0"}, "4:0:0"
_DEEP, _TWELVE_BITS, _GREY = 0x40, 0x20, 0x10  # Flags in the codec's configuration.


class _Native(NamedTuple):
    size: int
    subsampling: str
    code_points: CodePoints
    properties: list[bytes]


def _open(data: bytes) -> Image.Image:
    return AvifImagePlugin.AvifImageFile(io.BytesIO(data))


def _open_animation(data: bytes) -> Image.Image:
    image = _open(data)
    if 2 * image.width * image.height > (Image.MAX_IMAGE_PIXELS or math.inf):  # Its decoder would call that damage.
        raise Image.DecompressionBombError
    return image


def header(data: bytes) -> Header:
    image = _open(data)
    return Header(*image.size, getattr(image, "n_frames", 1))


def decoded_bytes(data: bytes) -> int:
    return 4 * math.prod(header(data))


def _flags(file: Container) -> int:
    """The depth and subsampling. An animation that has no still picture keeps them only in its track."""
    configuration = contents.picture_properties(file, b"av1C")
    return configuration[0][2] if configuration else file.data[file.data.index(b"av1C") + 6]


def _cropped(file: Container, frame: Frame) -> Frame:
    """The part of the frame that the file says to show. It gives the part's size, and its offset from the centre."""
    for box in file.properties(file.primary, b"clap"):
        numbers = struct.unpack(">4IiIiI", file.body(box))
        width, height, across, down = map(Fraction, numbers[::2], numbers[1::2], strict=False)
        left, top = across + (frame.pixels.shape[1] - width) / 2, down + (frame.pixels.shape[0] - height) / 2
        if min(left, top) >= 0 and (part := frame.pixels[int(top) :, int(left) :][: int(height), : int(width)]).size:
            return frame._replace(pixels=np.ascontiguousarray(part))
    return frame


def _still(file: Container) -> Frame:
    import imagecodecs

    pixels = imagecodecs.avif_decode(file.data, 0)
    if pixels.dtype != np.uint8:
        pixels <<= 4 if _flags(file) & _TWELVE_BITS else 6
    return from_array(pixels)


def views(data: bytes, scale: float) -> Iterator[Frame]:
    file, count = Container(data), header(data).frames
    for frame in view_with_pillow(_open_animation(data), spread(count)) if count > 1 else [_still(file)]:
        yield _cropped(file, frame)


def _duration_field(file: Container, start: int, skipped: int) -> slice:
    """Where a movie's or track's header has its duration: after two times and `skipped` more bytes."""
    size = 8 if file.data[start] else 4
    return slice(at := start + 4 + 2 * size + skipped, at + size)


def _plays(file: Container) -> int:
    """How often an animation plays: its track lasts that many times as long as the edit that it repeats."""
    tracks, edits = file.find(b"moov", b"trak", b"tkhd"), file.find(b"moov", b"trak", b"edts", b"elst")
    if not tracks or not edits:
        return 0
    edit, total = file.body(edits[0]), file.data[_duration_field(file, tracks[0].body, 8)]
    if not edit[3] & 1:  # It does not repeat.
        return 1
    once = int.from_bytes(edit[8 : 16 if edit[0] else 12])
    plays = math.ceil(int.from_bytes(total) / once) if once and total.strip(b"\xff") else 0
    return plays if plays < 1 << 16 else 0


def decode(data: bytes) -> Picture:
    picture = Picture([], lossless=False)
    file = take_boxed_motion(data, picture)
    image, count = _open(data := file.data), header(data).frames
    if (flags := _flags(file)) & _DEEP:
        raise refuse_depth(12 if flags & _TWELVE_BITS else 10, "an 8-bit AVIF, or a 16-bit PNG or TIFF")
    frames = all_frames(_open_animation(data), count) if count > 1 else [_still(file)]
    picture.frames, picture.plays = [_cropped(file, frame) for frame in frames], _plays(file)
    if picture.frames[0].pixels.shape != frames[0].pixels.shape:
        picture.note("its crop was applied to the pixels")
    properties = contents.take_contents(file, picture, image.info.get("icc_profile"))
    if not file.primary:  # Only its track has metadata.
        take_blocks(picture, None, image.info.get("exif"), image.info.get("xmp"))
    # The container's own turn and mirroring count, and not EXIF's. Pillow gives them as an EXIF orientation.
    orientation = exif.orientation(image.info.get("exif", b"").removeprefix(exif.PREFIX))
    if block := exif.with_orientation(picture.metadata.get("exif", b""), orientation):
        picture.metadata["exif"] = block
    numbers = contents.nclx(file)
    code_points = CodePoints(*numbers[:2]) if numbers else contents.code_points_to_write(picture)
    subsampling = _GREY_SUBSAMPLING if flags & _GREY else _SUBSAMPLINGS[flags >> 2 & 3]
    picture.native = _Native(len(data), subsampling, code_points, properties)
    return picture


def _stand_in(block: bytes) -> tuple[bytes, bytes]:
    """EXIF to hand to Pillow in place of `block`, and the bytes that Pillow will write for it.

    Pillow moves the orientation into the container, and rewrites the rest with types of its own choosing. So it gets
    the orientation and a filler, which the true block then replaces.
    """
    tags = Image.Exif()
    tags[Tag.ImageDescription] = "-" * len(block)
    written = tags.tobytes().removeprefix(exif.PREFIX)
    tags[Tag.Orientation] = exif.orientation(block)
    return tags.tobytes(), written


def _with_settings(data: bytes, code_points: CodePoints, plays: int) -> bytes:
    """The file with its colour space and number of plays, for which Pillow has no options."""
    file, edited = Container(data), bytearray(data)
    for found in re.finditer(b"colrnclx", data[: file.find(b"mdat")[0].start]):
        struct.pack_into(">HH", edited, found.end(), *code_points)
    for path in ((b"mvhd",), (b"trak", b"tkhd"), (b"trak", b"mdia", b"mdhd")):
        for box in file.find(b"moov", *path):  # These hold the time of writing. The same job must give the same bytes.
            edited[box.body + 4 : box.body + 20] = bytes(16)
    if plays and (edits := file.find(b"moov", b"trak", b"edts", b"elst")):  # Pillow's animations play for ever.
        once = int.from_bytes(file.body(edits[0])[8:16])
        for path, skipped in (((b"mvhd",), 4), ((b"trak", b"tkhd"), 8)):
            for box in file.find(b"moov", *path):
                edited[_duration_field(file, box.body, skipped)] = (plays * once).to_bytes(8)
    return bytes(edited)


def encode(picture: Picture) -> bytes:
    frames = [frame.unpadded()._replace(duration=round(frame.duration)) for frame in picture.frames]
    usual = _GREY_SUBSAMPLING if frames[0].mode in ("L", "LA") else "4:4:4"
    size, subsampling, code_points, properties = picture.native or _Native(
        0, usual, contents.code_points_to_write(picture), []
    )
    options: dict[str, Any] = {
        name: picture.metadata[name] for name in ("icc_profile", "xmp") if name in picture.metadata
    }
    if block := picture.metadata.get("exif"):
        options["exif"], filler = _stand_in(block)
    data = as_large_as(
        size,
        _QUALITIES if size else _QUALITIES[1:],
        lambda quality: save_with_pillow(frames, "AVIF", quality=quality, subsampling=subsampling, speed=8, **options),
    )
    if block:
        at = data.index(filler)
        data = data[:at] + block.ljust(len(filler), b"\0") + data[at + len(filler) :]
    return Container(_with_settings(data, code_points, picture.plays)).with_properties(properties)
