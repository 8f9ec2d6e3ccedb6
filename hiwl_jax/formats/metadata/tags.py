"""Reads and writes TIFF's directories of tags, which EXIF uses too.

Values stay the bytes that they were, with their declared type. Pillow guesses types anew when it writes, and tifffile
writes no EXIF or GPS directories.
"""

import struct
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL.ExifTags import IFD

BYTE, SHORT, LONG, RATIONAL, UNDEFINED, _DIRECTORY, _LONG8, _DIRECTORY8 = 1, 3, 4, 5, 7, 13, 16, 18
_SIZES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 6: 1, 7: 1, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8, 13: 4, 16: 8, 17: 8, 18: 8, 129: 1}
_UNSIGNED = {BYTE: "u1", SHORT: "u2", LONG: "u4", RATIONAL: "u4", _DIRECTORY: "u4", _LONG8: "u8", _DIRECTORY8: "u8"}
_GLOBAL_PARAMETERS, SUB_IMAGES = 400, 330
_POINTERS = IFD.Exif, IFD.GPSInfo, IFD.Interop, _GLOBAL_PARAMETERS
_DEEPEST = 2
_MOST_PADDING = 1 << 15


class DamagedTags(SyntaxError):
    """Directories that no sound file has."""


class Entry(NamedTuple):
    """A tag's type and its bytes, or the directory that it points to. `position` is where the bytes lay."""

    kind: int
    value: bytes | memoryview | Tags
    position: int = 0


class Tags(dict[int, Entry]):
    """One directory. `order` is its byte order, as `struct` spells it, and `unreadable` lists tags that are damaged."""

    def __init__(self, order: str) -> None:
        super().__init__()
        self.order = order
        self.unreadable: list[int] = []

    def raw(self, tag: int) -> bytes:
        return b"" if tag not in self or isinstance(value := self[tag].value, Tags) else bytes(value)

    def numbers(self, tag: int) -> list[int]:
        """A tag's unsigned integers, if it has any. A fraction gives two."""
        dtype = tag in self and _UNSIGNED.get(self[tag].kind)
        return np.frombuffer(self.raw(tag), self.order + dtype).tolist() if dtype else []

    def number(self, tag: int, default: int = 0) -> int:
        return next(iter(self.numbers(tag)), default)

    def put(self, tag: int, kind: int, *numbers: int) -> None:
        self[tag] = Entry(kind, np.array(numbers, self.order + _UNSIGNED[kind]).tobytes())

    def without(self, unwanted: set[int]) -> Tags:
        kept = Tags(self.order)
        kept.update({tag: entry for tag, entry in self.items() if tag not in unwanted})
        return kept


class TagReader:
    """Reads the directories of a TIFF, a BigTIFF or an EXIF block.

    `first` is where the first one lies, and `end` is the furthest that any directory or value read so far reaches.
    """

    def __init__(self, data: bytes) -> None:
        self._data, self._order, big = memoryview(data), "<" if data[:2] == b"II" else ">", b"+" in data[2:4]
        self._count, self._word = (struct.Struct(self._order + code) for code in ("QQ" if big else "HI"))
        self._entry = struct.Struct(self._order + ("HHQQ" if big else "HHII"))
        self.first: int = self._word.unpack_from(data, self._word.size)[0]
        self.end = 0
        # Pages may share a value. Anything else that overlaps could make a small file take any time or room.
        self._allowance, self._seen = 4 * len(data), set[tuple[int, int]]()

    def _spend(self, size: int) -> None:
        self._allowance -= size
        if self._allowance < 0:
            raise DamagedTags("its tags overlap")

    def link_position(self, at: int) -> int:
        """Where the directory at `at` ends, with the position of the next one."""
        return at + self._count.size + self._entry.size * self._count.unpack_from(self._data, at)[0]

    def read(self, at: int, depth: int = 0) -> Tags:
        tags, end = Tags(self._order), self.link_position(at)
        self._spend(end - at)
        self.end = max(self.end, end + self._word.size)
        for start in range(at + self._count.size, end, self._entry.size):
            tag, kind, count, position = self._entry.unpack_from(self._data, start)
            size = count * _SIZES.get(kind, 0)
            if size <= self._word.size:
                position = start + self._entry.size - self._word.size
            if kind not in _SIZES or position + size > len(self._data):
                tags.unreadable.append(tag)
                continue
            self._spend(0 if (position, size) in self._seen else size)
            self._seen.add((position, size))
            self.end = max(self.end, position + size)
            tags[tag] = Entry(kind, self._data[position : position + size], position)
            if tag in _POINTERS or (kind in (_DIRECTORY, _DIRECTORY8) and tag != SUB_IMAGES):
                self._follow(tags, tag, depth)
        return tags

    def _follow(self, tags: Tags, tag: int, depth: int) -> None:
        target = tags.number(tag)
        if depth < _DEEPEST and 0 < target < len(self._data) - 8 and self.link_position(target) <= len(self._data):
            inner = self.read(target, depth + 1)
            tags[tag] = Entry(_DIRECTORY if tags[tag].kind == _DIRECTORY else LONG, inner)
            tags.unreadable += inner.unreadable
        else:
            del tags[tag]
            tags.unreadable.append(tag)

    def chain(self, most: int) -> list[Tags]:
        """The top directories in order, up to `most` of them. In a TIFF they are the pages."""
        found: dict[int, Tags] = {}
        at = self.first
        while at and at not in found and len(found) < most:
            found[at] = self.read(at)
            at = self._word.unpack_from(self._data, self.link_position(at))[0]
        return list(found.values())


class TagWriter:
    """Writes a classic TIFF structure into an empty file, a page at a time."""

    def __init__(self, file: BinaryIO, order: str) -> None:
        self._file, self._order, self._link = file, order, 4
        self._written: dict[bytes, int] = {}
        file.write((b"II*\0" if order == "<" else b"MM\0*") + bytes(4))

    def append(self, data: bytes) -> int:
        """Writes at the next even position, and returns that."""
        self._file.write(bytes(self._file.tell() % 2))
        position = self._file.tell()
        self._file.write(data)
        return position

    def place_maker_note(self, tags: Tags) -> None:
        """Puts a maker note where it was, if that is near and free: many point to their parts from the file's start."""
        exif = tags[IFD.Exif].value if IFD.Exif in tags else None
        if isinstance(exif, Tags) and IFD.MakerNote in exif:
            position, note = exif[IFD.MakerNote].position, exif.raw(IFD.MakerNote)
            if note not in self._written and 0 <= (padding := position - self._file.tell()) < _MOST_PADDING:
                self._file.write(bytes(padding) + note + bytes(8))  # Some run a little past their stated size.
                self._written[note] = position

    def _add_directory(self, tags: Tags) -> int:
        entries = []
        for tag, (kind, value, _) in sorted(tags.items()):
            if isinstance(value, Tags):
                raw = struct.pack(self._order + "I", self._add_directory(value))
            elif kind == _LONG8 and max(numbers := tags.numbers(tag), default=0) < 1 << 32:  # Only BigTIFF has it.
                kind, raw = LONG, struct.pack(f"{self._order}{len(numbers)}I", *numbers)
            else:
                raw = bytes(value)
            if len(raw) > 4 and raw not in self._written:
                self._written[raw] = self.append(raw)
            field = struct.pack(self._order + "I", self._written[raw]) if len(raw) > 4 else raw
            entries.append(struct.pack(self._order + "HHI4s", tag, kind, len(raw) // _SIZES[kind], field))
        return self.append(struct.pack(self._order + "H", len(entries)) + b"".join(entries) + bytes(4))

    def add_page(self, tags: Tags) -> None:
        self.place_maker_note(tags)
        position, end = self._add_directory(tags), self._file.tell()
        self._file.seek(self._link)
        self._file.write(struct.pack(self._order + "I", position))
        self._file.seek(end)
        self._link = end - 4
