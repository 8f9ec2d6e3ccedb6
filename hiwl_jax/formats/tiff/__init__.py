"""TIFF files. Each page keeps its tags, byte for byte, and gets new strips of pixels."""

import io
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from PIL.ExifTags import Base as Tag

from hiwl_jax.formats.errors import Refusal
from hiwl_jax.formats.metadata import exif, photoshop, xmp
from hiwl_jax.formats.metadata.previews import blank_jpegs
from hiwl_jax.formats.metadata.tags import (
    BYTE,
    RATIONAL,
    SHORT,
    SUB_IMAGES,
    UNDEFINED,
    Entry,
    TagReader,
    Tags,
    TagWriter,
)
from hiwl_jax.formats.picture import (
    MOST_FRAMES,
    PALETTE_EXPANDED,
    PREVIEW_REMOVED,
    SIGNATURE_REMOVED,
    Frame,
    Header,
    Picture,
    check_limits,
)
from hiwl_jax.formats.tiff import pixels

_IMAGE_DEPTH, _LAYERS, _C2PA_MANIFEST = 32997, 37724, 52545
_BLOCK_TAGS = {"icc_profile": Tag.InterColorProfile, "xmp": Tag.XMLPacket, "iptc": Tag.IPTCNAA}
_RESOLUTION_TAGS = {Tag.XResolution, Tag.YResolution, Tag.ResolutionUnit}
# These describe how the old samples were stored, or their range.
_STORAGE_TAGS = {256, 257, 258, 259, 262, 266, 273, 277, 278, 279, 280, 281, 284, 288, 289, 317, 320, 338, 339, 347}
_STORAGE_TAGS |= {*range(322, 326), SUB_IMAGES, 340, 341, *range(512, 522), *range(529, 533)}
_PAGE_TAGS = {Tag.NewSubfileType, Tag.SubfileType, Tag.PageNumber, Tag.Orientation, Tag.ImageResources}
_INCHES = 2
_UNITS_PER_INCH = {_INCHES: 1, 3: 2.54}
_MOST_DIRECTORIES = 2 * MOST_FRAMES + 2  # Each page may have a preview.
_MOST_CHANNELS, _MOST_DECODED_BYTES = 64, 1 << 31


class _Page(NamedTuple):
    tags: Tags
    storage: pixels.Storage


def _is_preview(tags: Tags) -> bool:
    return bool(tags.number(Tag.NewSubfileType) & 1)


def _is_page(tags: Tags) -> bool:
    """Whether a directory is a page. One may also be a preview, or hold only tags, such as a C2PA manifest."""
    return Tag.ImageWidth in tags and not _is_preview(tags)


def _directories(data: bytes) -> list[Tags]:
    return TagReader(data).chain(_MOST_DIRECTORIES)


def header(data: bytes) -> Header:
    reader, directories = TagReader(data), _directories(data)
    pages = list(filter(_is_page, directories))
    sub_images = (reader.read(at) for tags in pages for at in tags.numbers(SUB_IMAGES))
    first = directories[0]
    if data[8:10] == b"CR" or Tag.DNGVersion in first or _is_preview(first) or not all(map(_is_preview, sub_images)):
        raise Refusal("It is a camera's raw file or a layered TIFF. Export a flat TIFF or a JPEG.")
    sizes = [(tags.number(Tag.ImageWidth), tags.number(Tag.ImageLength)) for tags in pages]
    if not sizes or not all(width * height for width, height in sizes):
        raise SyntaxError("it gives no size")
    if len(directories) == _MOST_DIRECTORIES:
        return Header(*sizes[0], len(directories))
    for tags in pages:  # A decoder makes room for a whole tile, and for every channel and slice.
        tile = tags.number(Tag.TileWidth) * tags.number(Tag.TileLength)
        too_large = tile > max(1 << 24, 4 * tags.number(Tag.ImageWidth) * tags.number(Tag.ImageLength))
        if too_large or tags.number(Tag.SamplesPerPixel) > _MOST_CHANNELS or tags.number(_IMAGE_DEPTH) > 1:
            raise Refusal("It is a volume, or claims huge tiles or over 64 channels. Export an ordinary TIFF.")
    header = check_limits(Header(*max(sizes, key=lambda size: size[0] * size[1]), len(sizes)))
    if sum(map(pixels.decoded_bytes, pages)) > _MOST_DECODED_BYTES:
        raise Refusal("Its channels hold over 2 GB, which is the limit. Use a smaller copy.")
    return header


def decoded_bytes(data: bytes) -> int:
    return sum(pixels.decoded_bytes(tags) for tags in _directories(data) if _is_page(tags))


def views(data: bytes, scale: float) -> Iterator[Frame]:
    return (pixels.view(data, index, tags) for index, tags in enumerate(_directories(data)) if _is_page(tags))


def _with_block(entry: Entry, block: bytes) -> Entry:
    """The entry with other bytes. It keeps its type unless they are no whole number of values."""
    return entry._replace(kind=entry.kind if len(block) == len(entry.value) else UNDEFINED, value=block)


def _blank_previews(tags: Tags, picture: Picture) -> None:
    for tag, entry in tags.items():
        if isinstance(entry.value, Tags):
            _blank_previews(entry.value, picture)
        elif entry.kind in (BYTE, UNDEFINED) and tag != Tag.InterColorProfile:
            tags[tag] = _with_block(entry, blank_jpegs(tags.raw(tag), picture))


def _cleaned(source: Tags, picture: Picture) -> Tags:
    """The tags that a page's marked copy keeps."""
    tags = source.without({*_STORAGE_TAGS, _LAYERS, _C2PA_MANIFEST})
    if _LAYERS in source:
        picture.add_extra("Photoshop layers")
    if source.unreadable:
        picture.note("left out its damaged tags")
    if Tag.XMLPacket in tags:
        tags[Tag.XMLPacket] = _with_block(tags[Tag.XMLPacket], xmp.clean(tags.raw(Tag.XMLPacket), picture))
    if Tag.ImageResources in tags:
        resources, kind = photoshop.clean(tags.raw(Tag.ImageResources), picture), tags[Tag.ImageResources].kind
        tags[Tag.ImageResources] = Entry(BYTE if kind == BYTE else UNDEFINED, resources)
    _blank_previews(tags, picture)
    return tags


def _metadata(tags: Tags) -> dict[str, Any]:
    """What a page's tags say, for another format. That gets upright pixels, so the orientation stays behind."""
    metadata: dict[str, Any] = {name: tags.raw(tag) for name, tag in _BLOCK_TAGS.items() if tags.raw(tag)}
    if "xmp" in metadata:
        metadata["xmp"] = xmp.with_orientation(metadata["xmp"], 1)
    fractions = [tags.numbers(tag) for tag in (Tag.XResolution, Tag.YResolution)]
    unit = _UNITS_PER_INCH.get(tags.number(Tag.ResolutionUnit, _INCHES))
    if unit and all(len(fraction) == 2 and all(fraction) for fraction in fractions):
        dpi = tuple(unit * numerator / denominator for numerator, denominator in fractions)
        metadata["dpi"] = dpi[::-1] if tags.number(Tag.Orientation) in (5, 6, 7, 8) else dpi
    described = tags.without({*_BLOCK_TAGS.values(), *_PAGE_TAGS})
    if described.keys() - _RESOLUTION_TAGS:
        metadata["exif"] = exif.from_tags(described)
    return metadata


def _decode_page(data: bytes, index: int, tags: Tags, picture: Picture) -> _Page:
    frame, storage = pixels.decode(data, index, tags)
    picture.frames.append(frame)
    if tags.number(Tag.PhotometricInterpretation) == pixels.PALETTE:
        picture.note(PALETTE_EXPANDED)
    if tags.number(Tag.Compression) in (pixels.OLD_JPEG, pixels.JPEG):
        picture.note("its JPEG compression became lossless")
    if storage.aside is not None:
        alpha = pixels.hidden_alpha(frame, storage)
        if alpha is not None and alpha.min() < np.iinfo(alpha.dtype).max:
            picture.metadata["CMYK transparency"] = True  # No other format holds it, so converting is refused.
        picture.native_extras += ["spot or mask channels"] * (storage.aside.shape[2] > (alpha is not None))
    return _Page(_cleaned(tags, picture), storage)


def _end(data: bytes) -> int:
    """Where the last byte lies that the file's directories account for."""
    reader = TagReader(data)
    images = reader.chain(_MOST_DIRECTORIES)
    images += [reader.read(at) for tags in images for at in tags.numbers(SUB_IMAGES)]
    return max([reader.end, *(start + size for tags in images for start, size in pixels.pieces(tags))])


def decode(data: bytes) -> Picture:
    picture = Picture([], native=[])
    for index, tags in enumerate(_directories(data)):
        if _C2PA_MANIFEST in tags:
            picture.note(SIGNATURE_REMOVED)
        if _is_preview(tags) or SUB_IMAGES in tags:
            picture.note(PREVIEW_REMOVED)
        if _is_page(tags):
            picture.native.append(_decode_page(data, index, tags, picture))
        elif not _is_preview(tags) and (rest := tags.without({_C2PA_MANIFEST})):
            picture.leave_out("tags that belong to no page", exif.from_tags(rest))
    picture.leave_out("data after the picture", data[_end(data) :])
    picture.metadata |= _metadata(picture.native[0].tags)
    return picture


def _new_tags(metadata: dict[str, Any]) -> Tags:
    """The tags of a converted picture: its EXIF as it is, and its other metadata."""
    tags = (exif.to_tags(metadata["exif"]) if "exif" in metadata else Tags("<")).without(_STORAGE_TAGS)
    tags.pop(Tag.NewSubfileType, None)
    for name, tag in _BLOCK_TAGS.items():
        if name in metadata:
            tags[tag] = Entry(BYTE if name == "xmp" else UNDEFINED, metadata[name])
    if "dpi" in metadata and Tag.XResolution not in tags:
        for tag, dpi in zip((Tag.XResolution, Tag.YResolution), metadata["dpi"], strict=True):
            tags.put(tag, RATIONAL, min(round(100 * dpi), (1 << 32) - 1), 100)
        tags.put(Tag.ResolutionUnit, SHORT, _INCHES)
    return tags


def encode(picture: Picture) -> bytes:
    pages = picture.native or [_Page(_new_tags(picture.metadata), pixels.Storage())]
    writer = TagWriter(file := io.BytesIO(), pages[0].tags.order)
    for frame, (tags, storage) in zip(picture.frames, pages, strict=True):
        writer.place_maker_note(tags)
        pixels.write(frame.unpadded(), storage, tags, writer)
        writer.add_page(tags)
    return file.getvalue()
