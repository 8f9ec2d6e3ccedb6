"""Everyday edits, for seeing what a mark survives in one's own clip."""

import io
import itertools
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import NamedTuple

import av
import numpy as np
from PIL import Image

from hiwl_jax.mark.reading import Reading
from hiwl_jax.mark.stress import captioned, cropped
from hiwl_jax.mark.watermarker import Watermarker
from hiwl_jax.video.clips import Clip, reporting, to_rgb

SECONDS = 10  # Of the clip's start. A longer clip only reads more easily.
_SETTINGS = {"libx264": {"preset": "faster"}, "libvpx-vp9": {"b": "0", "cpu-used": "5", "row-mt": "1"}}


class Edit(NamedTuple):
    """A change to each frame, the frames that are kept, and how they are encoded."""

    change: Callable[[Image.Image], Image.Image] = lambda image: image
    crf: int = 30
    codec: str = "libx264"
    step: int = 1
    seconds: float = SECONDS


def _upright(image: Image.Image) -> Image.Image:
    margin = max(image.width - image.height * 9 // 16, 0) // 2
    return image.crop((margin, 0, image.width - margin, image.height))


EVERYDAY_EDITS = {
    "H.264 at CRF 23": Edit(crf=23),
    "H.264 at CRF 30": Edit(),
    "H.264 at CRF 40": Edit(crf=40),
    "VP9": Edit(crf=36, codec="libvpx-vp9"),
    "half the size": Edit(lambda image: image.reduce(2)),
    "cropped to 0.75": Edit(lambda image: cropped(image, 0.75)),
    "three seconds": Edit(seconds=3),
    "half the frame rate": Edit(step=2),
    "reframed upright": Edit(_upright),
    "captioned": Edit(captioned),
    "mirrored": Edit(lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)),
    "greyscale": Edit(lambda image: image.convert("L").convert("RGB")),
}


def edited(clip: Clip, edit: Edit) -> bytes:
    """The edited clip, as a Matroska file with no sound."""
    frames = itertools.takewhile(lambda each: each[0] < edit.seconds, clip.frames())
    file = io.BytesIO()
    with reporting("edit it"), av.open(file, "w", "matroska") as output:
        rate = Fraction(clip.rate / edit.step).limit_denominator(1001)
        stream = output.add_stream(edit.codec, rate, _SETTINGS[edit.codec] | {"crf": str(edit.crf)})
        assert isinstance(stream, av.VideoStream)
        for number, (_, frame) in enumerate(itertools.islice(frames, 0, None, edit.step)):
            pixels = np.asarray(edit.change(Image.fromarray(to_rgb(frame, (clip.width, clip.height)))))
            changed = av.VideoFrame.from_ndarray(pixels[: len(pixels) & ~1, : pixels.shape[1] & ~1].copy())
            if not number:
                stream.cctx.width, stream.cctx.height = changed.width, changed.height
            output.mux(stream.encode(changed))
        output.mux(stream.encode(None))
    return file.getvalue()


def opening(clip: Clip) -> bytes:
    """The clip's first seconds, encoded again at a high quality."""
    return edited(clip, Edit(crf=16))


def stress_clip(marker: Watermarker, marked: bytes) -> Iterator[tuple[str, Image.Image, Reading]]:
    """Each edit's name, the first frame of its result, and what reading that gave."""
    for name, edit in EVERYDAY_EDITS.items():
        copy = edited(Clip(marked), edit)
        _, first = next(Clip(copy).frames())
        yield name, Image.fromarray(to_rgb(first)), marker.read(copy)
