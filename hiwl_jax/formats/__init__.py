"""Picture files behind one interface: `inspect`, `decode`, `encode` and `views`. A file's content tells its format.

Libraries code the pixels. Each format's module keeps all else that the file holds, and has the same five functions:
`header`, `decoded_bytes`, `views`, `decode` and `encode`. No global setting of a library is changed, and a codec is
imported only when a file needs it, so that arrays can be marked where none is installed.
"""

import contextlib
import re
from collections.abc import Iterator
from types import ModuleType
from typing import NamedTuple

import numpy as np

from hiwl_jax.formats import bmp, gif, jpeg, png, tiff, webp
from hiwl_jax.formats.conversion import convert
from hiwl_jax.formats.errors import Refusal, reporting
from hiwl_jax.formats.heif import avif, heic
from hiwl_jax.formats.metadata import exif
from hiwl_jax.formats.motion import with_motion
from hiwl_jax.formats.picture import Frame, Header, Picture, check_limits

SNIFFED_BYTES = 64


class Format(NamedTuple):
    """A file format: its module, a pattern for its first bytes, and its extensions, the usual one first.

    `codec_bytes` is the memory that its codec needs for each pixel, beyond the pixels themselves.
    """

    module: ModuleType
    magic: bytes
    extensions: str
    codec_bytes: int


FORMATS = {
    "JPEG": Format(jpeg, rb"\xff\xd8\xff", ".jpg .jpeg .jpe .jfif .mpo", 0),
    "PNG": Format(png, rb"\x89PNG\r\n\x1a\n", ".png .apng", 4),
    "TIFF": Format(tiff, rb"II[*+]\0|MM\0[*+]", ".tif .tiff", 4),
    "WEBP": Format(webp, rb"RIFF....WEBP", ".webp", 36),
    "AVIF": Format(avif, rb"....ftyp(....){0,12}avi[fs]", ".avif", 40),
    "HEIC": Format(heic, rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)", ".heic .heif .hif", 30),
    "GIF": Format(gif, rb"GIF8[79]a", ".gif", 12),
    "BMP": Format(bmp, rb"BM.{12}[\x0c(48@l|]\0\0\0", ".bmp", 4),
}
EXTENSIONS = {extension: name for name, format in FORMATS.items() for extension in format.extensions.split()}
COMPRESSED_WITHOUT_LOSS = "PNG", "TIFF", "WEBP"  # If the picture itself is lossless.
_PIXEL_COPIES = 4  # The original, the marked copy, its file, and that file read back.


def sniff(data: bytes) -> str | None:
    """The format of a file that starts with these bytes, or None if it is no picture."""
    return next((name for name, format in FORMATS.items() if re.match(format.magic, data, re.DOTALL)), None)


def _reading(name: str) -> contextlib.AbstractContextManager[None]:
    return reporting(f"read this truncated or damaged {name}")


def inspect(data: bytes) -> tuple[str, Header]:
    """A file's format and size, without decoding it. Raises ValueError if it is no picture, or past the limits."""
    if (name := sniff(data)) is None:
        raise Refusal(f"Not a picture; expected one of {', '.join(FORMATS)}." if data else "The file is empty.")
    with _reading(name):
        return name, check_limits(FORMATS[name].module.header(data))


def memory_needed(data: bytes, target: str | None = None) -> int:
    """About the most bytes in use while this file is marked and written as `target`, the file itself included."""
    name, (width, height, _) = inspect(data)
    with _reading(name):
        decoded = FORMATS[name].module.decoded_bytes(data)
    codec_bytes = max(FORMATS[each].codec_bytes for each in (name, target) if each in FORMATS)
    return len(data) + _PIXEL_COPIES * decoded + codec_bytes * width * height


def decode(data: bytes, target: str) -> Picture:
    """The whole picture, ready to be written as `target`. Raises ValueError if it is damaged, or would not fit."""
    name, _ = inspect(data)
    with _reading(name):
        picture = FORMATS[name].module.decode(data)
        return picture if target == name else convert(picture, name, target)


def encode(picture: Picture, name: str) -> bytes:
    """The file of a picture that was decoded for the format `name`."""
    with reporting(f"write it as {name}"):
        still = FORMATS[name].module.encode(picture)
        return with_motion(still, picture.motion) if picture.motion else still


def views(data: bytes, scale: float = 1) -> Iterator[Frame]:
    """The frames to search for a mark, each decoded when it is asked for.

    They are every page of a TIFF, every image of a HEIC, every view in a JPEG, or three frames spread through an
    animation. Files that could not be marked are viewed too, such as a fax or a JPEG that is cut short. A frame may
    be decoded smaller, though not below `scale` times the size in the header, and its `reduction` then says so.
    """
    name, _ = inspect(data)
    with _reading(name):
        yield from FORMATS[name].module.views(data, scale)


def upright(data: bytes) -> np.ndarray:
    """The first frame as uint8 RGB, the way up that a viewer shows it."""
    picture = decode(data, inspect(data)[0])
    orientation = exif.orientation(picture.metadata.get("exif", b""))
    return np.ascontiguousarray(exif.turn_upright(picture.frames[0].to_rgb(), orientation))
