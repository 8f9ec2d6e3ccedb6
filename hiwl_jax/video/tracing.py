"""Tracing against a clip: finding the frames of the original that a suspect shows, and tracing those as pictures."""

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from hiwl_jax.formats.picture import Frame
from hiwl_jax.mark.cover import Cover
from hiwl_jax.mark.layout import Layout
from hiwl_jax.mark.painter import Painter
from hiwl_jax.mark.payload import Payload
from hiwl_jax.tracing.fingerprint import fingerprints
from hiwl_jax.tracing.index import Index, indexed_features
from hiwl_jax.tracing.matching import Match
from hiwl_jax.tracing.registration import find_features, register
from hiwl_jax.tracing.tracer import trace
from hiwl_jax.video.clips import Clip
from hiwl_jax.video.embedding import cover_of
from hiwl_jax.video.motion import Moment, Span, spans

_ANCHORS_TRIED = 2  # For each suspect frame.


class Pairing(NamedTuple):
    """A suspect frame, the frame of the original that it shows, and those whom the two name."""

    suspect: int  # Its place among the suspect's frames.
    cover: Cover
    time: float
    matches: list[Match]


def _spans(layout: Layout, painter: Painter, clip: Clip, serial: bytes) -> Iterator[tuple[Span, Cover]]:
    for span in spans(frame for _, frame in clip.frames()):
        yield span, cover_of(layout, painter, span.moments[0].frame, serial, span.shift)


def _likeliest_anchors(covers: Iterator[Cover], suspects: Sequence[np.ndarray]) -> dict[int, list[int]]:
    """The suspect frames to try against each span, by its number."""
    features, prints = zip(*((indexed_features(x.small), fingerprints(x.small)[0]) for x in covers), strict=True)
    index, chosen = Index(features, np.array(prints)), collections.defaultdict(list)
    for place, suspect in enumerate(suspects):
        for number in list(dict.fromkeys(each.number for each in index.search(suspect)))[:_ANCHORS_TRIED]:
            chosen[number].append(place)
    return chosen


def _nearest(moments: Sequence[Moment], span: Span, anchor: Cover, suspect: np.ndarray) -> Moment | None:
    """Of the frames around a span's anchor, the one whose moving parts are where the suspect has them."""
    if (registered := register(suspect, anchor.small, find_features(anchor.small))) is None:
        return None
    shown, seen = cv2.cvtColor(registered.image, cv2.COLOR_RGB2GRAY), registered.seen
    if seen.sum() < 2:
        return None
    origin, scale = span.moments[0].position, anchor.small.shape[1] / span.moments[0].frame.width

    def likeness(moment: Moment) -> float:
        move = np.c_[np.eye(2), scale * (origin - moment.position)]
        grey = cv2.warpAffine(cv2.resize(moment.grey, shown.shape[::-1]), move, shown.shape[::-1])
        centred = grey[seen] - grey[seen].mean()
        return float(abs(centred @ shown[seen]) / (np.linalg.norm(centred) + 1e-9))

    return max(moments, key=likeness)


def trace_clip(
    layout: Layout,
    painter: Painter,
    frames: Sequence[Frame],
    original: Clip,
    serial: bytes,
    payloads: Sequence[Payload],
    originals: int,
    significance: float,
) -> Iterator[Pairing]:
    """Traces each of a suspect's frames against the frames of the original that look most like it.

    No recipient's signs play a part in choosing those, so the p-values need only allow for their number.
    """
    suspects = [frame.to_rgb() for frame in frames]
    chosen = _likeliest_anchors((cover for _, cover in _spans(layout, painter, original, serial)), suspects)
    tests, before = originals * _ANCHORS_TRIED * len(suspects), list[Moment]()
    last, named = max(chosen, default=-1), set[int]()
    for number, (span, anchor) in zip(range(last + 1), _spans(layout, painter, original, serial), strict=False):
        # A frame has mostly the mark of the nearer anchor.
        half = (len(span.moments) + 1) // 2
        nearby = ([] if span.moments[0].is_cut else before) + span.moments[:half]
        for place in chosen.get(number, ()):
            if place not in named and (moment := _nearest(nearby, span, anchor, suspects[place])):
                cover = cover_of(layout, painter, moment.frame, serial, moment.position + span.phase)
                matches = trace([frames[place]], [cover], payloads, tests, significance)
                named |= {place} if matches else set()
                yield Pairing(place, cover, max((moment.frame.time or 0) - original.start, 0), matches)
        before = span.moments[half:]
