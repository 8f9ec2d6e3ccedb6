"""JPEG. Pillow codes the pixels with the original's tables, and the original's own segments go around them."""

import dataclasses
import functools
import io
import re
import struct
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import JpegImagePlugin

from hiwl_jax.formats.picture import (
    PREVIEW_REMOVED,
    SIGNATURE_REMOVED,
    Frame,
    Header,
    Picture,
    Quantiser,
    check_limits,
    refuse_depth,
    save_with_pillow,
)
from hiwl_jax.formats.previews import (
    EXIF_PREFIX,
    blank_jpegs,
    clean_exif,
    clean_photoshop,
    clean_xmp,
    iptc_resource,
)

Segment = tuple[int, bytes]
_APP0, _APP1, _APP2, _APP11, _APP13, _ADOBE, _COMMENT, _SCAN = 0xE0, 0xE1, 0xE2, 0xEB, 0xED, 0xEE, 0xFE, 0xDA
_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_MARKER, _END = re.compile(rb"\xff([^\x00\xff])"), re.compile(rb"\xff\xd9")
_XMP, _MORE_XMP = b"http://ns.adobe.com/xap/1.0/\0", b"http://ns.adobe.com/xmp/extension/\0"
_MORE_XMP_HEADER = len(_MORE_XMP) + 40
_PHOTOSHOP, _INDEX = b"Photoshop 3.0\0", b"MPF\0"
_GAIN_MAP = re.compile(rb"hdrgm:|HDRGainMap|urn:iso:std:iso:ts:21496")
_SUBSAMPLINGS: dict[tuple[Any, Any], int] = {(1, 1): 0, (2, 1): 1, (2, 2): 2}
_YCCK = 2
_MOST_SEGMENTS, _MOST_IMAGES = 5000, 16
_GROWTH_WORTH_OPTIMISING = 1.15
_SAME_VIEW_LEVELS, _VIEW_TYPES = 12, (1, 2)


class _Stream(NamedTuple):
    """One JPEG image in a file. It has `options` if it is one of the frames, and is otherwise copied."""

    data: bytes
    segments: list[Segment]
    options: dict[str, Any] | None = None
    ycck: bool = False


class _Native(NamedTuple):
    streams: list[_Stream]
    trailer: bytes


def _is_metadata(marker: int) -> bool:
    return _APP0 <= marker <= 0xEF or marker == _COMMENT


def _split(data: bytes) -> tuple[list[Segment], int]:
    """The segments before the first scan, and where that scan starts."""
    segments: list[Segment] = []
    at = 2
    while (found := _MARKER.search(data, at)) and len(segments) < _MOST_SEGMENTS:
        if (marker := found[1][0]) == _SCAN:
            return segments, found.start()
        at = found.end() + int.from_bytes(data[found.end() : found.end() + 2])
        segments.append((marker, data[found.end() + 2 : at]))
    raise ValueError("It is a truncated or damaged JPEG, with no picture data.")


def _join(segments: list[Segment]) -> bytes:
    return b"\xff\xd8" + b"".join(struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body for marker, body in segments)


def header(data: bytes) -> Header:
    marker, body = next((each for each in _split(data)[0] if each[0] in _FRAME_MARKERS), (0, b""))
    precision, height, width = struct.unpack_from(">BHH", body)
    if precision != 8 or marker & 3 == 3:
        raise refuse_depth(precision if precision != 8 else "lossless JPEG", "an ordinary JPEG, or a PNG or TIFF")
    return Header(width, height)


def _open(data: bytes) -> tuple[JpegImagePlugin.JpegImageFile, list[Segment], int]:
    """Pillow sees none of the metadata, so none that is malformed can stop it."""
    segments, scan = _split(data)
    plain = [(marker, body) for marker, body in segments if not _is_metadata(marker) or marker in (_APP0, _ADOBE)]
    end = found.end() if (found := _END.search(data, scan)) else len(data)
    return JpegImagePlugin.JpegImageFile(io.BytesIO(_join(plain) + memoryview(data)[scan:end])), segments, end


def _load(image: JpegImagePlugin.JpegImageFile) -> Frame:
    """Decodes straight into an array: Pillow's own copy to NumPy takes as long as the decoding."""
    mode = "RGBX" if image.mode == "RGB" else image.mode
    frame = Frame(np.empty((image.height, image.width, len(mode)), np.uint8), mode)
    image.im = shared = frame.to_pillow().im
    image.decodermaxblock = 1 << 20
    image.load()
    return frame if image.im is shared else Frame(np.atleast_3d(np.asarray(image)), image.mode)


def views(data: bytes, scale: float) -> list[Frame]:
    image, *_ = _open(data)
    image.draft(None, (max(1, round(scale * image.width)), max(1, round(scale * image.height))))
    return [_load(image)]


def _cleaned(segments: list[Segment], picture: Picture) -> list[Segment]:
    def joined(marker: int, prefix: bytes, skipped: int) -> bytes:
        return b"".join(body[skipped:] for each, body in segments if each == marker and body.startswith(prefix))

    signed, kept = b"c2pa" in joined(_APP11, b"JP", 0), []
    photoshop = clean_photoshop(joined(_APP13, _PHOTOSHOP, len(_PHOTOSHOP)), picture)
    more_xmp = clean_xmp(joined(_APP1, _MORE_XMP, _MORE_XMP_HEADER), picture)
    exif = joined(_APP1, EXIF_PREFIX, len(EXIF_PREFIX))
    exif = exif and clean_exif(exif, picture)
    picture.metadata |= {"exif": EXIF_PREFIX + exif} if exif else {}
    for marker, body in segments:
        if marker == _APP1 and body.startswith(EXIF_PREFIX):
            size = len(body) - len(EXIF_PREFIX)
            body, exif = EXIF_PREFIX + exif[:size], exif[size:]
        elif marker == _APP1 and body.startswith(_XMP):
            picture.metadata["xmp"] = clean_xmp(body[len(_XMP) :], picture)
            body = _XMP + picture.metadata["xmp"]
        elif marker == _APP1 and body.startswith(_MORE_XMP):
            size = len(body) - _MORE_XMP_HEADER
            body, more_xmp = body[:_MORE_XMP_HEADER] + more_xmp[:size], more_xmp[size:]
        elif marker == _APP13 and body.startswith(_PHOTOSHOP):
            size = len(body) - len(_PHOTOSHOP)
            body, photoshop = _PHOTOSHOP + photoshop[:size], photoshop[size:]
        elif marker == _APP0 and body.startswith(b"JFIF\0") and len(body) > 14:
            body = body[:12] + bytes(2)
            picture.note(PREVIEW_REMOVED)
        elif marker == _APP11 and signed:
            picture.note(SIGNATURE_REMOVED)
            continue
        elif body.startswith((b"JFXX\0", b"FPXR\0")):
            picture.note(PREVIEW_REMOVED)
            continue
        elif not _is_metadata(marker) or marker == _ADOBE:
            continue
        elif not body.startswith((b"ICC_PROFILE\0", _INDEX)):
            body = blank_jpegs(body, picture)
        kept.append((marker, body))
    if parts := sorted(body[12:] for marker, body in kept if marker == _APP2 and body.startswith(b"ICC_PROFILE\0")):
        picture.metadata["icc_profile"] = b"".join(part[2:] for part in parts)
    return kept


def _decode_stream(data: bytes, picture: Picture) -> _Stream:
    check_limits(header(data))
    image, segments, end = _open(data)
    (_, across, down, _), *others = image.layer
    sampling = _SUBSAMPLINGS.get((across / others[0][1], down / others[0][2])) if others else 0
    if sampling is None:
        picture.note("its rare kind of subsampling became 4:4:4")
    numbers = [layer[3] for layer in image.layer]
    while len(numbers) > 1 and numbers[-1] == numbers[-2]:  # The last table serves all the remaining channels.
        numbers.pop()
    transform = image.info.get("adobe_transform")
    options = {
        "qtables": [image.quantization[number] for number in numbers],
        "subsampling": sampling or 0,
        "progressive": "progressive" in image.info,
        "keep_rgb": image.mode == "RGB" and transform == 0 and "jfif" not in image.info and not sampling,
    }
    luma, chroma = np.array([image.quantization[number] for number in (numbers * 2)[:2]], np.float32)
    quantiser = Quantiser(luma, chroma, list(_SUBSAMPLINGS)[sampling or 0])
    picture.frames.append(_load(image)._replace(quantiser=quantiser))
    picture.metadata |= {"dpi": image.info["dpi"]} if "dpi" in image.info else {}
    return _Stream(data[:end], _cleaned(segments, picture), options, image.mode == "CMYK" and transform == _YCCK)


def _index_entries(index: bytes) -> tuple[struct.Struct, range]:
    """The layout of a multi-picture index's entries (type, size, offset), and where each lies in it."""
    order, start = "<" if index[4:6] == b"II" else ">", len(_INDEX)
    directory = start + struct.unpack_from(f"{order}I", index, 8)[0]
    for entry in range(struct.unpack_from(f"{order}H", index, directory)[0]):
        tag, _, size, at = struct.unpack_from(f"{order}HHII", index, directory + 2 + 12 * entry)
        if tag == 0xB002:
            return struct.Struct(f"{order}III"), range(start + at, start + at + min(size, 16 * _MOST_IMAGES), 16)
    return struct.Struct(""), range(0)


def _thumbnail(data: bytes) -> np.ndarray:
    width, height, _ = check_limits(header(data))
    (frame,) = views(data, 64 / min(width, height))
    return cv2.resize(frame.to_rgb(), (16, 16), interpolation=cv2.INTER_AREA).astype(float)


def _is_view(data: bytes, other: bytes) -> bool:
    """Whether another image in the file may show the picture. Gain maps are labelled, and depth maps are grey."""
    try:
        if any(_GAIN_MAP.search(body) for marker, body in _split(other)[0] if marker in (_APP1, _APP2)):
            return False
        small = _thumbnail(other)
        return bool(np.ptp(small, axis=-1).max() > 2 or np.abs(small - _thumbnail(data)).mean() < _SAME_VIEW_LEVELS)
    except (ValueError, OSError, SyntaxError, struct.error):
        return True


def decode(data: bytes) -> Picture:
    picture = Picture([], lossless=False)
    streams = [_decode_stream(data, picture)]
    end, others = len(streams[0].data), []
    index = next((body for marker, body in streams[0].segments if marker == _APP2 and body.startswith(_INDEX)), None)
    if index:
        layout, entries = _index_entries(index)
        for kind, size, offset in (layout.unpack_from(index, entry) for entry in entries[1:]):
            start = data.index(index) + len(_INDEX) + offset
            others.append((kind, data[start : start + size], start + size))
    if not all(other.startswith(b"\xff\xd8") for _, other, _ in others):  # An editor left a stale index.
        others = []
    if not others:
        streams[0].segments[:] = [segment for segment in streams[0].segments if segment[1] != index]
    for kind, other, other_end in others:
        end = max(end, other_end)
        # Previews and second views are marked too, and the rest stay as they are.
        if kind >> 16 & 0xFF in _VIEW_TYPES or _is_view(data, other):
            streams.append(_decode_stream(other, dataclasses.replace(picture, metadata={})))
        else:
            streams.append(_Stream(other, []))
    picture.extras += ["a motion photo's video"] * (has_video := b"ftyp" in data[end:])
    picture.native = _Native(
        streams, b"" if has_video else blank_jpegs(data[end:], picture, functools.partial(_is_view, data))
    )
    return picture


def _encode_stream(frame: Frame, stream: _Stream, options: dict[str, Any]) -> bytes:
    if stream.ycck:  # Pillow writes only plain CMYK, and inverts it.
        colours = cv2.cvtColor(frame.pixels[..., :3], cv2.COLOR_RGB2YCrCb)[..., [0, 2, 1]]
        frame = Frame(np.dstack([255 - colours, frame.pixels[..., 3]]), "CMYK")
    coded = save_with_pillow([frame], "JPEG", **options)
    segments, scan = _split(coded)
    coding = [(marker, body[:-1] + b"\2" if marker == _ADOBE and stream.ycck else body) for marker, body in segments]
    return _join(stream.segments + [each for each in coding if each[0] != _APP0]) + memoryview(coded)[scan:]


def encode(picture: Picture) -> bytes:
    if picture.native is None:
        options = picture.metadata.copy()
        if iptc := options.pop("iptc", None):
            options["extra"] = _join([(_APP13, _PHOTOSHOP + iptc_resource(iptc))])[2:]
        return save_with_pillow(picture.frames, "JPEG", quality=95, **options)
    frames, parts = iter(picture.frames), []
    for stream in picture.native.streams:
        parts.append(stream.data)
        if stream.options is not None:
            parts[-1] = _encode_stream(frame := next(frames), stream, stream.options)
            if len(parts[-1]) > _GROWTH_WORTH_OPTIMISING * len(stream.data) and not stream.options["progressive"]:
                parts[-1] = _encode_stream(frame, stream, stream.options | {"optimize": True})
    if len(parts) > 1:
        index = next(body for marker, body in _split(parts[0])[0] if marker == _APP2 and body.startswith(_INDEX))
        first, start, (layout, entries) = bytearray(parts[0]), parts[0].index(index), _index_entries(index)
        for number, entry in enumerate(entries):
            offset = sum(map(len, parts[:number])) - start - len(_INDEX) if number else 0
            layout.pack_into(first, start + entry, layout.unpack_from(index, entry)[0], len(parts[number]), offset)
        parts[0] = bytes(first)
    return b"".join([*parts, picture.native.trailer])
