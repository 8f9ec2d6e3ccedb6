"""HEIC of 8 to 12 bits. It needs the `heic` extra, because pillow-heif's wheels are under the GPL."""

import io
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from hiwl_jax.formats.errors import Refusal
from hiwl_jax.formats.heif import contents
from hiwl_jax.formats.heif.boxes import Container
from hiwl_jax.formats.metadata import exif, xmp
from hiwl_jax.formats.metadata.colour import CodePoints
from hiwl_jax.formats.picture import (
    MOST_PIXELS,
    VIDEO_START,
    Frame,
    Header,
    Picture,
    check_limits,
    from_array,
    scale_by_alpha,
)
from hiwl_jax.formats.saving import as_large_as

_QUALITIES = 58, 70, 85, 100
_NCLX_FIELDS = "color_primaries", "transfer_characteristics", "matrix_coefficients", "full_range_flag"
_USUAL_MATRIX = 6
_LARGEST_UNTILED, _TILE_SIDE = 35_651_584, 2048  # HEVC's highest level allows no more pixels in one image.


class _Native(NamedTuple):
    size: int
    options: dict[str, Any]
    nclx: tuple[int, ...] | None
    premultiplied: bool
    properties: list[bytes]


def _library() -> Any:
    try:
        import pillow_heif
    except ModuleNotFoundError:
        raise Refusal('HEIC needs an extra: pip install "hiwl-jax[heic]". Or export a JPEG.') from None
    return pillow_heif


def _open(data: bytes) -> Any:
    return _library().open_heif(io.BytesIO(data), convert_hdr_to_8bit=False)


def header(data: bytes) -> Header:
    return Header(*_open(data).size)


def decoded_bytes(data: bytes) -> int:
    return max(image.size[0] * image.size[1] * (8 if ";" in image.mode else 4) for image in _open(data))


def _frame(image: Any) -> Frame:
    """An image's pixels, which the decoder turns upright."""
    frame = from_array(np.array(image)[:, : image.size[0]])
    if image.premultiplied_alpha:
        scale_by_alpha(frame.pixels[..., :-1], frame.pixels[..., -1:], -1)
    return frame


def views(data: bytes, scale: float) -> Iterator[Frame]:
    file = _open(data)
    area = 0
    for index in sorted(range(len(file)), key=lambda index: index != file.primary_index):
        check_limits(Header(*file[index].size))
        if (area := area + file[index].size[0] * file[index].size[1]) > 2 * MOST_PIXELS:
            raise Refusal("Its images together claim over 400 MP, which is the limit. Export them singly.")
        yield _frame(_open(data)[index])  # A file holds on to every image that it has decoded.


def decode(data: bytes) -> Picture:
    file, container = _open(data), Container(data)
    picture, info = Picture([_frame(file[file.primary_index])], lossless=False), file.info
    items = [
        item
        for item in info["metadata"]
        if item["type"] != "uri " and item["type"] != "Exif" and not VIDEO_START.search(item["data"])
    ]
    properties = contents.take_contents(container, picture, info.get("icc_profile"), [item["data"] for item in items])
    for name, kind in (("exif", exif), ("xmp", xmp)):  # The pixels are upright now.
        if name in picture.metadata:
            picture.metadata[name] = kind.with_orientation(picture.metadata[name], 1)
    nclx = contents.nclx(container)
    if nclx is None and "nclx_profile" in info:  # It is stated only in the coded pixels.
        nclx = tuple(info["nclx_profile"][field] for field in _NCLX_FIELDS)
        picture.metadata["code_points"] = CodePoints(*nclx[:2])
    options = {name: info[name] for name in ("chroma", "icc_profile_type", "bit_depth") if name in info}
    picture.native = _Native(len(data), options | {"metadata": items}, nclx, file.premultiplied_alpha, properties)
    return picture


def encode(picture: Picture) -> bytes:
    size, options, nclx, premultiplied, properties = picture.native or _Native(0, {}, None, False, [])
    frame, metadata = picture.frames[0].unpadded(), picture.metadata
    (height, width, _), mode, pixels = frame.pixels.shape, frame.mode, np.ascontiguousarray(frame.pixels)
    if premultiplied:
        mode, pixels = mode.replace("A", "a"), pixels.copy()
        scale_by_alpha(pixels[..., :-1], pixels[..., -1:], 1)
    colours = dict(zip(_NCLX_FIELDS, nclx or (*contents.code_points_to_write(picture), _USUAL_MATRIX, 1), strict=True))
    options = options | colours | {name: metadata[name] for name in ("icc_profile", "xmp") if name in metadata}
    options |= {"exif": exif.PREFIX + metadata["exif"]} if "exif" in metadata else {}
    options |= {"tile_size": _TILE_SIDE} if width * height > _LARGEST_UNTILED else {}

    def save(quality: int) -> bytes:
        file, settings = io.BytesIO(), options | {"quality": quality, "enc_params": {"preset": "faster"}}
        _library().encode(mode + ";16" * frame.deep, (width, height), pixels.data.cast("B"), file, **settings)
        return file.getvalue()

    return Container(as_large_as(size, _QUALITIES if size else _QUALITIES[1:], save)).with_properties(properties)
