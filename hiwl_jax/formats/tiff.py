"""TIFF. Each page keeps its tags, and gets new strips: plain if they were, and otherwise deflated."""

import io
import itertools
import re
import struct
import zlib
from typing import Any

import numpy as np
from PIL import ExifTags, Image, TiffTags
from PIL import TiffImagePlugin as Tiff

from hiwl_jax.formats import opencv
from hiwl_jax.formats.picture import (
    MOST_FRAMES,
    PALETTE_EXPANDED,
    PREVIEW_REMOVED,
    SIGNATURE_REMOVED,
    Frame,
    Header,
    Picture,
    from_pillow,
    refuse_depth,
)
from hiwl_jax.formats.previews import blank_jpegs, clean_photoshop, clean_xmp

Tags = Tiff.ImageFileDirectory_v2
Tag = ExifTags.Base
_HEADER = b"II*\0\x08\0\0\0"
_LAYERS, _SIGNATURE = 37724, 52545
_PLAIN, _DEFLATE, _JPEG = 1, 8, (6, 7)
_PHOTOMETRIC = {"L": 1, "LA": 1, "RGB": 2, "RGBA": 2, "CMYK": 5}
_NAMED_TAGS = {"icc_profile": Tiff.ICCPROFILE, "xmp": Tiff.XMP, "iptc": Tiff.IPTC_NAA_CHUNK}
# These describe how the old samples were stored.
_STORAGE_TAGS = {256, 257, 258, 259, 262, 266, 273, 277, 278, 279, 280, 281, 284, 288, 289, 317, 320, 338, 339, 347}
_STORAGE_TAGS |= {*range(322, 326), *range(512, 522), *range(529, 533)}
_INCHES = 2
_STRIP_BYTES = 1 << 20
_NUMBER_BYTES = {TiffTags.SHORT: 2, TiffTags.LONG: 4, TiffTags.SIGNED_LONG: 4, TiffTags.LONG8: 8}


def _pages(data: bytes) -> list[Tags]:
    """The directories, read without Pillow's image class, which gives up on samples that it does not know."""
    file, size = io.BytesIO(data), 16 if b"+" in data[2:4] else 8
    pages: dict[int, Tags] = {}
    at = Tags(data[:size]).next
    while at and at not in pages and len(pages) <= MOST_FRAMES:
        pages[at] = tags = Tags(data[:size])
        file.seek(at)
        tags.load(file)
        at = getattr(tags, "next", 0)
    return list(pages.values())


def _is_preview(tags: Tags) -> bool:
    return bool(tags.get(Tag.NewSubfileType, 0) & 1)


def header(data: bytes) -> Header:
    pages = _pages(data)
    if data[8:10] == b"CR" or Tiff.SUBIFD in pages[0] or Tag.DNGVersion in pages[0] or _is_preview(pages[0]):
        raise ValueError("It is a camera's raw file or a layered TIFF. Export a flat TIFF or a JPEG.")
    if 3 in np.ravel(pages[0].get(Tiff.SAMPLEFORMAT, 1)):
        raise refuse_depth("floating-point", "an 8-bit or 16-bit copy")
    sizes = [(tags[Tiff.IMAGEWIDTH], tags[Tiff.IMAGELENGTH]) for tags in pages if not _is_preview(tags)]
    return Header(*max(sizes, key=lambda size: size[0] * size[1]), len(sizes))


def open_pillow(data: bytes) -> Image.Image:
    return Tiff.TiffImageFile(io.BytesIO(data))


def _directories(exif: Image.Exif) -> dict[int, dict[int, Any]]:
    """The EXIF and GPS directories, whole, in place of their offsets."""
    found = {tag: dict(exif.get_ifd(tag)) for tag in (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo) if tag in exif}
    if ExifTags.IFD.Interop in found.get(ExifTags.IFD.Exif, ()):
        found[ExifTags.IFD.Exif][ExifTags.IFD.Interop] = exif.get_ifd(ExifTags.IFD.Interop)
    return found  # type: ignore[return-value]


def _stored_bytes(data: bytes, tags: Tags, wanted: int) -> bytes:
    """A tag's value as it lies in the file. IPTC is often declared as numbers, of which Pillow gives only the first."""
    order, (counter, word) = "<" if data[:2] == b"II" else ">", "QQ" if b"+" in data[2:4] else "HI"
    entry, start = struct.Struct(f"{order}HH{word}{word}"), (tags.offset or 0) + struct.calcsize(order + counter)
    at = next(at for at in itertools.count(start, entry.size) if entry.unpack_from(data, at)[0] == wanted)
    _, kind, count, offset = entry.unpack_from(data, at)
    size, room = count * _NUMBER_BYTES.get(kind, 1), struct.calcsize(order + word)
    offset = offset if size > room else at + entry.size - room
    return data[offset : offset + size]


def _keep_tags(data: bytes, source: Tags, exif: Image.Exif, picture: Picture) -> Tags:
    tags = Tags(_HEADER)
    for tag, value in source.items():
        kind = source.tagtype[tag]
        if tag == _LAYERS:
            picture.extras = ["Photoshop layers"]
        elif tag == _SIGNATURE:
            picture.note(SIGNATURE_REMOVED)
        elif tag not in _STORAGE_TAGS:
            if tag in (*_NAMED_TAGS.values(), Tiff.PHOTOSHOP_CHUNK):
                value, kind = _stored_bytes(data, source, tag), TiffTags.UNDEFINED
            if tag == Tiff.XMP:
                value = clean_xmp(value, picture)
            elif tag == Tiff.PHOTOSHOP_CHUNK:
                value = clean_photoshop(value, picture)
            tags.tagtype[tag] = TiffTags.LONG if kind in (TiffTags.IFD, TiffTags.LONG8) else kind
            # Pillow reads text as Latin-1, and would write what is not ASCII as question marks.
            tags[tag] = value.encode("latin-1") if isinstance(value, str) else value
    for tag, directory in _directories(exif).items():
        tags.tagtype[tag] = TiffTags.LONG
        tags[tag] = {
            name: blank_jpegs(value, picture)
            if isinstance(value, bytes)
            else value.encode("latin-1")
            if isinstance(value, str)
            else value
            for name, value in directory.items()
        }
    tags[Tiff.COMPRESSION] = _PLAIN if source.get(Tiff.COMPRESSION, _PLAIN) == _PLAIN else _DEFLATE
    return tags


def _decode_page(data: bytes, page: int, tags: Tags, image: Image.Image, picture: Picture) -> Frame:
    bits, colours = max(np.ravel(tags.get(Tiff.BITSPERSAMPLE, 1)).tolist()), tags.get(Tiff.PHOTOMETRIC_INTERPRETATION)
    if 0 in tags.get(Tiff.EXTRASAMPLES, ()):
        raise ValueError("It has spot or mask channels, which cannot be kept. Export a copy without them.")
    if colours == 3:
        picture.note(PALETTE_EXPANDED)
    elif bits not in (8, 16):
        raise refuse_depth(bits, "an 8-bit or 16-bit copy")
    if tags.get(Tiff.COMPRESSION) in _JPEG:
        picture.note("its JPEG compression became lossless")
    if bits < 16:
        return from_pillow(image)
    if colours not in (1, 2) or tags.get(Tiff.PLANAR_CONFIGURATION) == 2 or image.mode == "I":
        raise refuse_depth("16-bit, and not interleaved grey or RGB", "an interleaved RGB copy")
    frame = opencv.decode(data, page)
    if 1 in tags.get(Tiff.EXTRASAMPLES, ()):  # Premultiplied. Pillow undoes that for 8 bits.
        colour = frame.pixels[..., :3] * (np.float32(65535) / frame.pixels[..., 3:].clip(1))
        frame.pixels[..., :3] = np.rint(colour).clip(0, 65535)
    return frame


def _whole(value: bytes | tuple[bytes]) -> bytes:
    """Pillow wraps the bytes of some tags in a tuple."""
    return value[0] if isinstance(value, tuple) else value


def decode(data: bytes) -> Picture:
    image, picture = open_pillow(data), Picture([], native=[])
    for page, tags in enumerate(_pages(data)):
        if _is_preview(tags):
            picture.note(PREVIEW_REMOVED)
            continue
        image.seek(page)
        kept, orientation = _keep_tags(data, tags, image.getexif(), picture), image.getexif().get(Tag.Orientation)
        picture.frames.append(frame := _decode_page(data, page, tags, image, picture))
        picture.native.append((kept, tags.get(Tag.Orientation) if frame.deep else orientation))
    first, exif = picture.native[0][0], Image.Exif()
    picture.metadata |= {name: _whole(first[tag]) for name, tag in _NAMED_TAGS.items() if tag in first}
    if "xmp" in picture.metadata:  # Another format would get the upright pixels.
        picture.metadata["xmp"] = re.sub(rb'(tiff:Orientation(?:="|>))[2-8]', rb"\g<1>1", picture.metadata["xmp"])
    picture.metadata |= {"dpi": image.info["dpi"]} if Tiff.X_RESOLUTION in first and "dpi" in image.info else {}
    exif.update(
        {tag: first[tag] for tag in first if first.tagtype[tag] == TiffTags.ASCII or isinstance(first[tag], dict)}
    )
    picture.metadata |= {"exif": exif.tobytes()} if exif else {}
    return picture


def _new_tags(metadata: dict[str, Any]) -> Tags:
    tags, exif = Tags(_HEADER), Image.Exif()
    exif.load(metadata.get("exif", b""))
    for tag, value in (dict(exif) | _directories(exif)).items():
        if tag not in _STORAGE_TAGS:
            tags[tag] = value
    tags.update({tag: metadata[name] for name, tag in _NAMED_TAGS.items() if name in metadata})
    if "dpi" in metadata:
        tags[Tiff.X_RESOLUTION], tags[Tiff.Y_RESOLUTION] = metadata["dpi"]
        tags[Tiff.RESOLUTION_UNIT] = _INCHES
    tags[Tiff.COMPRESSION] = _DEFLATE
    return tags


def _as_stored(frame: Frame, orientation: int | None) -> Frame:
    """Both decoders turn a page upright, and this turns it back."""
    pixels = frame.pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else frame.pixels
    return frame._replace(
        pixels=pixels[:: -1 if orientation in (3, 4, 6, 7) else 1, :: -1 if orientation in (2, 3, 7, 8) else 1]
    )


def _strips(frame: Frame, tags: Tags) -> list[bytes]:
    """Also describes them in `tags`."""
    height, width, channels = (pixels := frame.pixels).shape
    rows = max(1, _STRIP_BYTES // (width * channels * pixels.itemsize))
    parts = np.split(pixels, range(rows, height, rows))
    if tags[Tiff.COMPRESSION] == _DEFLATE:
        tags[Tiff.PREDICTOR] = 2
        strips = [zlib.compress(np.diff(part, axis=1, prepend=0 * part[:, :1]).tobytes(), 3) for part in parts]
    else:
        strips = [part.tobytes() for part in parts]
    tags.update({
        Tiff.IMAGEWIDTH: width,
        Tiff.IMAGELENGTH: height,
        Tiff.BITSPERSAMPLE: (8 * pixels.itemsize,) * channels,
        Tiff.PHOTOMETRIC_INTERPRETATION: _PHOTOMETRIC[frame.mode],
        Tiff.SAMPLESPERPIXEL: channels,
        Tiff.ROWSPERSTRIP: rows,
        Tiff.STRIPOFFSETS: tuple(itertools.accumulate(map(len, strips[:-1]), initial=0)),
        Tiff.STRIPBYTECOUNTS: tuple(map(len, strips)),
    } | ({Tiff.EXTRASAMPLES: 2} if frame.has_alpha else {}))  # fmt: skip
    return strips


def encode(picture: Picture) -> bytes:
    file, link = bytearray(_HEADER), 4
    pages = picture.native or [(_new_tags(picture.metadata), 1)]
    for frame, (tags, orientation) in zip(picture.frames, pages, strict=True):
        strips = _strips(_as_stored(frame.unpadded(), orientation), tags)
        file += bytes(len(file) % 2)
        file[link : link + 4] = len(file).to_bytes(4, "little")
        link = len(file) + 2 + 12 * len(tags)
        for part in (tags.tobytes(len(file)), *strips):
            file += part
    return bytes(file)
