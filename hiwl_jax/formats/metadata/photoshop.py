"""Photoshop's block of numbered resources in a JPEG or TIFF. It holds IPTC records, paths, settings and a thumbnail."""

import struct

from hiwl_jax.formats.metadata.previews import blank_jpegs
from hiwl_jax.formats.picture import PREVIEW_REMOVED, Picture

_IPTC, _IPTC_DIGEST, _THUMBNAILS, _PATHS = 1028, 1061, (1033, 1036), range(2000, 2998)
_SIGNATURES = b"8BIM", b"MeSa", b"PHUT", b"AgHg", b"DCSR"


def clean(block: bytes, picture: Picture) -> bytes:
    """The block less its thumbnails. Its IPTC records also go into the picture's metadata."""
    kept, at = [], 0
    while block.startswith(_SIGNATURES, at) and at + 12 <= len(block):
        number = int.from_bytes(block[at + 4 : at + 6])
        start = at + 6 + (block[at + 6] + 2) // 2 * 2 + 4  # After a name, padded to an even length, and the size.
        size = int.from_bytes(block[start - 4 : start])
        end = start + size + size % 2
        if number in _THUMBNAILS:
            picture.note(PREVIEW_REMOVED)
        else:
            kept.append(block[at:end])
        if number == _IPTC:
            picture.metadata["iptc"] = block[start : start + size]
        elif number in _PATHS:
            picture.native_extras.append("Photoshop paths")
        elif number not in (_IPTC_DIGEST, *_THUMBNAILS):
            picture.native_details.append("Photoshop's settings")
        at = end
    return blank_jpegs(b"".join([*kept, block[at:]]), picture)  # One resource is a copy of the EXIF block.


def from_iptc(iptc: bytes) -> bytes:
    return struct.pack(">4sHHI", b"8BIM", _IPTC, 0, len(iptc)) + iptc + bytes(len(iptc) % 2)
