"""The pixels of one TIFF page: decoding them however they are stored, and writing them as strips."""

import io
import math
import zlib
from typing import NamedTuple

import cv2
import numpy as np
from PIL import TiffImagePlugin
from PIL.ExifTags import Base as Tag

from hiwl_jax.formats.errors import Refusal, quiet_codecs
from hiwl_jax.formats.metadata import exif
from hiwl_jax.formats.metadata.tags import LONG, SHORT, Tags, TagWriter
from hiwl_jax.formats.picture import Frame, from_pillow, refuse_depth, scale_by_alpha, view_with_pillow

PLAIN, DEFLATE, OLD_JPEG, JPEG = 1, 8, 6, 7  # Kinds of compression.
_WHITE_IS_ZERO, _GREY, _RGB, PALETTE, _CMYK, _YCBCR = 0, 1, 2, 3, 5, 6  # Kinds of colour.
_MODES = {_WHITE_IS_ZERO: "L", _GREY: "L", _RGB: "RGB", PALETTE: "RGB", _CMYK: "CMYK", _YCBCR: "RGB"}
_UNNAMED, _PREMULTIPLIED, _ALPHA = 0, 1, 2  # Kinds of extra channel.
_UNSIGNED, _FLOATING_POINT = 1, 3
_STRIP_BYTES = 1 << 20


class Storage(NamedTuple):
    """How a page's samples differ from its frame's.

    `extra_kinds` describes each channel after the colours. Those that a frame has no place for, which are spot
    colours, masks and the alpha of CMYK, wait in `aside`, upright and untouched.
    """

    compression: int = DEFLATE
    orientation: int = 1
    white_is_zero: bool = False
    extra_kinds: tuple[int, ...] = ()
    aside: np.ndarray | None = None


def decoded_bytes(tags: Tags) -> int:
    channels = tags.number(Tag.SamplesPerPixel, 1) + 2 * (tags.number(Tag.PhotometricInterpretation) == PALETTE)
    sample = math.ceil(max(tags.numbers(Tag.BitsPerSample), default=1) / 8)
    return tags.number(Tag.ImageWidth) * tags.number(Tag.ImageLength) * channels * sample


def refusal(tags: Tags) -> Refusal | None:
    """Why a page's kind of sample cannot be marked, if it cannot."""
    bits, colours = set(tags.numbers(Tag.BitsPerSample) or [1]), tags.number(Tag.PhotometricInterpretation, _GREY)
    if (number_format := tags.number(Tag.SampleFormat, _UNSIGNED)) != _UNSIGNED:
        kind = "floating-point" if number_format == _FLOATING_POINT else "signed"
        return refuse_depth(kind, "an 8-bit or 16-bit copy")
    if bits not in ({8}, {16}) and not (colours == PALETTE and max(bits) <= 8):
        return refuse_depth(max(bits), "an 8-bit or 16-bit copy")
    if colours not in _MODES or (colours == _CMYK and tags.number(Tag.InkSet, 1) != 1):
        return refuse_depth("in Lab or other colours than grey, RGB and CMYK", "an RGB copy")
    uncompressed = tags.number(Tag.Compression, PLAIN) == PLAIN
    if colours == _YCBCR and uncompressed and tags.numbers(Tag.YCbCrSubSampling) != [1, 1]:
        return refuse_depth("uncompressed, subsampled YCbCr", "an RGB copy")
    return None


def pieces(tags: Tags) -> list[tuple[int, int]]:
    """Where each strip or tile of an image starts, and its size. An old-style JPEG may be a further piece."""
    starts = tags.numbers(Tag.TileOffsets) or tags.numbers(Tag.StripOffsets)
    sizes = tags.numbers(Tag.TileByteCounts) or tags.numbers(Tag.StripByteCounts)
    old_jpeg = zip(tags.numbers(Tag.JpegIFOffset), tags.numbers(Tag.JpegIFByteCount), strict=False)
    return [*zip(starts, sizes, strict=False), *old_jpeg]


def _check_whole(data: bytes, tags: Tags) -> None:
    """Raises if a strip or tile is cut short. Decoders would fill it in."""
    if not pieces(tags):
        raise EOFError("it does not say where its pixels are")
    is_jpeg = tags.number(Tag.Compression) == JPEG
    for start, size in pieces(tags):
        if start + size > len(data) or (is_jpeg and size and data.find(b"\xff\xd9", start, start + size) < 0):
            raise EOFError("its pixels are cut short")


def _open_with_pillow(data: bytes, index: int) -> TiffImagePlugin.TiffImageFile:
    image = TiffImagePlugin.TiffImageFile(io.BytesIO(data))
    image.seek(index)
    return image


def _samples(data: bytes, index: int, tags: Tags) -> np.ndarray:
    """All the channels of a page, upright, as (H, W, channels)."""
    colours, compression = tags.number(Tag.PhotometricInterpretation, _GREY), tags.number(Tag.Compression, PLAIN)
    if compression == OLD_JPEG or (colours == _YCBCR and compression not in (PLAIN, JPEG)):  # tifffile cannot.
        image = _open_with_pillow(data, index)
        return from_pillow(image.convert("RGB") if image.mode == "YCbCr" else image).pixels
    import tifffile  # It is slow to import, and most runs meet no TIFF.

    # Closing the stream lets go of the data, which tifffile would hold until the next garbage collection.
    with quiet_codecs(), io.BytesIO(data) as stream, tifffile.TiffFile(stream) as file:
        page = file.pages[index]
        if min(len(page.dataoffsets), len(page.databytecounts)) < math.prod(page.chunked):
            raise EOFError("some of its strips are missing")
        # Small reads and one thread keep it from holding much more than the result.
        planes = page.asarray(squeeze=False, maxworkers=1, buffersize=_STRIP_BYTES)
    samples = planes[0, 0] if len(planes) == 1 else np.moveaxis(planes[:, 0, :, :, 0], 0, -1)
    if colours == _YCBCR and compression == PLAIN:
        samples = cv2.cvtColor(samples[..., [0, 2, 1]], cv2.COLOR_YCrCb2RGB)
    if colours == PALETTE:
        palette = np.reshape(tags.numbers(Tag.ColorMap), (3, -1)).T
        palette = (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)  # Some writers use only 8 bits.
        samples = np.dstack([palette[samples[..., 0].astype(np.uint16)], samples[..., 1:].astype(np.uint8)])
    return np.ascontiguousarray(exif.turn_upright(samples, tags.number(Tag.Orientation, 1)))


def decode(data: bytes, index: int, tags: Tags) -> tuple[Frame, Storage]:
    """The page at `index` in the file's chain of directories, upright."""
    if error := refusal(tags):
        raise error
    _check_whole(data, tags)
    samples, colours = _samples(data, index, tags), tags.number(Tag.PhotometricInterpretation, _GREY)
    count = len(mode := _MODES[colours])
    if (extra := samples.shape[2] - count) < 0:
        raise SyntaxError(f"it has too few channels for {mode}")
    # OpenCV and others write RGBA without saying what the fourth channel is.
    kinds = (*(tags.numbers(Tag.ExtraSamples) or [_ALPHA]), *[_UNNAMED] * extra)[:extra]
    if kinds[:1] == (_PREMULTIPLIED,):
        scale_by_alpha(samples[..., :count], samples[..., count : count + 1], -1)
    if colours == _WHITE_IS_ZERO:
        np.invert(samples[..., 0], out=samples[..., 0])
    if kinds and kinds[0] != _UNNAMED and mode != "CMYK":
        mode += "A"
    storage = Storage(
        compression=PLAIN if tags.number(Tag.Compression, PLAIN) == PLAIN else DEFLATE,
        orientation=tags.number(Tag.Orientation, 1),
        white_is_zero=colours == _WHITE_IS_ZERO,
        extra_kinds=kinds,
        aside=samples[..., len(mode) :].copy() if samples.shape[2] > len(mode) else None,
    )
    return Frame(np.ascontiguousarray(samples[..., : len(mode)]), mode), storage


def hidden_alpha(frame: Frame, storage: Storage) -> np.ndarray | None:
    """A CMYK page's alpha as (H, W, 1), if it has one."""
    if frame.mode == "CMYK" and storage.aside is not None and storage.extra_kinds[0] != _UNNAMED:
        return storage.aside[..., :1]
    return None


def view(data: bytes, index: int, tags: Tags) -> Frame:
    """The page as a viewer shows it, also if it could not be marked."""
    if refusal(tags):
        return next(view_with_pillow(_open_with_pillow(data, index), [index]))
    frame, storage = decode(data, index, tags)
    if (alpha := hidden_alpha(frame, storage)) is not None:  # Less ink is what white paper shows through.
        scale_by_alpha(frame.pixels, alpha, 1)
    return frame


def write(frame: Frame, storage: Storage, tags: Tags, writer: TagWriter) -> None:
    """Writes the frame as strips, and describes them in `tags`."""
    count, kinds = len(frame.mode.removesuffix("A")), storage.extra_kinds or (_ALPHA,) * frame.has_alpha
    parts = [frame.pixels] if storage.aside is None else [frame.pixels, storage.aside]
    parts = [exif.turn_as_stored(part, storage.orientation) for part in parts]
    (height, width, _), channels, dtype = parts[0].shape, count + len(kinds), frame.pixels.dtype
    rows, starts, sizes = max(1, _STRIP_BYTES // (width * channels * dtype.itemsize)), [], []
    for top in range(0, height, rows):
        band = np.dstack([part[top : top + rows] for part in parts])
        if storage.white_is_zero:
            np.invert(band[..., 0], out=band[..., 0])
        if kinds[:1] == (_PREMULTIPLIED,):
            scale_by_alpha(band[..., :count], band[..., count : count + 1], 1)
        if storage.compression == DEFLATE:
            band = np.diff(band, axis=1, prepend=0 * band[:, :1])
        strip = band.astype(f"{tags.order}u{dtype.itemsize}", copy=False).tobytes()
        strip = zlib.compress(strip, 3) if storage.compression == DEFLATE else strip
        starts.append(writer.append(strip))
        sizes.append(len(strip))
    colours = _WHITE_IS_ZERO if storage.white_is_zero else {1: _GREY, 3: _RGB, 4: _CMYK}[count]
    for tag, kind, numbers in (
        (Tag.ImageWidth, LONG, [width]),
        (Tag.ImageLength, LONG, [height]),
        (Tag.BitsPerSample, SHORT, [8 * dtype.itemsize] * channels),
        (Tag.Compression, SHORT, [storage.compression]),
        (Tag.PhotometricInterpretation, SHORT, [colours]),
        (Tag.SamplesPerPixel, SHORT, [channels]),
        (Tag.PlanarConfiguration, SHORT, [1]),
        (Tag.RowsPerStrip, LONG, [rows]),
        (Tag.StripOffsets, LONG, starts),
        (Tag.StripByteCounts, LONG, sizes),
        (Tag.Predictor, SHORT, [2] * (storage.compression == DEFLATE)),  # Each sample less the one to its left.
        (Tag.ExtraSamples, SHORT, kinds),
    ):
        if numbers:
            tags.put(tag, kind, *numbers)
