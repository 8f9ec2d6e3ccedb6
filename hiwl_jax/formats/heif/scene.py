"""A HEIC with several images of one scene: views, which are marked, and gain, depth and other maps, which are copied.

The copy keeps the file's structure, and only the views' coded tiles change. So each view keeps its tiling, turn and
crop, and the maps, which have their own, still line up with it.
"""

import re
import struct
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from hiwl_jax.formats.heif.boxes import TRANSFORMS, Box, Container
from hiwl_jax.formats.heif.rewriting import Item, item_of
from hiwl_jax.formats.metadata import exif, xmp
from hiwl_jax.formats.metadata.previews import blank_jpegs
from hiwl_jax.formats.picture import VIDEO_START, Picture, printable

EXIF, XMP = b"Exif", b"application/rdf+xml"
MAPS, FURTHER_IMAGES = "depth or gain maps", "further images"
_CODED, _GRID, _ALIAS, _OVERLAY, _TONE_MAP = b"hvc1", b"grid", b"iden", b"iovl", b"tmap"
_ALPHA = re.compile(rb"auxiliary:alpha|auxid:1")
_PREVIEW = re.compile(rb"thumbnail|preview", re.IGNORECASE)
_MAP = re.compile(rb"map|matte|mask|depth|disparity|auxid:2", re.IGNORECASE)
_CHROMA_FORMAT = 16  # The byte of HEVC's configuration whose low bits are 0 for grey.
_SMALLEST_VIEW, _MOST_VIEWS = 128, 64  # Any mark fits in so many pixels a side.


def _labelled(file: Container, label: re.Pattern[bytes]) -> set[int]:
    """The auxiliary images whose stated purpose matches."""
    auxiliary = file.all_sources(b"auxl")
    return {item for item in auxiliary if any(label.search(file.body(box)) for box in file.properties(item, b"auxC"))}


def alphas(file: Container) -> set[int]:
    return _labelled(file, _ALPHA)


def previews(file: Container) -> set[int]:
    return file.all_sources(b"thmb") | _labelled(file, _PREVIEW)


def views(file: Container) -> list[int]:
    """The images that a viewer can show, the picture first."""
    parts = {target for kind, _, target in file.references if kind == b"dimg"}
    others = parts | file.all_sources(b"thmb") | file.all_sources(b"auxl") | file.hidden | {file.primary}
    images = (item for item, kind in file.kinds.items() if kind in (_CODED, _GRID, _ALIAS, _OVERLAY))
    return [file.primary, *(item for item in images if item not in others)]


def _stored_size(file: Container, item: int) -> tuple[int, int]:
    """Height and width, before any turn or crop."""
    width, height = struct.unpack_from(">II", file.body(file.properties(item, b"ispe")[0]), 4)
    return height, width


def _margins(whole: int, left: int, offset: Fraction) -> tuple[int, int]:
    taken = max(whole - left, 0)
    before = min(max(int(offset + Fraction(taken, 2)), 0), taken)
    return before, taken - before


def _crop(body: bytes, size: tuple[int, int]) -> list[tuple[int, int]]:
    """The rows and columns that a crop takes from each side. It states what is left, and that part's offset."""
    numbers = struct.unpack(">4IiIiI", body)
    width, height, across, down = map(Fraction, numbers[::2], numbers[1::2], strict=False)
    return [_margins(size[0], round(height), down), _margins(size[1], round(width), across)]


def _steps(file: Container, item: int) -> tuple[list[tuple[Box, tuple[int, int]]], tuple[int, int]]:
    """An image's crops, turns and mirrorings, each with the size that it starts from, and the size that they end in."""
    size, steps = _stored_size(file, item), []
    for box in (box for box in file.properties(item) if box.kind in TRANSFORMS):
        steps.append((box, size))
        if box.kind == b"clap":
            rows, columns = _crop(file.body(box), size)
            size = size[0] - sum(rows), size[1] - sum(columns)
        elif box.kind == b"irot" and file.body(box)[0] & 1:
            size = size[::-1]
    return steps, size


def _as_stored(file: Container, item: int, pixels: np.ndarray) -> np.ndarray:
    """Undoes those steps. The edge is repeated into what a crop hides, which would otherwise stay unmarked."""
    for box, size in reversed(_steps(file, item)[0]):
        body = file.body(box)
        if box.kind == b"clap":
            pixels = np.pad(pixels, [*_crop(body, size), (0, 0)], "edge")
        else:
            pixels = np.rot90(pixels, -(body[0] & 3)) if box.kind == b"irot" else np.flip(pixels, body[0] & 1)
    return pixels


def tiles(file: Container, item: int, pixels: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each coded item of an image, with the part of these upright pixels that it must hold."""
    if pixels.shape[:2] != _steps(file, item)[1]:
        raise SyntaxError("an image is not of the size that the file states")
    pixels, parts = _as_stored(file, item, pixels), file.targets(b"dimg", item)
    if file.kinds[item] == _CODED:
        yield item, pixels
    elif file.kinds[item] == _ALIAS:
        yield from tiles(file, parts[0], pixels)
    else:
        columns, (height, width) = file.content(item)[3] + 1, _steps(file, parts[0])[1]
        for place, part in enumerate(parts):
            row, column = divmod(place, columns)
            top, left = min(row * height, len(pixels) - 1), min(column * width, pixels.shape[1] - 1)
            piece = pixels[top : top + height, left : left + width]
            overhang = (0, height - len(piece)), (0, width - piece.shape[1]), (0, 0)
            yield from tiles(file, part, np.pad(piece, overhang, "edge"))


def with_new_pixels(file: Container, item: int, coded: Container) -> Item:
    """A coded item, with the pixels of a file that has just one."""
    new = item_of(coded, coded.primary)
    # An encoder pads an odd or tiny size, and crops the padding off again.
    resized = _stored_size(coded, coded.primary) != _stored_size(file, item)
    changed = {box[4:8]: (box, essential) for box, essential in new.properties}
    properties = [
        changed[box[4:8]] if box[4:8] in (b"hvcC", b"ispe") else (box, essential)
        for box, essential in item_of(file, item).properties
    ]
    if resized:
        properties.insert(sum(box[4:8] not in TRANSFORMS for box, _ in properties), changed[b"clap"])
    return Item(new.content, properties)


class Scene(NamedTuple):
    """What a copy will hold: the views' numbers, the picture's first, and every item, as it is before marking."""

    file: Container
    views: list[int]
    items: dict[int, Item]


def _can_be_recoded(file: Container, item: int, uses: list[int]) -> bool:
    """Whether an image is made of whole tiles that no other place shows."""
    parts = file.with_parts({item})
    plain = all(file.kinds.get(part) in (_CODED, _GRID, _ALIAS) and file.properties(part, b"ispe") for part in parts)
    return plain and all(uses.count(part) == (part != item) for part in parts)


def _is_grey(file: Container, item: int) -> bool:
    configurations = [box for part in file.with_parts({item}) for box in file.properties(part, b"hvcC")]
    return bool(configurations) and not any(file.body(box)[_CHROMA_FORMAT] & 3 for box in configurations)


def _maps(file: Container, shown: list[int]) -> set[int]:
    """The maps of these views. An auxiliary image in colour, and of unknown purpose, might show the picture."""
    auxiliary = {item for view in shown for item in file.sources(b"auxl", view)} - previews(file) - alphas(file)
    labelled = _labelled(file, _MAP)
    maps = {item for item in auxiliary if item in labelled or _is_grey(file, item)}
    for item, kind in file.kinds.items():  # In ISO 21496-1, an item joins a view to its gain map.
        if kind == _TONE_MAP and len(parts := file.targets(b"dimg", item)) == 2 and parts[0] in shown:
            maps |= {item, parts[1]}
    return maps


def _cleaned(kind: bytes, content: bytes, picture: Picture) -> bytes:
    if kind == EXIF:
        start = 4 + int.from_bytes(content[:4])
        return content[:start] + exif.clean(content[start:], picture)
    if kind == XMP:
        return xmp.clean(content, picture)
    picture.keep_natively(f"its {printable(kind)} item", content)
    return blank_jpegs(content, picture)


def take_scene(file: Container, picture: Picture) -> Scene | None:
    """The file's scene, cleaned of previews. None if the picture has no further image that a copy can keep."""
    uses = [
        target for kind, source, target in file.references if kind == b"dimg" and file.kinds.get(source) != _TONE_MAP
    ]
    if not _can_be_recoded(file, file.primary, uses):
        return None
    further = [item for item in views(file)[1:_MOST_VIEWS] if _can_be_recoded(file, item, uses)]
    shown = [file.primary, *(item for item in further if min(_steps(file, item)[1]) >= _SMALLEST_VIEW)]
    maps = _maps(file, shown)
    if not maps and not shown[1:]:
        return None
    picture.native_extras += [MAPS] * bool(maps) + [FURTHER_IMAGES] * bool(shown[1:])
    opacities = {item for view in shown for item in file.sources(b"auxl", view)} & alphas(file)
    items = {item: item_of(file, item) for item in file.with_parts({*shown, *maps, *opacities})}
    for item, kind in file.kinds.items():
        described = file.targets(b"cdsc", item)
        is_data = not file.properties(item, b"ispe") and not kind.startswith((b"image/", b"video/"))
        if is_data and item not in items and (not described or items.keys() & set(described)):
            content, properties = item_of(file, item)
            if not VIDEO_START.search(content):
                items[item] = Item(_cleaned(kind, content, picture), properties)
    return Scene(file, shown, items)
