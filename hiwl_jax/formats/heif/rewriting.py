"""Writing a HEIF file again with some of its items changed or left out, and all others as they were."""

import itertools
import struct
from collections.abc import Mapping
from typing import NamedTuple

from hiwl_jax.formats.heif.boxes import Container, boxes


class Item(NamedTuple):
    """An item's bytes, and its whole property boxes, each with whether a reader must understand it."""

    content: bytes
    properties: list[tuple[bytes, bool]]


def item_of(file: Container, number: int) -> Item:
    properties = [(file.whole(box), (number, box) in file.essential) for box in file.properties(number)]
    return Item(file.content(number), properties)


def _box(kind: bytes, *parts: bytes, version: int | None = None, flags: int = 0) -> bytes:
    head = b"" if version is None else bytes([version, 0, 0, flags])
    return b"".join([(8 + len(head) + sum(map(len, parts))).to_bytes(4), kind, head, *parts])


class _Writer:
    """Makes the boxes of `meta` that list items."""

    def __init__(self, file: Container, items: Mapping[int, Item]) -> None:
        self._file, self._items = file, {number: items[number] for number in file.kinds if number in items}
        self._wide = max(items) > 0xFFFF
        self._inline = [number for number in self._items if all(each.field is None for each in file.extents[number])]
        self._in_mdat = [number for number in self._items if number not in self._inline]

    def _id(self, number: int) -> bytes:
        return number.to_bytes(4 if self._wide else 2)

    def _entries(self) -> bytes:
        entries = (self._file.whole(self._file.entries[number]) for number in self._items)
        return _box(b"iinf", self._id(len(self._items)), *entries, version=self._wide)

    def _references(self) -> bytes:
        kept = (each for each in self._file.references if each[1] in self._items and each[2] in self._items)
        parts = []
        for (kind, source), group in itertools.groupby(kept, lambda reference: reference[:2]):
            targets = [self._id(target) for _, _, target in group]
            parts.append(_box(kind, self._id(source), len(targets).to_bytes(2), *targets))
        return _box(b"iref", *parts, version=self._wide)

    def _properties(self) -> bytes:
        described = {number: item.properties for number, item in sorted(self._items.items()) if item.properties}
        distinct = dict.fromkeys(box for properties in described.values() for box, _ in properties)
        places = {box: place for place, box in enumerate(distinct, 1)}
        size, parts = 1 if len(places) < 128 else 2, [len(described).to_bytes(4)]
        for number, properties in described.items():
            parts += [self._id(number), bytes([len(properties)])]
            parts += [(essential << 8 * size - 1 | places[box]).to_bytes(size) for box, essential in properties]
        return _box(b"iprp", _box(b"ipco", *places), _box(b"ipma", *parts, version=self._wide, flags=size - 1))

    def _groups(self) -> bytes:
        """Those that still have all their members, such as a stereo pair."""
        file, parts = self._file, []
        for listing in file.find(b"meta", b"grpl"):
            for group in boxes(file.data, listing.body, listing.end):
                (count,) = struct.unpack_from(">I", body := file.body(group), 8)
                if all(
                    each in self._items or each not in file.kinds for each in struct.unpack_from(f">{count}I", body, 12)
                ):
                    parts.append(file.whole(group))
        return _box(b"grpl", *parts) if parts else b""

    def _locations(self, start: int) -> bytes:
        parts = {}
        for is_inline, numbers, at in ((True, self._inline, 0), (False, self._in_mdat, start)):
            for number in numbers:
                size = len(self._items[number].content)
                extent = struct.pack(">II", at, size) if size else b""  # A length of 0 would mean the whole file.
                parts[number] = self._id(number) + struct.pack(">HHH", is_inline, 0, bool(size)) + extent
                at += size
        in_order = (parts[number] for number in self._items)
        return _box(b"iloc", b"\x44\0", self._id(len(parts)), *in_order, version=1 + self._wide)

    def meta(self, start: int) -> bytes:
        """The whole box, if the items' bytes start at this place in the file."""
        made = {
            b"iinf": self._entries(),
            b"iref": self._references(),
            b"iprp": self._properties(),
            b"grpl": self._groups(),
            b"idat": _box(b"idat", *(self._items[number].content for number in self._inline)),
            b"iloc": self._locations(start),
        }
        old = self._file.find(b"meta")[0]
        children = boxes(self._file.data, old.body + 4, old.end)
        return _box(b"meta", *(made.get(box.kind, self._file.whole(box)) for box in children), version=0)

    def mdat(self) -> bytes:
        return _box(b"mdat", *(self._items[number].content for number in self._in_mdat))


def rewritten(file: Container, items: Mapping[int, Item]) -> bytes:
    """A file of just these items, under their old numbers. No byte of any other item stays."""
    writer, kind = _Writer(file, items), file.whole(file.top[0])
    return kind + writer.meta(len(kind) + len(writer.meta(0)) + 8) + writer.mdat()
