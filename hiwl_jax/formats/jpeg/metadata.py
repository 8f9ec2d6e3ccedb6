"""A JPEG's metadata segments: cleaning an original's, and making new ones for a converted picture."""

import hashlib
import struct
from typing import Any

from hiwl_jax.formats.errors import Refusal
from hiwl_jax.formats.jpeg.segments import (
    ADOBE,
    APP0,
    APP1,
    APP2,
    APP11,
    APP13,
    COMMENT,
    LONGEST_BODY,
    Segment,
    find,
    is_metadata,
)
from hiwl_jax.formats.metadata import exif, photoshop, xmp
from hiwl_jax.formats.metadata.previews import blank_jpegs
from hiwl_jax.formats.picture import PREVIEW_REMOVED, SIGNATURE_REMOVED, Picture

INDEX = b"MPF\0"  # Starts the segment that lists a file's further images.
_JFIF, _PROFILE, _PHOTOSHOP = b"JFIF\0", b"ICC_PROFILE\0", b"Photoshop 3.0\0"
_XMP, _XMP_EXTENSION = b"http://ns.adobe.com/xap/1.0/\0", b"http://ns.adobe.com/xmp/extension/\0"
_EXTENSION_HEADER = struct.Struct(">32sII")  # The whole extension's digest and length, and this part's offset.
_JFIF_SIZE = 14
_UNITS_PER_INCH = {1: 1, 2: 2.54}


def _parts(marker: int, prefix: bytes, block: bytes) -> list[Segment]:
    room = LONGEST_BODY - len(prefix)
    return [(marker, prefix + block[at : at + room]) for at in range(0, len(block), room)]


def _digest(extension: bytes) -> bytes:
    return hashlib.md5(extension, usedforsecurity=False).hexdigest().upper().encode()


def _extension_segments(extension: bytes) -> list[Segment]:
    room, digest = LONGEST_BODY - len(_XMP_EXTENSION) - _EXTENSION_HEADER.size, _digest(extension)
    return [
        (APP1, _XMP_EXTENSION + _EXTENSION_HEADER.pack(digest, len(extension), at) + extension[at : at + room])
        for at in range(0, len(extension), room)
    ]


def _cleaned_xmp(segments: list[Segment], picture: Picture) -> dict[tuple[int, bytes], list[Segment]]:
    """The XMP packet and its extension, whose parts may come in any order. A digest ties the two together."""
    packets = [xmp.clean(packet, picture) for packet in find(segments, APP1, _XMP)]
    parts = [part for part in find(segments, APP1, _XMP_EXTENSION) if len(part) >= _EXTENSION_HEADER.size]
    linked = [part for part in parts if any(part[:32] in packet for packet in packets)] or parts
    extension = xmp.clean(b"".join(part[_EXTENSION_HEADER.size :] for part in sorted(linked)), picture)
    if len(linked) < len(parts):
        picture.note("left out extended XMP that nothing links to")
    if extension:
        packets = [packet.replace(linked[0][:32], _digest(extension)) for packet in packets]
        picture.metadata["xmp_extension"] = extension
    if packets:
        picture.metadata["xmp"] = packets[0]
    picture.native_extras += ["a second XMP packet"] * (len(packets) > 1)
    return {
        (APP1, _XMP): [(APP1, _XMP + packet) for packet in packets],
        (APP1, _XMP_EXTENSION): _extension_segments(extension),
    }


def _cleaned_blocks(segments: list[Segment], picture: Picture) -> dict[tuple[int, bytes], list[Segment]]:
    """The blocks that may span several segments, cleaned and cut up again, by their marker and prefix."""
    resources = photoshop.clean(b"".join(find(segments, APP13, _PHOTOSHOP)), picture)
    exif_parts, exif_segments = find(segments, APP1, exif.PREFIX), []
    if block := b"".join(exif_parts):
        block = picture.metadata["exif"] = exif.clean(block, picture)
    for part in exif_parts:  # It is cut where it was: the parts may also be separate blocks.
        exif_segments.append((APP1, exif.PREFIX + block[: len(part)]))
        block = block[len(part) :]
    return _cleaned_xmp(segments, picture) | {
        (APP1, exif.PREFIX): exif_segments,
        (APP13, _PHOTOSHOP): _parts(APP13, _PHOTOSHOP, resources),
    }


def _cleaned_jfif(body: bytes, picture: Picture) -> bytes:
    unit, across, down = struct.unpack_from(">BHH", body, 7)
    if unit in _UNITS_PER_INCH and across and down:
        picture.metadata["dpi"] = across * _UNITS_PER_INCH[unit], down * _UNITS_PER_INCH[unit]
    elif across != down:
        picture.native_details.append("the shape of its pixels")
    if any(body[_JFIF_SIZE - 2 : _JFIF_SIZE]):
        picture.note(PREVIEW_REMOVED)
        return body[: _JFIF_SIZE - 2] + bytes(2)
    return body


def clean(segments: list[Segment], picture: Picture) -> list[Segment]:
    """The metadata segments that a marked copy keeps. What they say also goes into the picture's metadata."""
    blocks, kept = _cleaned_blocks(segments, picture), []
    manifests = {box[:2] for box in find(segments, APP11, b"JP") if b"c2pa" in box}  # Parts share a box's number.
    for marker, body in segments:
        if not is_metadata(marker) or marker == ADOBE:
            continue
        if kind := next((kind for kind in blocks if kind[0] == marker and body.startswith(kind[1])), None):
            kept += blocks[kind]
            blocks[kind] = []
        elif marker == APP0 and body.startswith(_JFIF) and len(body) >= _JFIF_SIZE:
            kept.append((marker, _cleaned_jfif(body, picture)))
        elif marker == APP11 and body[2:4] in manifests:
            picture.note(SIGNATURE_REMOVED)
        elif body.startswith((b"JFXX\0", b"FPXR\0")):
            picture.note(PREVIEW_REMOVED)
        elif body.startswith((_PROFILE, INDEX)):
            kept.append((marker, body))
        else:
            kept.append((marker, body := blank_jpegs(body, picture)))
            if marker == COMMENT:
                picture.add_text("Comment", body)
            else:
                picture.native_details.append(f"its APP{marker - APP0} segment")
    if parts := sorted(find(segments, APP2, _PROFILE)):
        picture.metadata["icc_profile"] = b"".join(part[2:] for part in parts)
    return kept


def new_segments(metadata: dict[str, Any]) -> list[Segment]:
    """Segments for a converted picture's EXIF, XMP and IPTC. Pillow writes the profile and DPI."""
    segments = _parts(APP1, exif.PREFIX, metadata.get("exif", b""))
    if len(segments) > 1:
        raise Refusal("JPEG would lose its EXIF, which is over 64 KB. Keep its format.")
    if len(packet := metadata.get("xmp", b"")) > LONGEST_BODY - len(_XMP):
        segments += [(APP1, _XMP + xmp.link_to_extension(_digest(packet))), *_extension_segments(packet)]
    else:
        segments += _parts(APP1, _XMP, packet)
    if "iptc" in metadata:
        segments += _parts(APP13, _PHOTOSHOP, photoshop.from_iptc(metadata["iptc"]))
    return segments
