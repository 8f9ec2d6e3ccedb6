"""BMP. OpenCV writes it, since Pillow would not declare an alpha channel."""

import io
import math
import struct
from collections.abc import Iterator

import cv2
from PIL import BmpImagePlugin, Image

from hiwl_jax.formats.errors import Refusal
from hiwl_jax.formats.picture import PALETTE_EXPANDED, Frame, Header, Picture, from_pillow, view_with_pillow

_RESOLUTION, _COLOUR_SPACE, _CALIBRATION = slice(38, 46), slice(70, 74), slice(74, 122)
_HEADER_SIZE, _SIZE_WITH_COLOUR_SPACE = 14, 108
_PROFILES, _CALIBRATED = (b"DEBM", b"KNIL"), bytes(4)  # "Embedded" and "linked", stored backwards.
_INCHES_PER_METRE = 39.3701


def _open(data: bytes) -> Image.Image:
    return BmpImagePlugin.BmpImageFile(io.BytesIO(data))


def header(data: bytes) -> Header:
    return Header(*_open(data).size)


def decoded_bytes(data: bytes) -> int:
    return 4 * math.prod(header(data))


def views(data: bytes, scale: float) -> Iterator[Frame]:
    return view_with_pillow(_open(data), [0])


def decode(data: bytes) -> Picture:
    colour_space = data[_COLOUR_SPACE] if data[_HEADER_SIZE] >= _SIZE_WITH_COLOUR_SPACE else None
    if colour_space in _PROFILES:
        raise Refusal("Its colour profile cannot be kept in a BMP. Export a PNG or TIFF.")
    image = _open(data)
    metadata = {"dpi": image.info["dpi"]} if all(image.info.get("dpi", (0,))) else {}
    picture = Picture([from_pillow(image)], metadata, notes=[PALETTE_EXPANDED] * (image.mode == "P"))
    if colour_space == _CALIBRATED and any(data[_CALIBRATION]):
        picture.add_extra("a colour calibration")
    size, pixels_start = struct.unpack_from("<I4xI", data, 2)
    if size >= pixels_start + image.width * image.height // 2:  # Some writers put nonsense here.
        picture.leave_out("data after the picture", data[size:])
    return picture


def encode(picture: Picture) -> bytes:
    frame = picture.frames[0]
    blue_first = {"L": [0], "LA": [0, 0, 0, 1], "RGBA": [2, 1, 0, 3]}.get(frame.mode, [2, 1, 0])
    coded = cv2.imencode(".bmp", frame.pixels.take(blue_first, axis=-1))[1]
    per_metre = (round(each * _INCHES_PER_METRE) for each in picture.metadata.get("dpi", (0, 0)))
    coded.data[_RESOLUTION] = struct.pack("<ii", *per_metre)
    return coded.tobytes()
