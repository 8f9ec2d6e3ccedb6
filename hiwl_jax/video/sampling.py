"""The frames of a clip that are searched: two a second, and its keyframes, which a codec treats best."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import av
import numpy as np

from hiwl_jax.formats.picture import Frame
from hiwl_jax.mark.scenes import needed_scale
from hiwl_jax.video.clips import Clip, to_rgb

STEP = 0.5  # Seconds.


class Sample(NamedTuple):
    """One frame, as uint8 RGB that is `reduction` times smaller than `size`."""

    time: float
    image: np.ndarray
    size: tuple[int, int]  # Height and width.
    reduction: int
    is_keyframe: bool

    def as_frame(self) -> Frame:
        return Frame(self.image, "RGB", reduction=self.reduction, full_size=self.size)


def as_sample(time: float, frame: av.VideoFrame) -> Sample:
    reduction = max(1, int(1 / needed_scale(frame.height, frame.width)))
    image = to_rgb(frame, (math.ceil(frame.width / reduction), math.ceil(frame.height / reduction)))
    return Sample(time, image, (frame.height, frame.width), reduction, frame.key_frame)


def samples(clip: Clip, step: float = STEP, progress: bool = False) -> Iterator[Sample]:
    """A frame every `step` seconds, or sooner if it is a keyframe."""
    latest = -math.inf
    for time, frame in clip.frames(progress=progress):
        if time - latest >= (step / 2 if frame.key_frame else step) - 1e-3:
            yield as_sample(latest := time, frame)


def spread(clip: Clip, count: int, keyframes: bool = False) -> list[Sample]:
    """Up to `count` frames, evenly spread over a clip whose length may be unknown."""
    kept, step = list[Sample](), STEP / 2
    for time, frame in clip.frames(keyframes):
        if not kept or time - kept[-1].time >= step:
            kept.append(as_sample(time, frame))
        if len(kept) > 2 * count:
            kept, step = kept[::2], max(2 * step, kept[2].time - kept[0].time)
    chosen = np.unique(np.linspace(0, len(kept) - 1, count).round().astype(int))
    return list(itertools.compress(kept, np.isin(range(len(kept)), chosen)))
