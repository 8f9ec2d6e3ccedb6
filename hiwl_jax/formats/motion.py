"""Motion photos: a JPEG, HEIC or AVIF that is followed by a short video, which its XMP or a trailer leads to.

A marked video has another size, so every number that finds it is brought up to date: Google's and Samsung's in XMP,
the boxes around it, Samsung's directory of blocks, and Huawei's closing field.
"""

import re
import struct
from collections.abc import Callable

from hiwl_jax.formats.heif.boxes import Container, boxes
from hiwl_jax.formats.metadata import xmp
from hiwl_jax.formats.metadata.previews import blank_jpegs
from hiwl_jax.formats.picture import VIDEO, VIDEO_START, Motion, Picture

_VIDEO_BOXES = b"moov", b"mdat", b"moof", b"mfra", b"sidx", b"meta", b"udta", b"uuid", b"free", b"skip", b"wide"
_WRAPPERS = b"mpvd", b"sefd"  # In a HEIC or AVIF: Google's box for the video, and Samsung's for its blocks.
_MOST_VIDEOS = 4
_SAMSUNG_DIRECTORY = re.compile(rb"SEFH.{4}(.{4})", re.DOTALL)  # A version, and the number of blocks.
_SAMSUNG_BLOCK = struct.Struct("<4sII")  # Its kind, how far before the directory it starts, and its size.
_SAMSUNG_POINTER = re.compile(rb"(?<=MotionPhoto_Datampv2).{8}", re.DOTALL)  # The video's place in the file, and size.
_HUAWEI_SIZE = re.compile(rb"(?<=LIVE_)(\d{1,12}) *\Z")


def _spans(tail: bytes) -> list[slice]:
    """Where each video lies."""
    spans, end = list[slice](), 0
    while len(spans) <= _MOST_VIDEOS and (found := VIDEO_START.search(tail, end)):
        start, end = max(found.start() - 4, end), found.end()
        for box in boxes(tail, start, len(tail)):
            if box.start > start and box.kind not in _VIDEO_BOXES:
                break
            end = box.end
        spans.append(slice(start, end))
    return spans


def take_motion(data: bytes, start: int, picture: Picture, is_preview: Callable[[bytes], bool] = bool) -> None:
    """Records the videos in a file's tail. They count among the extras, until the caller has marked them."""
    picture.add_extra(VIDEO)
    if len(spans := _spans(tail := data[start:])) > _MOST_VIDEOS:
        return
    cleaned = bytearray(tail)
    for first, last in zip([0, *(span.stop for span in spans)], [*(span.start for span in spans), None], strict=True):
        cleaned[first:last] = blank_jpegs(tail[first:last], picture, is_preview)
    picture.motion = Motion(bytes(cleaned), start, spans)


def take_boxed_motion(data: bytes, picture: Picture) -> Container:
    """A HEIC or AVIF, parsed without the motion video after it, which goes into the picture."""
    file = Container(data)
    first = next((box for box in file.top[1:] if box.kind in (*_WRAPPERS, b"ftyp")), None)
    if first is None or not VIDEO_START.search(data, first.start):
        return file
    rest = {box.kind for box in file.top if box.start > first.start}
    if first.kind != b"ftyp" and not rest <= {*_WRAPPERS, b"free"}:
        return file
    take_motion(data, first.start, picture)
    return Container(data[: first.start])


class _Tail:
    """What follows the marked picture: the old tail, with the marked videos in the places of the old ones."""

    def __init__(self, motion: Motion, start: int) -> None:
        self._old, self._start, self._changes = motion, start, list(zip(motion.spans, motion.marked, strict=True))
        self.data = bytearray(motion.tail)
        for span, video in reversed(self._changes):
            self.data[span] = video
        self._resize_boxes()
        self._update_samsung_blocks()
        self._update_samsung_pointer()
        self._update_huawei_size()

    def _moved(self, place: int) -> int:
        """Where a place in the old tail is now."""
        return place + sum(len(video) - (span.stop - span.start) for span, video in self._changes if span.stop <= place)

    def _size(self, start: int, size: int) -> int:
        return self._moved(start + size) - self._moved(start)

    def _put(self, place: int, content: bytes) -> None:
        self.data[self._moved(place) : self._moved(place) + len(content)] = content

    def _resize_boxes(self) -> None:
        for box in boxes(self._old.tail, 0, len(self._old.tail)):
            if box.kind in _WRAPPERS:
                size, is_long = self._size(box.start, box.end - box.start), box.body - box.start > 8
                self._put(box.start + 8 * is_long, size.to_bytes(8 if is_long else 4))

    def _update_samsung_blocks(self) -> None:
        tail = self._old.tail
        if not (found := _SAMSUNG_DIRECTORY.match(tail, max(tail.rfind(b"SEFH"), self._old.spans[-1].stop))):
            return
        entries = range(found.end(), len(tail) - _SAMSUNG_BLOCK.size, _SAMSUNG_BLOCK.size)
        for entry in entries[: int.from_bytes(found[1], "little")]:
            kind, distance, size = _SAMSUNG_BLOCK.unpack_from(tail, entry)
            start = found.start() - distance
            self._put(entry, _SAMSUNG_BLOCK.pack(kind, self._size(start, distance), self._size(start, size)))

    def _update_samsung_pointer(self) -> None:
        if found := _SAMSUNG_POINTER.search(self._old.tail, self._old.spans[0].stop):
            place, size = struct.unpack(">II", found[0])
            place -= self._old.start
            self._put(found.start(), struct.pack(">II", self._start + self._moved(place), self._size(place, size)))

    def _update_huawei_size(self) -> None:
        if found := _HUAWEI_SIZE.search(self._old.tail, self._old.spans[-1].stop):
            size = int(found[1]) + len(self.data) - len(self._old.tail)
            self._put(found.start(), (b"%d" % size).ljust(len(found[0])))

    def lengths(self) -> dict[int, int]:
        """The new value of each length that XMP may state: the still's, a video's, or from there to the file's end."""
        end = len(self._old.tail)
        runs = [(0, end), *((span.start, stop) for span in self._old.spans for stop in (span.stop, end))]
        return {self._old.start: self._start} | {stop - start: self._size(start, stop - start) for start, stop in runs}


def with_motion(still: bytes, motion: Motion) -> bytes:
    """The whole file from its encoded still. If the videos were not marked, it has none, and its XMP claims none."""
    if not motion.marked:
        return xmp.edit_video_claims(still, xmp.without_video)
    tail = _Tail(motion, len(still))
    return xmp.edit_video_claims(still, lambda packet: xmp.with_lengths(packet, tail.lengths())) + tail.data
