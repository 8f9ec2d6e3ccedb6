"""BMP. OpenCV writes it, since Pillow would not declare an alpha channel."""

import io
import struct

from PIL import BmpImagePlugin, Image

from hiwl_jax.formats import opencv
from hiwl_jax.formats.picture import PALETTE_EXPANDED, Frame, Header, Picture, from_pillow

_RESOLUTION, _COLOUR_SPACE = slice(38, 46), slice(70, 74)
_INCHES_PER_METRE = 39.3701


def open_pillow(data: bytes) -> Image.Image:
    return BmpImagePlugin.BmpImageFile(io.BytesIO(data))


def header(data: bytes) -> Header:
    return Header(*open_pillow(data).size)


def decode(data: bytes) -> Picture:
    if data[14] > 108 and data[_COLOUR_SPACE] == b"DEBM":
        raise ValueError("Its colour profile cannot be kept in a BMP. Export a PNG or TIFF.")
    image = open_pillow(data)
    metadata = {"dpi": image.info["dpi"]} if any(image.info.get("dpi", ())) else {}
    return Picture([from_pillow(image)], metadata, notes=[PALETTE_EXPANDED] * (image.mode == "P"))


def encode(picture: Picture) -> bytes:
    frame = picture.frames[0]
    coded = bytearray(
        opencv.encode(Frame(frame.pixels[..., [0, 0, 0, 1]], "RGBA") if frame.mode == "LA" else frame, ".bmp")
    )
    coded[_RESOLUTION] = struct.pack(
        "<ii", *(round(each * _INCHES_PER_METRE) for each in picture.metadata.get("dpi", (0, 0)))
    )
    return bytes(coded)
