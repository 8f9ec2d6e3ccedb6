"""PNG and APNG. New pixel chunks go among the original's other chunks."""

import io
import struct
import zlib
from typing import NamedTuple

from PIL import Image, ImageSequence, PngImagePlugin

from hiwl_jax.formats import opencv
from hiwl_jax.formats.picture import (
    PALETTE_EXPANDED,
    SIGNATURE_REMOVED,
    Header,
    Picture,
    from_pillow,
    refuse_depth,
    save_with_pillow,
)
from hiwl_jax.formats.previews import EXIF_PREFIX, blank_jpegs, clean_exif, clean_xmp

Chunk = tuple[bytes, bytes]
_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PIXEL_CHUNKS = {b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"acTL", b"fcTL", b"fdAT", b"IEND"}
_STALE_CHUNKS = {b"hIST", b"sBIT", b"iDOT"}  # They describe the old samples, or their place in the file.
_GREY, _PALETTE, _GREY_ALPHA = 0, 3, 4
_XMP = b"XML:com.adobe.xmp"
_LONGEST_TEXT = 1 << 26


class _Native(NamedTuple):
    chunks: list[Chunk]
    has_poster: bool  # An animation's still picture, for viewers that do not animate.


def _split(data: bytes) -> list[Chunk]:
    chunks: list[Chunk] = []
    at = len(_SIGNATURE)
    while at + 12 <= len(data) and not (chunks and chunks[-1][0] == b"IEND"):
        size, kind = struct.unpack_from(">I4s", data, at)
        chunks.append((kind, data[at + 8 : at + 8 + size]))
        at += 12 + size
    return chunks


def _join(chunks: list[Chunk]) -> bytes:
    parts = [_SIGNATURE]
    for kind, body in chunks:
        parts += [len(body).to_bytes(4), kind, body, zlib.crc32(body, zlib.crc32(kind)).to_bytes(4)]
    return b"".join(parts)


def _pixels_only(data: bytes) -> bytes:
    """Decoders see none of the metadata, so none that is huge or malformed can stop them."""
    parts, at = [_SIGNATURE], len(_SIGNATURE)
    for kind, body in _split(data):
        parts += [data[at : at + 12 + len(body)]] * (kind in _PIXEL_CHUNKS)
        at += 12 + len(body)
    return b"".join(parts)


def open_pillow(data: bytes) -> Image.Image:
    return PngImagePlugin.PngImageFile(io.BytesIO(_pixels_only(data)))


def header(data: bytes) -> Header:
    animation = next((body for kind, body in _split(data) if kind == b"acTL"), b"\1")
    width, height = struct.unpack_from(">II", data, 16)
    return Header(width, height, max(1, int.from_bytes(animation[:4])))


def _inflate(packed: bytes) -> bytes:
    text = (inflater := zlib.decompressobj()).decompress(packed, _LONGEST_TEXT)
    if inflater.unconsumed_tail:
        raise ValueError(f"It holds a text or profile of over {_LONGEST_TEXT >> 20} MB. Export a copy without that.")
    return text


def _cleaned_text(kind: bytes, body: bytes, picture: Picture) -> Chunk:
    """Text chunks may hold XMP, or as hex digits, the blocks that ImageMagick and GIMP call raw profiles."""
    name, _, text = body.partition(b"\0")
    if name != _XMP and not name.startswith(b"Raw profile type"):
        return kind, body
    if kind == b"iTXt":
        text = _inflate(text[2:].split(b"\0", 2)[2]) if text[0] else text[2:].split(b"\0", 2)[2]
    elif kind == b"zTXt":
        text = _inflate(text[1:])
    if name == _XMP:
        cleaned = picture.metadata["xmp"] = clean_xmp(text, picture)
    else:
        *heading, digits = text.split(b"\n", 3)
        block = bytes.fromhex(digits.decode())
        cleaned_block = clean_xmp(blank_jpegs(block, picture), picture)
        cleaned = text if cleaned_block == block else b"\n".join([*heading, cleaned_block.hex("\n", -36).encode(), b""])
    return (kind, body) if cleaned == text else (b"iTXt", name + bytes(5) + cleaned)


def _keep_chunks(data: bytes, picture: Picture) -> list[Chunk]:
    chunks, kept = _split(data), []
    for kind, body in chunks:
        if kind == b"caBX":
            picture.note(SIGNATURE_REMOVED)
        elif kind == b"eXIf":
            kept.append((kind, clean_exif(body, picture)))
            picture.metadata["exif"] = EXIF_PREFIX + kept[-1][1]
        elif kind in (b"tEXt", b"zTXt", b"iTXt"):
            kept.append(_cleaned_text(kind, body, picture))
        elif kind == b"bKGD" and len(body) == 1:
            colour = dict(chunks).get(b"PLTE", b"")[3 * body[0] :][:3].ljust(3, b"\0")
            kept.append((kind, struct.pack(">3H", *colour)))
        elif kind in (b"mkBT", b"mkTS"):
            picture.extras = ["Fireworks layers"]
        elif kind not in _PIXEL_CHUNKS | _STALE_CHUNKS:
            kept.append((kind, body))
        if kind == b"iCCP":
            picture.metadata["icc_profile"] = _inflate(body.partition(b"\0")[2][1:])
        elif kind == b"pHYs" and body[8:] == b"\1":
            picture.metadata["dpi"] = tuple(0.0254 * each for each in struct.unpack_from(">II", body))
    return kept


def decode(data: bytes) -> Picture:
    depth, colours = data[24:26]
    image, picture = open_pillow(data), Picture([])
    if depth == 1 or (depth < 8 and colours == _GREY):
        raise refuse_depth(depth)
    if depth == 16:
        if colours == _GREY_ALPHA or (colours == _GREY and "transparency" in image.info) or header(data).frames > 1:
            raise refuse_depth("16-bit and animated, or 16-bit grey with transparency", "a still RGBA copy")
        picture.frames = [opencv.decode(_pixels_only(data))]
    else:
        picture.frames = [from_pillow(frame) for frame in ImageSequence.Iterator(image)]
    if colours == _PALETTE:
        picture.note(PALETTE_EXPANDED)
    picture.plays = image.info.get("loop", 1)
    picture.native = _Native(_keep_chunks(data, picture), bool(image.info.get("default_image")))
    return picture


def _new_chunks(metadata: dict) -> list[Chunk]:
    makers = {
        "icc_profile": lambda profile: (b"iCCP", b"ICC profile\0\0" + zlib.compress(profile)),
        "exif": lambda exif: (b"eXIf", exif.removeprefix(EXIF_PREFIX)),
        "xmp": lambda xmp: (b"iTXt", _XMP + bytes(5) + xmp),
        "dpi": lambda dpi: (b"pHYs", struct.pack(">IIB", *(round(each / 0.0254) for each in dpi), 1)),
    }
    return [make(metadata[name]) for name, make in makers.items() if name in metadata]


def encode(picture: Picture) -> bytes:
    chunks, has_poster = picture.native or _Native(_new_chunks(picture.metadata), False)
    frames = [frame.unpadded() for frame in picture.frames]
    if len(frames) == 1 and frames[0].mode != "LA":
        coded = opencv.encode(frames[0], ".png")  # Several times as fast as Pillow, and no larger on a marked picture.
    else:
        durations = [frame.duration for frame in frames[has_poster:]]
        coded = save_with_pillow(frames, "PNG", loop=picture.plays, default_image=has_poster, duration=durations)
    after_header = len(_SIGNATURE) + 25
    return coded[:after_header] + _join(chunks)[len(_SIGNATURE) :] + coded[after_header:]
