"""EXIF: a block of TIFF tags that describes a photo. It is edited in place, since maker notes point into it."""

import io
import struct

import numpy as np
from PIL.ExifTags import Base as Tag

from hiwl_jax.formats.metadata.previews import blank_jpegs
from hiwl_jax.formats.metadata.tags import SHORT, DamagedTags, TagReader, Tags, TagWriter
from hiwl_jax.formats.picture import PREVIEW_REMOVED, Picture

PREFIX = b"Exif\0\0"


def clean(block: bytes, picture: Picture) -> bytes:
    """The block without its prefix, and with its thumbnail and any other preview blanked."""
    cleaned = bytearray(block := blank_jpegs(block.removeprefix(PREFIX), picture))
    try:
        reader = TagReader(block)
        link = reader.link_position(reader.first)
        cleaned[link : link + 4] = bytes(len(cleaned[link : link + 4]))
        for thumbnail in reader.chain(most=2)[1:]:
            strips = zip(thumbnail.numbers(Tag.StripOffsets), thumbnail.numbers(Tag.StripByteCounts), strict=False)
            for start, size in strips:
                np.frombuffer(cleaned, np.uint8)[start : start + size] = 0
                picture.note(PREVIEW_REMOVED)
    except struct.error, DamagedTags:  # A broken directory leads no viewer to a thumbnail either.
        pass
    return bytes(cleaned)


def to_tags(block: bytes) -> Tags:
    reader = TagReader(block)
    return reader.read(reader.first)


def from_tags(tags: Tags) -> bytes:
    TagWriter(file := io.BytesIO(), tags.order).add_page(tags)
    return file.getvalue()


def _readable_tags(block: bytes) -> Tags:
    try:
        return to_tags(block)
    except struct.error, DamagedTags:
        return Tags("<")


def orientation(block: bytes) -> int:
    """How a viewer turns and mirrors the stored pixels, from 1 (not at all) to 8."""
    return _readable_tags(block).number(Tag.Orientation, 1)


def with_orientation(block: bytes, wanted: int) -> bytes:
    tags = _readable_tags(block)
    if tags.number(Tag.Orientation, 1) == wanted:
        return block
    old = tags.get(Tag.Orientation)
    tags.put(Tag.Orientation, SHORT, wanted)
    if old is None or old.kind != SHORT:
        return from_tags(tags)
    return block[: old.position] + tags.raw(Tag.Orientation) + block[old.position + 2 :]


def turn_upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Stored pixels as a viewer shows them. The result shares their memory."""
    pixels = pixels[:: -1 if orientation in (3, 4, 6, 7) else 1, :: -1 if orientation in (2, 3, 7, 8) else 1]
    return pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels


def turn_as_stored(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """The inverse of `turn_upright`. Only the two quarter turns are not their own inverses."""
    return turn_upright(pixels, {6: 8, 8: 6}.get(orientation, orientation))
