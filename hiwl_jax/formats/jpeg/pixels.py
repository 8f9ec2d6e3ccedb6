"""Decodes one JPEG image, and encodes new pixels the way that it was encoded.

simplejpeg decodes, because it reports damage that Pillow hides. Pillow encodes, because it takes any tables.
"""

import io
import math
import re
import struct
from typing import NamedTuple

import cv2
import numpy as np
from PIL import JpegImagePlugin

from hiwl_jax.formats.jpeg.segments import (
    ADOBE,
    APP0,
    SCAN,
    START,
    Layout,
    Segment,
    find,
    is_metadata,
    join,
    pack,
    split,
)
from hiwl_jax.formats.picture import Frame, Picture, Quantiser, from_pillow, refuse_depth
from hiwl_jax.formats.saving import save_with_pillow

_FRAME_MARKERS, _TABLES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}, 0xDB
_MODES = {1: ("L", "GRAY"), 3: ("RGBX", "RGBX"), 4: ("CMYK", "CMYK")}  # Ours and simplejpeg's, by channel count.
_SUBSAMPLINGS = [(1, 1), (2, 1), (2, 2)]  # Those that Pillow writes, in its numbering.
_UNTRANSFORMED, _YCCK = 0, 2
_PLAIN_JFIF = b"JFIF\0\1\1\0\0\1\0\1\0\0"
# Tables are stored along the block's diagonals, back and forth.
_ZIGZAG = sorted(range(64), key=lambda at: (diagonal := at // 8 + at % 8, at if diagonal % 2 else -at))
_STRAY_BYTES = re.compile(r"(\d+) extraneous bytes before marker 0x(..)")
_MOST_SPARE_BYTES = 16


class Coding(NamedTuple):
    """How an image is coded. `sampling` and `tables` have an entry for each channel."""

    width: int
    height: int
    sampling: list[tuple[int, int]]
    tables: list[list[int]]
    progressive: bool
    transform: int | None  # From Adobe's segment, if there is one.
    jfif: bool

    @property
    def subsampling(self) -> tuple[float, float]:
        """How far colour is shrunk across and down."""
        (across, down), (colour_across, colour_down) = (self.sampling * 2)[:2]
        return across / colour_across, down / colour_down

    @property
    def written_subsampling(self) -> int:
        return _SUBSAMPLINGS.index(self.subsampling) if self.subsampling in _SUBSAMPLINGS else 0  # type: ignore[arg-type]

    @property
    def quantiser(self) -> Quantiser:
        luma, chroma = np.array((self.tables * 2)[:2], np.float32)
        return Quantiser(luma, chroma, _SUBSAMPLINGS[self.written_subsampling])


def read_coding(segments: list[Segment]) -> Coding:
    marker, body = next((each for each in segments if each[0] in _FRAME_MARKERS), (0, b""))
    precision, height, width, channels = struct.unpack_from(">BHHB", body)
    if precision != 8 or marker & 3 == 3:
        raise refuse_depth(precision if precision != 8 else "lossless JPEG", "an ordinary JPEG, or a PNG or TIFF")
    if channels not in _MODES or not width * height:
        raise SyntaxError(f"it claims {width} x {height} pixels of {channels} channels")
    tables: dict[int, list[int]] = {}
    for definitions in find(segments, _TABLES):
        at = 0
        while at < len(definitions):
            layout = struct.Struct(">64H" if definitions[at] >> 4 else "64B")
            steps = np.array(layout.unpack_from(definitions, at + 1))
            tables[definitions[at] & 15] = steps[np.argsort(_ZIGZAG)].tolist()
            at += 1 + layout.size
    components = [struct.unpack_from("xBB", body, 6 + 3 * channel) for channel in range(channels)]
    return Coding(
        width,
        height,
        sampling=[divmod(factors, 16) for factors, _ in components],
        tables=[tables.get(number, []) for _, number in components],  # A table may also come just before its scan.
        progressive=marker & 3 == 2,
        transform=next((adobe[6] for adobe in find(segments, ADOBE, b"Adobe") if len(adobe) > 6), None),
        jfif=bool(find(segments, APP0, b"JFIF\0")),
    )


def _without_metadata(layout: Layout, coding: Coding) -> bytes:
    """The image with nothing left that a decoder could complain of, except for its pixels."""
    segments = [(APP0, _PLAIN_JFIF)] * coding.jfif
    for marker, body in layout.segments:
        if marker == SCAN and not coding.progressive:  # Some phones leave this unused range of coefficients at zero.
            body = body[:-3] + b"\0\x3f\0"
        if marker == ADOBE or not is_metadata(marker):
            segments.append((marker, body))
    return join(segments, layout.coded)


def _decode(plain: bytes, coding: Coding, reduction: int, strict: bool) -> Frame:
    import simplejpeg

    mode, colorspace = _MODES[len(coding.sampling)]
    height, width = math.ceil(coding.height / reduction), math.ceil(coding.width / reduction)
    try:
        pixels = simplejpeg.decode_jpeg(plain, colorspace, min_height=height, min_width=width, strict=strict)
    except ValueError as error:
        if "subsampling" not in str(error):
            raise
        # simplejpeg takes only the named kinds of subsampling. With no end marker, Pillow notices a sequential
        # image that is cut short; a few spare bytes let it finish one that is whole.
        ending = plain if coding.progressive or not strict else plain[:-2] + bytes(_MOST_SPARE_BYTES)
        return from_pillow(JpegImagePlugin.JpegImageFile(io.BytesIO(ending)))
    if mode == "CMYK":  # Ink is stored inverted.
        np.invert(pixels, out=pixels)
    return Frame(pixels, mode, reduction=reduction, full_size=(coding.height, coding.width))


def view(data: bytes, shortest_side: float) -> Frame:
    """As much of the image as can be decoded, shrunk by up to 8 while its shorter side stays this long."""
    coding = read_coding((layout := split(data)).segments)
    reduction = next((each for each in (8, 4, 2) if min(coding.width, coding.height) / each >= shortest_side), 1)
    return _decode(_without_metadata(layout, coding), coding, reduction, strict=False)


def _has_all_scans(layout: Layout, coding: Coding) -> bool:
    """Whether every coefficient of every channel is sent, down to its last bit."""
    finished = set()
    for scan in find(layout.segments, SCAN):
        first, last, bits = scan[-3:] if coding.progressive else (0, 63, 0)
        if not bits & 15:
            finished |= {(channel, index) for channel in scan[1:-3:2] for index in range(first, last + 1)}
    return len(finished) >= 64 * len(coding.sampling)


def decode(layout: Layout, coding: Coding, picture: Picture) -> Frame:
    """The whole image. Raises if any of its pixels are missing or cannot be decoded."""
    if not _has_all_scans(layout, coding):
        raise OSError("its last scans are missing")
    plain = _without_metadata(layout, coding)
    try:
        return _decode(plain, coding, 1, strict=True)
    except ValueError as error:
        if not (stray := _STRAY_BYTES.search(str(error))):
            raise
        # Cameras pad their pixels. But damage that makes the decoder finish early also leaves bytes over.
        count, at_end = int(stray[1]), stray[2] == "d9"
        if count > _MOST_SPARE_BYTES and not (at_end and len(set(layout.coded[-1][-count:])) <= 2):
            raise
        if not at_end:  # The decoder stops at its first complaint, so the rest goes unchecked.
            picture.note("it has stray bytes among its pixels, which may be damage")
    return _decode(plain, coding, 1, strict=False)


class _Room(bytes):
    """No bytes, but a length. As Pillow's `extra`, it enlarges the buffer that must hold a whole optimised image.

    Pillow allows 2 bytes a pixel, which fine noise at a high quality exceeds. Its only other setting is global.
    """

    size = 0

    def __len__(self) -> int:
        return self.size


def encode(frame: Frame, coding: Coding, metadata: list[Segment], optimise: bool) -> bytes:
    """An image of these pixels and segments, with the tables, subsampling and colour transform of `coding`."""
    if ycck := frame.mode == "CMYK" and coding.transform == _YCCK:  # Pillow writes only plain CMYK, and inverts it.
        colours = cv2.cvtColor(frame.pixels[..., :3], cv2.COLOR_RGB2YCrCb)[..., [0, 2, 1]]
        frame = Frame(np.dstack([255 - colours, frame.pixels[..., 3]]), "CMYK")
    tables = coding.tables.copy()
    while len(tables) > 1 and tables[-1] == tables[-2]:  # The last table serves all the remaining channels.
        tables.pop()
    room = _Room()
    room.size = 4 * coding.width * coding.height if optimise or coding.progressive else 0
    stored_as_rgb = len(coding.sampling) == 3 and coding.transform == _UNTRANSFORMED and not coding.jfif
    coded = save_with_pillow(
        [frame],
        "JPEG",
        qtables=tables,
        subsampling=coding.written_subsampling,
        progressive=coding.progressive,
        optimize=optimise,
        keep_rgb=stored_as_rgb and not coding.written_subsampling,
        extra=room,
    )
    segments, _, first_scan = split(coded, headers_only=True)
    own = [(marker, body[:-1] + b"\2" if marker == ADOBE and ycck else body) for marker, body in segments]
    return START + pack(metadata + [each for each in own if each[0] != APP0]) + memoryview(coded)[first_scan:]
