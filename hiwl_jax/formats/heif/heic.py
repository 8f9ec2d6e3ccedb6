"""HEIC of 8 to 12 bits. It needs the `heic` extra, because pillow-heif's wheels are under the GPL."""

import functools
import io
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from hiwl_jax.formats.errors import Refusal
from hiwl_jax.formats.heif import contents, scene
from hiwl_jax.formats.heif.boxes import Container
from hiwl_jax.formats.heif.rewriting import Item, rewritten
from hiwl_jax.formats.metadata import exif, xmp
from hiwl_jax.formats.metadata.colour import CodePoints
from hiwl_jax.formats.motion import take_boxed_motion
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
from hiwl_jax.formats.saving import as_large_as, matching_quality

_QUALITIES = 58, 70, 85, 100
_NCLX_FIELDS = "color_primaries", "transfer_characteristics", "matrix_coefficients", "full_range_flag"
_USUAL_MATRIX = 6
_LARGEST_UNTILED, _TILE_SIDE = 35_651_584, 2048  # HEVC's highest level allows no more pixels in one image.
_TILES_TRIED = 6  # For choosing the quality.


class _Coding(NamedTuple):
    """How an image was coded."""

    options: dict[str, Any]
    nclx: tuple[int, ...] | None
    premultiplied: bool


class _Native(NamedTuple):
    size: int
    codings: list[_Coding]  # One for each frame.
    items: list[dict[str, Any]]
    properties: list[bytes]
    scene: scene.Scene | None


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
    return sum(image.size[0] * image.size[1] * (8 if ";" in image.mode else 4) for image in _open(data))


def _frame(image: Any) -> Frame:
    """An image's pixels, which the decoder turns upright."""
    frame = from_array(np.array(image)[:, : image.size[0]])
    if image.premultiplied_alpha:
        scale_by_alpha(frame.pixels[..., :-1], frame.pixels[..., -1:], -1)
    return frame


def _images(file: Container, items: list[int]) -> Iterator[tuple[bytes, Any]]:
    """Each of these images, not yet decoded, with a file whose picture it is."""
    area = 0
    for item in items:
        opened = _open(data := file.with_primary(item))
        width, height, _ = check_limits(Header(*opened.size))
        if (area := area + width * height) > 2 * MOST_PIXELS:
            raise Refusal("Its images together claim over 400 MP, which is the limit. Export them singly.")
        yield data, opened[opened.primary_index]


def views(data: bytes, scale: float) -> Iterator[Frame]:
    file = Container(data)
    for _, image in _images(file, scene.views(file)):
        yield _frame(image)


def _coding(data: bytes, image: Any) -> _Coding:
    info, nclx = image.info, contents.nclx(Container(data))
    if nclx is None and "nclx_profile" in info:  # It is stated only in the coded pixels.
        nclx = tuple(info["nclx_profile"][field] for field in _NCLX_FIELDS)
    options = {name: info[name] for name in ("chroma", "icc_profile_type", "bit_depth") if name in info}
    return _Coding(options, nclx, image.premultiplied_alpha)


def decode(data: bytes) -> Picture:
    picture, codings = Picture([], lossless=False), []
    file = take_boxed_motion(data, picture)
    kept = scene.take_scene(file, picture)
    for own_file, image in _images(file, kept.views if kept else [file.primary]):
        picture.frames.append(_frame(image))
        codings.append(_coding(own_file, image))
    info = _open(file.data).info
    items = [
        item
        for item in info["metadata"]
        if item["type"] != "uri " and item["type"] != "Exif" and not VIDEO_START.search(item["data"])
    ]
    copied = [item["data"] for item in items]
    properties = contents.take_contents(file, picture, info.get("icc_profile"), copied, kept.items if kept else ())
    for name, kind in (("exif", exif), ("xmp", xmp)):  # The pixels are upright now.
        if name in picture.metadata:
            picture.metadata[name] = kind.with_orientation(picture.metadata[name], 1)
    if codings[0].nclx and not contents.nclx(file):
        picture.metadata["code_points"] = CodePoints(*codings[0].nclx[:2])
    picture.native = _Native(len(file.data), codings, items, properties, kept)
    return picture


def _as_coded(frame: Frame, coding: _Coding) -> Frame:
    if not coding.premultiplied:
        return frame.unpadded()
    pixels = frame.pixels.copy()
    scale_by_alpha(pixels[..., :-1], pixels[..., -1:], 1)
    return Frame(pixels, frame.mode.replace("A", "a"))


def _options(picture: Picture, coding: _Coding) -> dict[str, Any]:
    nclx = coding.nclx or (*contents.code_points_to_write(picture), _USUAL_MATRIX, 1)
    return coding.options | dict(zip(_NCLX_FIELDS, nclx, strict=True))


def _saved(frame: Frame, options: dict[str, Any], quality: int) -> bytes:
    file, settings = io.BytesIO(), options | {"quality": quality, "enc_params": {"preset": "faster"}}
    samples = np.ascontiguousarray(frame.pixels).data.cast("B")
    _library().encode(frame.mode + ";16" * frame.deep, frame.pixels.shape[1::-1], samples, file, **settings)
    return file.getvalue()


def _recoded(file: Container, view: int, frame: Frame, options: dict[str, Any]) -> dict[int, Item]:
    """A view's tiles with these pixels, at the quality that gives about their old size. Its alpha is another item."""
    colours = frame.pixels[..., : 1 if frame.mode.startswith("L") else 3]
    tiles = dict(scene.tiles(file, view, colours))
    tried = sorted(tiles, key=lambda tile: len(file.content(tile)))[:: -math.ceil(len(tiles) / _TILES_TRIED)]

    @functools.cache
    def coded(tile: int, quality: int) -> Item:
        saved = _saved(from_array(tiles[tile]), options | {"tile_size": 0}, quality)
        return scene.with_new_pixels(file, tile, Container(saved))

    size = sum(len(file.content(tile)) for tile in tried)
    quality = matching_quality(size, _QUALITIES, lambda each: sum(len(coded(tile, each).content) for tile in tried))
    return {tile: coded(tile, quality) for tile in tiles}


def encode(picture: Picture) -> bytes:
    size, codings, items, properties, kept = picture.native or _Native(0, [_Coding({}, None, False)], [], [], None)
    frames = [_as_coded(frame, coding) for frame, coding in zip(picture.frames, codings, strict=True)]
    if kept:
        new = dict(kept.items)
        for view, frame, coding in zip(kept.views, frames, codings, strict=True):
            new |= _recoded(kept.file, view, frame, _options(picture, coding))
        return rewritten(kept.file, new)
    metadata, options = picture.metadata, _options(picture, codings[0]) | {"metadata": items}
    options |= {name: metadata[name] for name in ("icc_profile", "xmp") if name in metadata}
    options |= {"exif": exif.PREFIX + metadata["exif"]} if "exif" in metadata else {}
    options |= {"tile_size": _TILE_SIDE} if math.prod(frames[0].pixels.shape[:2]) > _LARGEST_UNTILED else {}
    saved = as_large_as(size, _QUALITIES if size else _QUALITIES[1:], functools.partial(_saved, frames[0], options))
    return Container(saved).with_properties(properties)
