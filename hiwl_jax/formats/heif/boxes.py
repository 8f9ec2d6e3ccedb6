"""The HEIF container: nested boxes, in which `meta` lists items, such as images and EXIF, with their properties."""

import collections
import struct
from collections.abc import Iterator
from typing import NamedTuple

TRANSFORMS = b"clap", b"irot", b"imir"  # A crop, a turn and a mirroring. They come last among an item's properties.
_MOST_ENTRIES = 100_000


class Box(NamedTuple):
    """A box's name, and where in the file it starts, its content starts, and it ends."""

    kind: bytes
    start: int
    body: int
    end: int


class Extent(NamedTuple):
    """A run of an item's bytes. `field` is where the file stores its position, or None if that is within `meta`."""

    start: int
    end: int
    field: slice | None


class _Cursor:
    """Reads big-endian numbers from a box that starts with a version and flags."""

    def __init__(self, data: bytes, box: Box) -> None:
        self._data, self.at, self._end = data, box.body, box.end
        self.version, self.flags = self.number(1), self.number(3)

    def field(self, size: int) -> slice:
        self.at += size
        if self.at > self._end:
            raise EOFError("a box is cut short")
        return slice(self.at - size, self.at)

    def number(self, size: int) -> int:
        return int.from_bytes(self._data[self.field(size)])


def boxes(data: bytes, start: int, end: int) -> Iterator[Box]:
    """The boxes that lie side by side in this range, for as long as they are whole."""
    while start + 8 <= end:
        (size, kind), body = struct.unpack_from(">I4s", data, start), start + 8
        if size == 1:
            size, body = int.from_bytes(data[body : body + 8]), body + 8
        size = size or end - start
        if not body <= start + size <= end:
            return
        yield Box(kind, start, body, start := start + size)


class Container:
    """A parsed file. Items are known by their numbers, and `primary` is the picture."""

    def __init__(self, data: bytes) -> None:
        self.data, self.top = data, list(boxes(data, 0, len(data)))
        self.primary = 0
        self.kinds: dict[int, bytes] = {}  # An item's type, or its media type if it has one.
        self.entries: dict[int, Box] = {}  # The box that declares each item.
        self.hidden: set[int] = set()
        self.essential: set[tuple[int, Box]] = set()  # The properties that a reader of an item must understand.
        self.extents: dict[int, list[Extent]] = collections.defaultdict(list)
        self.references: list[tuple[bytes, int, int]] = []  # The kind, from which item, and to which.
        self._properties: dict[int, list[Box]] = collections.defaultdict(list)
        self._associations: dict[int, tuple[Box, int, int]] = {}  # The box, where the count is, and an entry's size.
        for box in self.find(b"meta", b"pitm"):
            self.primary = int.from_bytes(data[box.body + 4 : box.end])
        self._read_kinds()
        self._read_extents()
        self._read_references()
        self._read_properties()

    def find(self, *path: bytes) -> list[Box]:
        """The boxes that these names lead to, from the top."""
        found = [box for box in self.top if box.kind == path[0]]
        for kind in path[1:]:
            inner = (boxes(self.data, box.body + 4 * (box.kind == b"meta"), box.end) for box in found)
            found = [box for each in inner for box in each if box.kind == kind]
        return found

    def body(self, box: Box) -> bytes:
        return self.data[box.body : box.end]

    def whole(self, box: Box) -> bytes:
        return self.data[box.start : box.end]

    def _read_kinds(self) -> None:
        for listing in self.find(b"meta", b"iinf"):
            cursor = _Cursor(self.data, listing)
            for box in boxes(self.data, cursor.at + (4 if cursor.version else 2), listing.end):
                entry = _Cursor(self.data, box)
                item, _, kind = entry.number(4 if entry.version > 2 else 2), entry.field(2), self.data[entry.field(4)]
                self.kinds[item] = self.data[entry.at : box.end].split(b"\0")[1] if kind == b"mime" else kind
                self.entries[item] = box
                self.hidden.update([item] * (entry.flags & 1))

    def _read_extents(self) -> None:
        inline, total = next((box.body for box in self.find(b"meta", b"idat")), 0), 0
        for box in self.find(b"meta", b"iloc"):
            cursor = _Cursor(self.data, box)
            offset_size, length_size, base_size, index_size = (
                half for _ in range(2) for half in divmod(cursor.number(1), 16)
            )
            wide = 4 if cursor.version > 1 else 2
            for _ in range(cursor.number(wide)):
                item, is_inline, _ = cursor.number(wide), cursor.version and cursor.number(2) & 15, cursor.field(2)
                base_field, count = cursor.field(base_size), cursor.number(2)
                if (total := total + count) > _MOST_ENTRIES:
                    raise SyntaxError("it lists too many pieces")
                for _ in range(count):
                    cursor.field(index_size if cursor.version else 0)
                    offset_field, length = cursor.field(offset_size), cursor.number(length_size)
                    start = sum(int.from_bytes(self.data[field]) for field in (base_field, offset_field))
                    start += inline if is_inline else 0
                    field = None if is_inline else base_field if base_size else offset_field
                    self.extents[item].append(Extent(start, start + length if length else len(self.data), field))

    def _read_references(self) -> None:
        for listing in self.find(b"meta", b"iref"):
            code = "I" if self.data[listing.body] else "H"
            for box in boxes(self.data, listing.body + 4, listing.end):
                source, count = struct.unpack_from(f">{code}H", body := self.body(box))
                _, _, *targets = struct.unpack_from(f">{code}H{count}{code}", body)
                self.references += [(box.kind, source, target) for target in targets]

    def _read_properties(self) -> None:
        pool = [each for box in self.find(b"meta", b"iprp", b"ipco") for each in boxes(self.data, box.body, box.end)]
        for box in self.find(b"meta", b"iprp", b"ipma"):
            cursor = _Cursor(self.data, box)
            size = 2 if cursor.flags & 1 else 1
            for _ in range(cursor.number(4)):
                item = cursor.number(4 if cursor.version else 2)
                self._associations[item] = box, cursor.at, size
                for essential, number in (
                    divmod(cursor.number(size), 1 << 8 * size - 1) for _ in range(cursor.number(1))
                ):
                    if number:
                        self._properties[item].append(pool[number - 1])
                        self.essential.update([(item, pool[number - 1])] * essential)

    def properties(self, item: int, kind: bytes | None = None) -> list[Box]:
        return [box for box in self._properties[item] if kind in (None, box.kind)]

    def content(self, item: int) -> bytes:
        if sum(end - start for start, end, _ in self.extents[item]) > len(self.data):
            raise SyntaxError("an item is larger than the file")
        return b"".join(self.data[start:end] for start, end, _ in self.extents[item])

    def sources(self, kind: bytes, target: int) -> list[int]:
        """The items that refer to `target` in this way."""
        return [source for each, source, to in self.references if (each, to) == (kind, target)]

    def all_sources(self, kind: bytes) -> set[int]:
        """The items that refer to any other in this way."""
        return {source for each, source, _ in self.references if each == kind}

    def targets(self, kind: bytes, source: int) -> list[int]:
        """The items that `source` refers to in this way, in order."""
        return [target for each, item, target in self.references if (each, item) == (kind, source)]

    def with_parts(self, items: set[int]) -> set[int]:
        """These images, and those that they are put together from."""
        for _ in range(3):
            items = items | {target for kind, source, target in self.references if kind == b"dimg" and source in items}
        return items

    def with_primary(self, item: int) -> bytes:
        """The file with another of its images as the picture."""
        if item == self.primary:
            return self.data
        box = self.find(b"meta", b"pitm")[-1]
        return self.data[: box.body + 4] + item.to_bytes(box.end - box.body - 4) + self.data[box.end :]

    def with_properties(self, added: list[bytes]) -> bytes:
        """The file with these whole boxes added to the picture's properties. It must have no tracks."""
        if not added:
            return self.data
        (meta,), (group,), (pool,) = (self.find(*(b"meta", b"iprp", b"ipco")[:depth]) for depth in (1, 2, 3))
        associations, count_at, size = self._associations[self.primary]
        first = 1 + sum(1 for _ in boxes(self.data, pool.body, pool.end))
        new_boxes = b"".join(added)
        numbers = b"".join(number.to_bytes(size) for number in range(first, first + len(added)))
        growth, file = len(new_boxes) + len(numbers), bytearray(self.data)

        def increase(field: slice, by: int) -> None:
            file[field] = (int.from_bytes(self.data[field]) + by).to_bytes(field.stop - field.start)

        for start, _, field in (extent for extents in self.extents.values() for extent in extents):
            if field and start >= meta.end:
                increase(field, growth)
        for box, by in ((meta, growth), (group, growth), (pool, len(new_boxes)), (associations, len(numbers))):
            increase(slice(box.start, box.start + 4), by)
        file[count_at] += len(added)
        place = count_at + 1 + size * sum(box.kind not in TRANSFORMS for box in self.properties(self.primary))
        for at, insertion in sorted([(pool.end, new_boxes), (place, numbers)], reverse=True):
            file[at:at] = insertion
        return bytes(file)
