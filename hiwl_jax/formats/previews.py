"""Taking unmarked previews out of metadata, and leaving every other byte where it was."""

import re
import struct
from collections.abc import Callable, Iterator

from hiwl_jax.formats.picture import PREVIEW_REMOVED, Picture

EXIF_PREFIX = b"Exif\0\0"
# Some cameras write another first byte for the preview in a maker note.
_JPEG_START = re.compile(rb".\xd8(?=\xff[\xc0-\xfe])", re.DOTALL)
_XMP_PICTURES = re.compile(
    rb"""<(\w+:Thumbnails|GImage:Data)\b(?:[^<>]*/>|.*?(?:</\1\s*>|\Z))|\bGImage:Data=(["']).*?(?:\2|\Z)""", re.DOTALL
)
_MOST_SEGMENTS = 64
_STRIP_OFFSETS, _STRIP_SIZES = 273, 279
_IPTC, _PHOTOSHOP_THUMBNAILS = 1028, (1033, 1036)


def _jpeg_end(data: bytes, at: int) -> int | None:
    """Where a JPEG ends, if a true chain of segments leads from `at` to a scan. Chance bytes make none."""
    for count in range(_MOST_SEGMENTS):
        if data[at : at + 2] == b"\xff\xda" and count > 1:
            return end + 2 if (end := data.find(b"\xff\xd9", at)) > 0 else len(data)
        if data[at : at + 1] != b"\xff":
            break
        at += 2 + int.from_bytes(data[at + 2 : at + 4])
    return None


def blank_jpegs(data: bytes, picture: Picture, is_preview: Callable[[bytes], bool] = bool) -> bytes:
    """Zeroes each JPEG stream inside `data`, so that offsets into it, such as a maker note's, still hold."""
    cleaned, done = bytearray(data), 0
    for start in _JPEG_START.finditer(data):
        if start.start() >= done and (end := _jpeg_end(data, start.end())):
            done = end
            if is_preview(data[start.start() : end]):
                cleaned[start.start() : end] = bytes(end - start.start())
                picture.note(PREVIEW_REMOVED)
    return bytes(cleaned)


def clean_exif(exif: bytes, picture: Picture) -> bytes:
    """The TIFF block, without its prefix, its thumbnail's directory, or any picture."""
    block = bytearray(blank_jpegs(exif.removeprefix(EXIF_PREFIX), picture))
    order = "<" if block[:2] == b"II" else ">"

    def number(kind: str, at: int) -> int:
        return struct.unpack_from(order + kind, block, at)[0]

    try:
        link = number("I", 4) + 2 + 12 * number("H", number("I", 4))
        if directory := number("I", link):
            block[link : link + 4] = bytes(4)
            strips: dict[int, tuple[int, ...]] = {}
            for entry in range(directory + 2, directory + 2 + 12 * number("H", directory), 12):
                if (tag := number("H", entry)) in (_STRIP_OFFSETS, _STRIP_SIZES):
                    kind, count = "H" if number("H", entry + 2) == 3 else "I", number("I", entry + 4)
                    at = entry + 8 if count * struct.calcsize(kind) <= 4 else number("I", entry + 8)
                    strips[tag] = struct.unpack_from(f"{order}{count}{kind}", block, at)
            for start, size in zip(strips.get(_STRIP_OFFSETS, ()), strips.get(_STRIP_SIZES, ()), strict=False):
                block[start : start + size] = bytes(len(block[start : start + size]))
                picture.note(PREVIEW_REMOVED)
    except struct.error:  # A broken directory leads no viewer to a thumbnail either.
        pass
    return bytes(block)


def clean_xmp(xmp: bytes, picture: Picture) -> bytes:
    cleaned, count = _XMP_PICTURES.subn(lambda found: b" " * len(found[0]), xmp)
    if count:
        picture.note(PREVIEW_REMOVED)
    return cleaned


def _resources(block: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Each Photoshop resource's number, content and whole record."""
    at = 0
    while block.startswith(b"8BIM", at) and at + 12 <= len(block):
        start = at + 6 + (block[at + 6] + 2) // 2 * 2 + 4
        size = int.from_bytes(block[start - 4 : start])
        yield (
            int.from_bytes(block[at + 4 : at + 6]),
            block[start : start + size],
            block[at : (at := start + size + size % 2)],
        )


def clean_photoshop(block: bytes, picture: Picture) -> bytes:
    """Photoshop's resources less its thumbnails. Their IPTC record also goes into the picture's metadata."""
    kept = []
    for number, content, record in _resources(block):
        if number in _PHOTOSHOP_THUMBNAILS:
            picture.note(PREVIEW_REMOVED)
            continue
        kept.append(record)
        if number == _IPTC:
            picture.metadata["iptc"] = content
    return blank_jpegs(b"".join(kept), picture)  # One resource is a copy of the EXIF block.


def iptc_resource(iptc: bytes) -> bytes:
    return struct.pack(">4sHHI", b"8BIM", _IPTC, 0, len(iptc)) + iptc + bytes(len(iptc) % 2)


def take_metadata(info: dict, picture: Picture) -> None:
    """Copies what Pillow found, cleaned."""
    picture.metadata |= {name: info[name] for name in ("icc_profile", "dpi") if info.get(name)}
    if info.get("exif"):
        picture.metadata["exif"] = EXIF_PREFIX + clean_exif(info["exif"], picture)
    if info.get("xmp"):
        picture.metadata["xmp"] = clean_xmp(info["xmp"], picture)
