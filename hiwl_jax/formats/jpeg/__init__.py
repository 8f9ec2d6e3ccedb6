"""JPEG files. One may hold several images: phones add previews, second views, and gain and depth maps.

Each image that shows the picture is marked, and coded as it was. The others are copied.
"""

import functools
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from hiwl_jax.formats.errors import CODEC_ERRORS, Refusal
from hiwl_jax.formats.jpeg import metadata, pixels
from hiwl_jax.formats.jpeg.metadata import INDEX
from hiwl_jax.formats.jpeg.segments import APP1, APP2, END, START, Segment, find, pack, split
from hiwl_jax.formats.metadata.previews import blank_jpegs
from hiwl_jax.formats.metadata.tags import TagReader
from hiwl_jax.formats.motion import take_motion
from hiwl_jax.formats.picture import MOST_PIXELS, VIDEO_START, Frame, Header, Picture, check_limits
from hiwl_jax.formats.saving import save_with_pillow

_GAIN_MAP = re.compile(rb"hdrgm:|HDRGainMap|urn:iso:std:iso:ts:21496")
_INDEX_ENTRIES, _ENTRY_SIZE, _MOST_IMAGES = 0xB002, 16, 64
_VIEW_TYPES = 1, 2  # In the index: a large preview, and a frame of a panorama or stereo pair.
_SAME_VIEW_LEVELS = 12
_GROWTH_WORTH_OPTIMISING = 1.15


class _Image(NamedTuple):
    """One image of a file. It has a `coding` if it is one of the picture's frames, and is otherwise copied."""

    data: memoryview
    metadata: list[Segment]
    coding: pixels.Coding | None = None


class _Native(NamedTuple):
    images: list[_Image]
    trailer: bytes


class _Listed(NamedTuple):
    """A further image, as the file's index lists it."""

    kind: int
    start: int
    end: int


def _coding(data: bytes) -> pixels.Coding:
    return pixels.read_coding(split(data, headers_only=True).segments)


def header(data: bytes) -> Header:
    coding = _coding(data)
    return Header(coding.width, coding.height)


def _index_entries(data: bytes) -> tuple[int, struct.Struct, range]:
    """Where the index's offsets count from, the layout of an entry (type, size, offset), and where each one lies."""
    for index in find(split(data, headers_only=True).segments, APP2, INDEX):
        try:
            reader = TagReader(index)
            tags = reader.read(reader.first)
            base = data.index(INDEX + index) + len(INDEX)
            first, size = base + tags[_INDEX_ENTRIES].position, len(tags.raw(_INDEX_ENTRIES))
            return base, struct.Struct(tags.order + "III"), range(first, first + size - _ENTRY_SIZE + 1, _ENTRY_SIZE)
        except CODEC_ERRORS:  # Images that it fails to list are handled as data after the picture.
            break
    return 0, struct.Struct(""), range(0)


def _further_images(data: bytes) -> list[_Listed]:
    base, layout, entries = _index_entries(data)
    fields = [layout.unpack_from(data, entry) for entry in entries[1:]]
    images = [_Listed(kind >> 16 & 0xFF, base + offset, base + offset + size) for kind, size, offset in fields]
    if not all(data.startswith(START, image.start) for image in images):  # An editor left a stale index.
        return []
    if len(images) >= _MOST_IMAGES:
        raise Refusal(f"It holds over {_MOST_IMAGES} images, which is the limit for a JPEG. Export them singly.")
    starts = [*(image.start for image in images), len(data)]  # Some writers overstate the sizes.
    return [image._replace(end=min(image.end, *(at for at in starts if at > image.start))) for image in images]


def decoded_bytes(data: bytes) -> int:
    total, area = 0, 0
    for image in [data, *(data[start:end] for _, start, end in _further_images(data))]:
        try:
            coding = _coding(image)
        except CODEC_ERRORS:  # It will not be decoded.
            continue
        area += coding.width * coding.height
        # A progressive image is also held whole as coefficients.
        total += coding.width * coding.height * (min(len(coding.sampling), 2) ** 2 + coding.progressive)
    if area > 2 * MOST_PIXELS:
        raise Refusal("Its images together claim over 400 MP, which is the limit. Export them singly.")
    return total


def _thumbnail(data: bytes) -> np.ndarray:
    check_limits(header(data))
    return cv2.resize(pixels.view(data, 64).to_rgb(), (16, 16), interpolation=cv2.INTER_AREA).astype(float)


def _may_show_picture(data: bytes, other: bytes) -> bool:
    """Whether another image in the file may show the picture. Gain maps are labelled, and depth maps are grey."""
    try:
        segments = split(other, headers_only=True).segments
        if any(_GAIN_MAP.search(body) for marker, body in segments if marker in (APP1, APP2)):
            return False
        small = _thumbnail(other)
        return bool(np.ptp(small, axis=-1).max() > 2 or np.abs(small - _thumbnail(data)).mean() < _SAME_VIEW_LEVELS)
    except CODEC_ERRORS:
        return True


def _is_view(data: bytes, image: _Listed) -> bool:
    return image.kind in _VIEW_TYPES or _may_show_picture(data, data[image.start : image.end])


def views(data: bytes, scale: float) -> Iterator[Frame]:
    shortest_side = round(scale * min(header(data)[:2]))
    yield pixels.view(data, shortest_side)
    decoded_bytes(data)  # Raises if the further images are past the limit.
    for image in _further_images(data):
        if _is_view(data, image):
            try:
                size = check_limits(header(other := data[image.start : image.end]))
                yield pixels.view(other, max(shortest_side, round(scale * min(size[:2]))))
            except CODEC_ERRORS:  # A viewer would not show it either.
                continue


def _decode_image(data: bytes, picture: Picture) -> _Image:
    """Adds the first image in `data` to the picture's frames."""
    check_limits(header(data))
    coding = pixels.read_coding((layout := split(data)).segments)
    picture.frames.append(pixels.decode(layout, coding, picture)._replace(quantiser=coding.quantiser))
    if coding.subsampling != coding.quantiser.subsampling:
        picture.note("its rare kind of subsampling became 4:4:4")
    return _Image(memoryview(data)[: layout.end], metadata.clean(layout.segments, picture), coding)


def _without_motion(data: bytes, picture: Picture) -> bytes:
    """The file up to the end of its images. A motion photo's video, and the data around that, go into the picture."""
    if not VIDEO_START.search(data):
        return data
    end = max([split(data).end, *(image.end for image in _further_images(data))])
    if not (video := VIDEO_START.search(data, end)):
        return data
    if data.startswith(START, end):  # Maps that the index does not list come before the size of the video's first box.
        end = video.start() - 4
    take_motion(data, end, picture, functools.partial(_may_show_picture, data))
    return data[:end]


def _cleaned_trailer(data: bytes, trailer: bytes, picture: Picture) -> bytes:
    """What a copy keeps of the bytes after the last image: all but previews."""
    trailer = blank_jpegs(trailer, picture, functools.partial(_may_show_picture, data))
    picture.keep_natively("data after the picture", trailer)
    return trailer


def decode(data: bytes) -> Picture:
    decoded_bytes(data)  # Raises if the further images are past the limit.
    picture = Picture([], lossless=False)
    further = _further_images(data := _without_motion(data, picture))
    images = [_decode_image(data, picture)]
    if further:
        picture.native_extras.append("further images")
    else:
        images[0].metadata[:] = [segment for segment in images[0].metadata if not segment[1].startswith(INDEX)]
    for image in further:
        if _is_view(data, image):  # Its frame and notes are the picture's, but not its metadata.
            view = Picture(picture.frames, notes=picture.notes)
            images.append(_decode_image(data[image.start : image.end], view))
        elif data.find(END, image.start, image.end) < 0:
            raise EOFError("one of its further images is cut short")
        else:
            images.append(_Image(memoryview(data)[image.start : image.end], []))
    end = len(images[0].data)
    for image in sorted(further, key=lambda image: image.start):
        picture.leave_out("data between its images", data[end : image.start])
        end = max(end, image.end)
    picture.native = _Native(images, _cleaned_trailer(data, data[end:], picture))
    return picture


def _encode_image(image: _Image, frames: Iterator[Frame]) -> bytes:
    if image.coding is None:
        return bytes(image.data)
    coded = pixels.encode(frame := next(frames), image.coding, image.metadata, optimise=False)
    if len(coded) > _GROWTH_WORTH_OPTIMISING * len(image.data) and not image.coding.progressive:
        return pixels.encode(frame, image.coding, image.metadata, optimise=True)
    return coded


def _with_new_index(images: list[bytes]) -> bytes:
    """The first image, with the new sizes and places of all of them in its index."""
    first, (base, layout, entries) = bytearray(images[0]), _index_entries(images[0])
    for number, entry in enumerate(entries):
        offset = sum(map(len, images[:number])) - base if number else 0
        layout.pack_into(first, entry, layout.unpack_from(first, entry)[0], len(images[number]), offset)
    return bytes(first)


def encode(picture: Picture) -> bytes:
    if picture.native is None:
        options = {name: picture.metadata[name] for name in ("icc_profile", "dpi") if name in picture.metadata}
        extra = pack(metadata.new_segments(picture.metadata))
        return save_with_pillow(picture.frames, "JPEG", quality=95, extra=extra, **options)
    frames = iter(picture.frames)
    images = [_encode_image(image, frames) for image in picture.native.images]
    if len(images) > 1:
        images[0] = _with_new_index(images)
    return b"".join([*images, picture.native.trailer]) if images[1:] or picture.native.trailer else images[0]
