"""A decoded picture file, with all that is needed to write it again."""

import dataclasses
import io
import os
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image

from watermark_common.io.images import to_rgb

MOST_PIXELS = 200_540_160  # A "200 MP" phone's 16320 x 12288. For an animation, over all its frames.
MOST_FRAMES = 2000
PREVIEW_REMOVED = "its unmarked preview was removed"
SIGNATURE_REMOVED = "marking breaks its C2PA content signature, which was removed"
PALETTE_EXPANDED = "its palette became full colour, to make room for the mark"


class Quantiser(NamedTuple):
    """A JPEG's 64 steps for brightness and for colour, and how far its colour is shrunk across and down."""

    luma: np.ndarray
    chroma: np.ndarray
    subsampling: tuple[int, int]


class Frame(NamedTuple):
    """`pixels` (H, W, channels) are uint8 or uint16, and `mode` is L, LA, RGB, RGBX, RGBA or CMYK."""

    pixels: np.ndarray
    mode: str
    duration: float = 0  # Milliseconds.
    quantiser: Quantiser | None = None  # If it was saved so, and will be again.

    @property
    def has_alpha(self) -> bool:
        return self.mode.endswith("A")

    @property
    def deep(self) -> bool:
        return self.pixels.dtype != np.uint8

    def to_pillow(self) -> Image.Image:
        """An 8-bit frame as an image. Four channels share their memory with it."""
        height, width, _ = self.pixels.shape
        return Image.frombuffer(self.mode, (width, height), np.ascontiguousarray(self.pixels), "raw", self.mode, 0, 1)

    def to_rgb(self) -> np.ndarray:
        """uint8 (H, W, 3), over white where it is transparent."""
        frame = self._replace(pixels=cv2.convertScaleAbs(self.pixels, alpha=1 / 257)) if self.deep else self
        code = {"L": cv2.COLOR_GRAY2RGB, "RGBX": cv2.COLOR_RGBA2RGB}.get(self.mode)
        if code is not None:
            return cv2.cvtColor(frame.pixels, code)
        return np.ascontiguousarray(frame.pixels) if self.mode == "RGB" else to_rgb(frame.to_pillow())

    def unpadded(self) -> "Frame":
        return self._replace(pixels=self.pixels[..., :3], mode="RGB") if self.mode == "RGBX" else self


@dataclasses.dataclass
class Picture:
    """`metadata` holds icc_profile, exif, xmp, iptc and dpi, for any format to write.

    `native` is whatever else its own format needs. `notes` tell what will differ in the copy, and `extras` name the
    contents that a copy cannot hold.
    """

    frames: list[Frame]
    metadata: dict[str, Any] = dataclasses.field(default_factory=dict)
    plays: int = 1  # Of an animation; 0 is for ever.
    lossless: bool = True
    native: Any = None
    notes: list[str] = dataclasses.field(default_factory=list)
    extras: list[str] = dataclasses.field(default_factory=list)

    def note(self, text: str) -> None:
        self.notes += [text] * (text not in self.notes)


class Header(NamedTuple):
    width: int
    height: int
    frames: int = 1


def check_limits(header: Header) -> Header:
    width, height, frames = header
    if frames > MOST_FRAMES:
        raise ValueError(f"It has over {MOST_FRAMES} frames, which is the limit. Cut it into parts.")
    if width * height * frames > MOST_PIXELS:
        each = f" in each of {frames} frames" * (frames > 1)
        raise ValueError(f"It claims {width} x {height} pixels{each}, and the limit is 200 MP. Use a smaller copy.")
    return header


def refuse_depth(bits: int | str, way_out: str = "an 8-bit copy") -> ValueError:
    return ValueError(
        f"Its samples are {bits}{'-bit' * isinstance(bits, int)}, which cannot be marked and kept. Export {way_out}."
    )


def from_pillow(image: Image.Image) -> Frame:
    """The current frame. A palette or a transparent colour is spelled out."""
    if image.mode in ("P", "PA") or "transparency" in image.info:
        image = image.convert(("L" if image.mode in ("L", "LA") else "RGB") + "A" * image.has_transparency_data)
    if image.mode not in ("L", "LA", "RGB", "RGBA", "CMYK"):
        raise refuse_depth(1 if image.mode == "1" else f"in mode {image.mode}", "an 8-bit grey or RGB copy")
    pixels = np.asarray(image)  # This also loads a WebP frame's duration.
    return Frame(pixels.reshape(image.height, image.width, -1), image.mode, image.info.get("duration") or 0)


def save_with_pillow(frames: list[Frame], format: str, **options: Any) -> bytes:
    first, *rest = (frame.to_pillow() for frame in frames)
    if rest:
        options = {"save_all": True, "append_images": rest, "duration": [frame.duration for frame in frames]} | options
    # Pillow lets other threads run only while it encodes into a real file.
    with os.fdopen(os.memfd_create("picture"), "w+b", 0) if hasattr(os, "memfd_create") else io.BytesIO() as file:
        first.save(file, format, **options)
        file.seek(0)
        return file.read()


def as_large_as(size: int | None, qualities: Iterable[int], encode: Callable[[int], bytes]) -> bytes:
    """Lossy files do not record their quality, so this takes the lowest that nearly gives the original's size."""
    for quality in qualities:
        if len(saved := encode(quality)) >= 0.9 * (size or 0):
            break
    return saved
