"""Picture files behind one interface: `inspect`, `decode`, `encode` and `views`. A file's content tells its format.

Pillow does the coding, OpenCV helps where Pillow would lose depth or alpha, and each format's module keeps the rest.
"""

import contextlib
import dataclasses
import re
import struct
import zlib
from collections.abc import Iterator
from types import ModuleType
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageOps

from hiwl_jax.formats import avif, bmp, gif, heic, jpeg, png, tiff, webp
from hiwl_jax.formats.picture import Frame, Header, Picture, check_limits, from_pillow

SNIFFED_BYTES = 64
_FRAMES_VIEWED = 3


class Format(NamedTuple):
    module: ModuleType
    magic: bytes
    extensions: str
    holds: str  # What a picture from another format keeps in it.


_TAGS = "icc_profile exif xmp"
FORMATS = {
    "JPEG": Format(jpeg, rb"\xff\xd8\xff", ".jpg .jpeg .jpe .jfif .mpo", f"CMYK {_TAGS} iptc dpi"),
    "PNG": Format(png, rb"\x89PNG\r\n\x1a\n", ".png .apng", f"transparency depth frames {_TAGS} dpi"),
    "TIFF": Format(tiff, rb"II[*+]\0|MM\0[*+]", ".tif .tiff", f"transparency depth CMYK {_TAGS} iptc dpi"),
    "WEBP": Format(webp, rb"RIFF....WEBP", ".webp", f"transparency frames {_TAGS}"),
    "AVIF": Format(avif, rb"....ftyp(....){0,12}avi[fs]", ".avif", f"transparency frames {_TAGS}"),
    "HEIC": Format(heic, rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)", ".heic .heif .hif", f"transparency {_TAGS}"),
    "GIF": Format(gif, rb"GIF8[79]a", ".gif", ""),
    "BMP": Format(bmp, rb"BM.{12}[\x0c(48@l|]\0\0\0", ".bmp", "transparency dpi"),
}
EXTENSIONS = {extension: name for name, format in FORMATS.items() for extension in format.extensions.split()}
_WORDS = {"depth": "16-bit samples", "icc_profile": "colour profile", "exif": "EXIF", "xmp": "XMP"}


def sniff(data: bytes) -> str | None:
    return next((name for name, format in FORMATS.items() if re.match(format.magic, data, re.DOTALL)), None)


@contextlib.contextmanager
def _reporting(job: str) -> Iterator[None]:
    """Codecs report damage in many ways, and callers get one."""
    try:
        yield
    except (
        *(OSError, SyntaxError, EOFError, RuntimeError, LookupError, TypeError, ArithmeticError),
        *(struct.error, zlib.error, cv2.error, Image.DecompressionBombError),
    ) as error:
        raise ValueError(f"Cannot {job} ({' '.join(str(error).split()) or type(error).__name__}).") from error


def inspect(data: bytes) -> tuple[str, Header]:
    """The format and size, from the header alone. Raises ValueError past the limits."""
    if (name := sniff(data)) is None:
        raise ValueError(f"Not a picture; expected one of {', '.join(FORMATS)}." if data else "The file is empty.")
    with _reporting(f"read this truncated or damaged {name}"):
        return name, check_limits(FORMATS[name].module.header(data))


def _converted(picture: Picture, name: str, target: str) -> Picture:
    if target not in FORMATS or not FORMATS[target].holds:
        raise ValueError(f"Cannot write it as {target}. Keep it as {name}, or choose PNG, JPEG, TIFF or WEBP.")
    if name == "JPEG":
        picture.frames = [picture.frames[0]._replace(quantiser=None)]
        picture.extras += ["further images"] * (len(picture.native.streams) > 1)
    first, holds = picture.frames[0], FORMATS[target].holds.split()
    alphas = (frame.pixels[..., -1] for frame in picture.frames if frame.has_alpha)
    has = {
        "transparency": any(alpha.min() < np.iinfo(alpha.dtype).max for alpha in alphas),
        "depth": first.deep,
        "CMYK": first.mode == "CMYK",
        "frames": len(picture.frames) > 1,
    }
    if "dpi" not in holds and picture.metadata.pop("dpi", None):
        picture.note(f"{target} does not record its DPI")
    if "iptc" not in holds and picture.metadata.pop("iptc", None):
        picture.extras.append("IPTC records")
    if lost := [_WORDS.get(part, part) for part in [*filter(has.get, has), *picture.metadata] if part not in holds]:
        raise ValueError(f"{target} would lose its {' and '.join(lost)}. Keep it as {name}.")
    if "transparency" not in holds and first.has_alpha:
        picture.frames = [Frame(first.pixels[..., :-1], first.mode[:-1])]
    return dataclasses.replace(picture, native=None)


def decode(data: bytes, target: str) -> Picture:
    """The whole picture, ready to be written as `target`. Raises ValueError if that would lose any of it."""
    name, _ = inspect(data)
    with _reporting(f"read this truncated or damaged {name}"):
        picture = FORMATS[name].module.decode(data)
    return picture if target == name else _converted(picture, name, target)


def encode(picture: Picture, name: str) -> bytes:
    with _reporting(f"write it as {name}"):
        return FORMATS[name].module.encode(picture)


def views(data: bytes, scale: float = 1) -> Iterator[Frame]:
    """Every page of a document, or three frames spread through an animation. They may be shrunk down to `scale`."""
    name, header = inspect(data)
    module = FORMATS[name].module
    with _reporting(f"read this truncated or damaged {name}"):
        if hasattr(module, "views"):
            yield from module.views(data, scale)
            return
        image = module.open_pillow(data)
        count = header.frames if name == "TIFF" else _FRAMES_VIEWED
        for index in np.unique(np.linspace(0, header.frames - 1, count).astype(int)).tolist():
            image.seek(index)
            if image.mode.startswith("I;16"):
                yield Frame(np.atleast_3d(np.asarray(image).astype(np.uint16)), "L")
            else:
                yield from_pillow(image.convert("L") if image.mode in ("1", "I", "F") else image)


def upright(data: bytes) -> np.ndarray:
    """The first frame as uint8 RGB, the way up that a viewer shows it."""
    name, _ = inspect(data)
    picture = decode(data, name)
    image = Image.fromarray(picture.frames[0].to_rgb())
    image.info["exif"] = picture.metadata.get("exif", b"")
    with _reporting("read its EXIF"):
        return np.asarray(ImageOps.exif_transpose(image))
