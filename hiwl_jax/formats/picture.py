"""A decoded picture file, with all that is needed to write it again."""

import dataclasses
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageSequence

from hiwl_jax.formats.errors import Refusal
from watermark_common.io.images import to_rgb

MOST_PIXELS = 200_540_160  # A "200 MP" phone's 16320 x 12288. For an animation, over all its frames.
MOST_FRAMES = 2000
PREVIEW_REMOVED = "its unmarked preview was removed"
SIGNATURE_REMOVED = "marking breaks its C2PA content signature, which was removed"
PALETTE_EXPANDED = "its palette became full colour, to make room for the mark"
VIDEO = "a motion photo's video"
VIDEO_START = re.compile(rb"ftyp(?<=\0\0\0.ftyp)", re.DOTALL)  # The first box of an MP4 or QuickTime file.
_FRAMES_VIEWED = 3
_MOST_MENTIONS = 20
_LARGEST_DETAIL = 4096  # Bytes. Unknown data of up to this size is taken for a program's settings, and not for content.
_PADDING = b"\0\xff\r\n "
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_TO_RGB = {"L": cv2.COLOR_GRAY2RGB, "RGBX": cv2.COLOR_RGBA2RGB}
_BAND_PIXELS = 1 << 20


def _bands(pixels: np.ndarray) -> Iterator[slice]:
    """Runs of rows to work on in turn, so that a large picture needs no large temporary arrays."""
    rows = max(1, _BAND_PIXELS // pixels.shape[1])
    return (slice(top, top + rows) for top in range(0, len(pixels), rows))


class Quantiser(NamedTuple):
    """How a JPEG rounds: its 64 steps for brightness and for colour, and how far colour is shrunk across and down."""

    luma: np.ndarray
    chroma: np.ndarray
    subsampling: tuple[int, int]


class Frame(NamedTuple):
    """The pixels of a still picture, of a page, or of one moment of an animation.

    `pixels` (H, W, channels) are uint8 or uint16, and `mode` is L, LA, RGB, RGBX, RGBA or CMYK. X is padding, and
    alpha is never premultiplied.
    """

    pixels: np.ndarray
    mode: str
    duration: float = 0  # Milliseconds.
    quantiser: Quantiser | None = None  # If it was saved so, and will be again.
    reduction: int = 1  # How many times smaller than in the file each side was decoded, rounded up.
    full_size: tuple[int, int] | None = None  # Its height and width in the file, if it may have been reduced.

    @property
    def has_alpha(self) -> bool:
        return self.mode.endswith("A")

    @property
    def deep(self) -> bool:
        """Whether its samples have 16 bits."""
        return self.pixels.dtype != np.uint8

    def to_pillow(self) -> Image.Image:
        """An 8-bit frame as an image. Four channels share their memory with it."""
        height, width, _ = self.pixels.shape
        return Image.frombuffer(self.mode, (width, height), np.ascontiguousarray(self.pixels), "raw", self.mode, 0, 1)

    def to_rgb(self) -> np.ndarray:
        """uint8 (H, W, 3), over white where it is transparent."""
        if self.mode == "RGB" and not self.deep:
            return np.ascontiguousarray(self.pixels)
        rgb = np.empty((*self.pixels.shape[:2], 3), np.uint8)
        for rows in _bands(self.pixels):
            band = (
                np.atleast_3d(cv2.convertScaleAbs(self.pixels[rows], alpha=1 / 257)) if self.deep else self.pixels[rows]
            )
            if self.mode in _TO_RGB:
                cv2.cvtColor(band, _TO_RGB[self.mode], rgb[rows])
            else:
                rgb[rows] = band if self.mode == "RGB" else to_rgb(Frame(band, self.mode).to_pillow())
        return rgb

    def unpadded(self) -> Frame:
        """The frame without its padding channel, if it has one."""
        return self._replace(pixels=self.pixels[..., :3], mode="RGB") if self.mode == "RGBX" else self


class Motion(NamedTuple):
    """A motion photo's `tail`: all that follows its still, from `start` in the file. It has a video in each span."""

    tail: bytes
    start: int
    spans: list[slice]
    marked: tuple[bytes, ...] = ()  # The videos to write. Without them, a copy is a plain still.

    @property
    def videos(self) -> list[bytes]:
        return [self.tail[span] for span in self.spans]


def _mention(mentioned: list[str], text: str) -> None:
    """Adds the text once. A file with countless odd parts still gets a short report."""
    text = text if len(mentioned) < _MOST_MENTIONS or text in (VIDEO, SIGNATURE_REMOVED, *mentioned) else "more"
    if text not in mentioned:
        mentioned.append(text)


@dataclasses.dataclass
class Picture:
    """A decoded file: its frames, and all else that is needed to write it again.

    Attributes:
        metadata: What any format might hold: `icc_profile`, `exif` (with no prefix), `xmp` and `iptc` as bytes, `dpi`,
            `text` as pairs of keyword and text, and the colour space as `code_points` or `calibration`.
        native: Whatever else its own format needs. It is None once the picture is converted.
        motion: A motion photo's videos, if the format can hold them again.
        notes: How the copy will differ from the original, besides the mark.
        extras: Contents that the copy cannot hold. Leaving them out needs the user's consent.
        native_extras: Contents that only its own format holds. Converting makes them extras.
        native_details: Settings and the like that only its own format holds. Converting notes their loss.
    """

    frames: list[Frame]
    metadata: dict[str, Any] = dataclasses.field(default_factory=dict)
    plays: int = 1  # Of an animation; 0 is for ever.
    lossless: bool = True
    native: Any = None
    motion: Motion | None = None
    notes: list[str] = dataclasses.field(default_factory=list)
    extras: list[str] = dataclasses.field(default_factory=list)
    native_extras: list[str] = dataclasses.field(default_factory=list)
    native_details: list[str] = dataclasses.field(default_factory=list)

    def note(self, text: str) -> None:
        _mention(self.notes, text)

    def add_extra(self, name: str) -> None:
        _mention(self.extras, name)

    def add_text(self, keyword: str, content: bytes) -> None:
        """Records text whose encoding is not stated, or often misstated: UTF-8 if it can be, and otherwise Latin-1."""
        try:
            text = content.decode()
        except UnicodeDecodeError:
            text = content.decode("latin-1")
        self.metadata.setdefault("text", []).append((keyword, text.rstrip("\0")))

    def leave_out(self, name: str, content: bytes) -> None:
        """Accounts for data of unknown meaning that the copy will not have. Mere padding counts for nothing."""
        if VIDEO_START.search(content):
            self.add_extra(VIDEO)
        elif (size := len(content.strip(_PADDING))) > _LARGEST_DETAIL:
            self.add_extra(name)
        elif size:
            self.note(f"left out {name}")

    def keep_natively(self, name: str, content: bytes) -> None:
        """Accounts for data of unknown meaning that only a copy in the same format will have."""
        if size := len(content.strip(_PADDING)):
            (self.native_extras if size > _LARGEST_DETAIL else self.native_details).append(name)


def printable(name: bytes) -> str:
    """The name of a chunk, box or segment, safe to put in a message."""
    return re.sub(rb"[^\w .-]", b"?", name[:24]).decode().strip()


class Header(NamedTuple):
    """A file's size as it declares it. Of pages that differ, it gives the largest."""

    width: int
    height: int
    frames: int = 1


def check_limits(header: Header) -> Header:
    """Returns the header, or raises ValueError if the file is too large to decode."""
    width, height, frames = header
    if frames > MOST_FRAMES:
        raise Refusal(f"It has over {MOST_FRAMES} frames, which is the limit. Cut it into parts.")
    if width * height * frames > MOST_PIXELS:
        each = f" in each of {frames} frames" * (frames > 1)
        raise Refusal(f"It claims {width} x {height} pixels{each}, and the limit is 200 MP. Use a smaller copy.")
    return header


def refuse_depth(bits: int | str, way_out: str = "an 8-bit copy") -> Refusal:
    """The error for a kind of sample that a marked copy could not keep."""
    return Refusal(
        f"Its samples are {bits}{'-bit' * isinstance(bits, int)}, which cannot be marked and kept. Export {way_out}."
    )


def from_pillow(image: Image.Image) -> Frame:
    """A Pillow image's current frame. A palette becomes full colour, and a transparent colour becomes alpha."""
    if image.mode in ("P", "PA") or "transparency" in image.info:
        image = image.convert(("L" if image.mode in ("L", "LA") else "RGB") + "A" * image.has_transparency_data)
    if image.mode not in ("L", "LA", "RGB", "RGBA", "CMYK"):
        raise refuse_depth(1 if image.mode == "1" else f"in mode {image.mode}", "an 8-bit grey or RGB copy")
    pixels = np.asarray(image)  # This also loads a WebP frame's duration.
    return Frame(pixels.reshape(image.height, image.width, -1), image.mode, image.info.get("duration") or 0)


def from_array(pixels: np.ndarray, duration: float = 0) -> Frame:
    """Grey or RGB pixels, with or without alpha, as a frame."""
    pixels = np.atleast_3d(pixels)
    return Frame(pixels, _MODES[pixels.shape[2]], duration)


def all_frames(image: Image.Image, count: int) -> list[Frame]:
    """Every frame of an animation that declares `count` of them."""
    frames = [from_pillow(frame) for frame in ImageSequence.Iterator(image)]
    if len(frames) < count:
        raise EOFError(f"it has {len(frames)} of its {count} frames")
    return frames


def spread(count: int) -> list[int]:
    """Which of an animation's frames are searched for a mark: the first, the middle one and the last."""
    return np.unique(np.linspace(0, count - 1, _FRAMES_VIEWED).astype(int)).tolist()


def view_with_pillow(image: Image.Image, indices: list[int]) -> Iterator[Frame]:
    """These frames for reading, also where their kind of sample could not be marked."""
    for index in indices:
        image.seek(index)
        if image.mode.startswith("I;16"):
            yield from_array(np.asarray(image).astype(np.uint16))
        else:
            yield from_pillow(image.convert("L") if image.mode in ("1", "I", "F") else image)


def scale_by_alpha(colours: np.ndarray, alpha: np.ndarray, power: int) -> None:
    """Premultiplies colours in place if `power` is 1, and undoes that if it is -1."""
    top = np.iinfo(colours.dtype).max
    for rows in _bands(colours):
        band, opacity = colours[rows], alpha[rows] / np.float32(top)
        band[:] = np.rint(band * (opacity if power > 0 else 1 / opacity.clip(1 / top))).clip(0, top)
