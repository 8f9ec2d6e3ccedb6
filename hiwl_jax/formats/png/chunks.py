"""A PNG's chunks: splitting a file into them, cleaning an original's, and making new ones for a converted picture."""

import re
import struct
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from hiwl_jax.formats.errors import Refusal
from hiwl_jax.formats.metadata import exif, photoshop, xmp
from hiwl_jax.formats.metadata.colour import Calibration, CodePoints
from hiwl_jax.formats.metadata.previews import blank_jpegs
from hiwl_jax.formats.picture import SIGNATURE_REMOVED, Picture, printable

SIGNATURE = b"\x89PNG\r\n\x1a\n"
PIXEL_CHUNKS = {b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"acTL", b"fcTL", b"fdAT", b"IEND"}
_COLOUR_CHUNKS = {b"cICP", b"iCCP", b"sRGB", b"gAMA", b"cHRM"}
# A name that ends in a capital says that the chunk depends on the pixels. These still hold once they are marked.
_STILL_TRUE = {*_COLOUR_CHUNKS, b"bKGD", b"tIME", b"mDCV", b"cLLI", b"sCAL", b"pCAL", b"sTER"}
_OF_OLD_PIXELS = {b"hIST", b"sBIT", b"sPLT", b"iDOT", b"dSIG"}
_EXTRAS = dict.fromkeys((b"mkBF", b"mkBS", b"mkBT", b"mkTS", b"prVW"), "Fireworks layers")
_EXTRAS |= dict.fromkeys((b"gmAP", b"gdAT"), "an HDR gain map")
_XMP, _RAW_PROFILE = b"XML:com.adobe.xmp", b"Raw profile type "
_HEX_BLOCK = re.compile(rb"\n.*\n *\d+\n(?:\s*+[0-9a-fA-F]{2})*+\s*")
_MOST_INFLATED = 1 << 26
_METRES_PER_INCH, _FIXED_POINT = 0.0254, 100_000


class Chunk(NamedTuple):
    """A chunk in a file. `whole` runs from its length to its checksum."""

    kind: bytes
    whole: memoryview

    @property
    def body(self) -> memoryview:
        return self.whole[8:-4]


def split(data: bytes) -> Iterator[Chunk]:
    at, kind = len(SIGNATURE), b""
    while at + 12 <= len(data) and kind != b"IEND":
        size, kind = struct.unpack_from(">I4s", data, at)
        yield Chunk(kind, memoryview(data)[at : (at := at + 12 + size)])


def pack(kind: bytes, body: bytes) -> bytes:
    return len(body).to_bytes(4) + kind + body + zlib.crc32(body, zlib.crc32(kind)).to_bytes(4)


def _text_chunk(keyword: bytes, text: bytes) -> bytes:
    return pack(b"iTXt", keyword + bytes(5) + text)


class _Cleaner:
    """Goes through one file's chunks, and records what they say in its picture."""

    def __init__(self, picture: Picture) -> None:
        self._picture, self._allowance = picture, _MOST_INFLATED

    def inflate(self, packed: bytes) -> bytes:
        self._allowance -= len(text := zlib.decompressobj().decompress(packed, self._allowance + 1))
        if self._allowance < 0:
            raise Refusal(f"It holds over {_MOST_INFLATED >> 20} MB of text or profiles. Export a copy with less.")
        return text

    def _raw_profile(self, name: bytes, text: bytes) -> bytes:
        """Cleans a block of metadata that ImageMagick or GIMP wrote as hex digits."""
        picture, (_, label, _, digits) = self._picture, text.split(b"\n", 3)
        block = bytes.fromhex(digits.decode())
        if name in (b"exif", b"APP1") and block.startswith((exif.PREFIX, b"II", b"MM")):
            cleaned = exif.PREFIX * block.startswith(exif.PREFIX) + exif.clean(block, picture)
            picture.metadata.setdefault("exif", cleaned.removeprefix(exif.PREFIX))
        elif name == b"xmp":
            picture.metadata.setdefault("xmp", cleaned := xmp.clean(block, picture))
        elif block.startswith(b"8BIM"):
            cleaned = photoshop.clean(block, picture)
        elif name in (b"iptc", b"icc", b"icm"):
            picture.metadata.setdefault("iptc" if name == b"iptc" else "icc_profile", cleaned := block)
        else:
            cleaned = xmp.clean(blank_jpegs(block, picture), picture)
            picture.native_details.append(f"its {printable(name)} profile")
        if cleaned == block:
            return text
        return b"\n%s\n%8d\n%s\n" % (label, len(cleaned), cleaned.hex("\n", -36).encode())

    def text(self, kind: bytes, body: bytes) -> bytes:
        """The chunk to write for a text chunk, which may also hold XMP or other metadata."""
        picture, (keyword, _, text) = self._picture, body.partition(b"\0")
        try:
            if kind == b"iTXt":
                text = self.inflate(text[2:].split(b"\0", 2)[2]) if text[0] else text[2:].split(b"\0", 2)[2]
            elif kind == b"zTXt":
                text = self.inflate(text[1:])
        except zlib.error, IndexError:  # No viewer can read it either.
            picture.native_details.append("a damaged text chunk")
            return pack(kind, body)
        cleaned = text
        if keyword == _XMP:
            cleaned = picture.metadata["xmp"] = xmp.clean(text, picture)
        elif keyword.startswith(_RAW_PROFILE) and _HEX_BLOCK.fullmatch(text):
            cleaned = self._raw_profile(keyword.removeprefix(_RAW_PROFILE), text)
        else:
            picture.add_text(keyword.decode("latin-1"), text)
        return pack(kind, body) if cleaned == text else _text_chunk(keyword, cleaned)

    def colour_space(self, bodies: dict[bytes, bytes]) -> None:
        """Of the chunks that state the colour space, cICP overrules iCCP, then come sRGB, and gAMA with cHRM."""
        metadata = self._picture.metadata
        if len(code_points := bodies.get(b"cICP", b"")) == 4:
            metadata["code_points"] = CodePoints(*code_points[:2])
            if not code_points[3]:
                metadata["narrow range of levels"] = True  # No other format is written so, so converting is refused.
        if b"iCCP" in bodies:
            metadata["icc_profile"] = self.inflate(bodies[b"iCCP"].partition(b"\0")[2][1:])
        if "icc_profile" not in metadata and b"sRGB" not in bodies:
            gamma = int.from_bytes(bodies.get(b"gAMA", b"")[:4])
            calibration = Calibration(gamma=_FIXED_POINT / gamma if gamma else None)
            if len(bodies.get(b"cHRM", b"")) == 32 and all((points := struct.unpack(">8I", bodies[b"cHRM"]))[1::2]):
                calibration = calibration._replace(chromaticities=tuple(each / _FIXED_POINT for each in points))
            metadata["calibration"] = calibration


def clean(chunks: list[Chunk], picture: Picture) -> bytes:
    """The chunks, other than pixels, that a marked copy keeps. What they say also goes into the picture's metadata."""
    cleaner, kept = _Cleaner(picture), []
    bodies = {chunk.kind: bytes(chunk.body) for chunk in chunks if chunk.kind in (*_COLOUR_CHUNKS, b"PLTE")}
    for kind, body in ((chunk.kind, bytes(chunk.body)) for chunk in chunks if chunk.kind not in PIXEL_CHUNKS):
        name = f"its {printable(kind)} chunk"
        if kind == b"caBX":
            picture.note(SIGNATURE_REMOVED)
        elif kind in _EXTRAS:
            picture.add_extra(_EXTRAS[kind])
        elif kind in _OF_OLD_PIXELS:
            picture.note(f"left out {name}, which described the unmarked pixels")
        elif kind[3:].isupper() and kind not in _STILL_TRUE:
            picture.leave_out(name, body)
        elif kind in (b"tEXt", b"zTXt", b"iTXt"):
            kept.append(cleaner.text(kind, body))
        elif kind == b"eXIf":
            picture.metadata["exif"] = exif.clean(body, picture)
            kept.append(pack(kind, picture.metadata["exif"]))
        elif kind == b"pHYs" and body[8:] == b"\1":
            picture.metadata["dpi"] = tuple(_METRES_PER_INCH * each for each in struct.unpack_from(">II", body))
            kept.append(pack(kind, body))
        elif kind in _COLOUR_CHUNKS or (kind == b"pHYs" and body[:4] == body[4:8]):
            kept.append(pack(kind, body))
        else:
            if kind == b"bKGD" and len(body) == 1:  # It names a colour in the palette, which goes.
                body = struct.pack(">3H", *bodies.get(b"PLTE", b"")[3 * body[0] :][:3].ljust(3, b"\0"))
            kept.append(pack(kind, body := blank_jpegs(body, picture)))
            picture.keep_natively(name, body)
    cleaner.colour_space(bodies)
    return b"".join(kept)


def new_chunks(metadata: dict[str, Any]) -> bytes:
    """The chunks for a converted picture's metadata."""
    makers = {
        "code_points": lambda code_points: pack(b"cICP", bytes([*code_points, 0, 1])),  # RGB, at full range.
        "icc_profile": lambda profile: pack(b"iCCP", b"ICC profile\0\0" + zlib.compress(profile)),
        "exif": lambda block: pack(b"eXIf", block),
        "xmp": lambda packet: _text_chunk(_XMP, packet),
        "text": lambda pairs: b"".join(_text_chunk(keyword.encode(), text.encode()) for keyword, text in pairs),
        "dpi": lambda dpi: pack(b"pHYs", struct.pack(">IIB", *(round(each / _METRES_PER_INCH) for each in dpi), 1)),
    }
    return b"".join(make(metadata[name]) for name, make in makers.items() if name in metadata)
