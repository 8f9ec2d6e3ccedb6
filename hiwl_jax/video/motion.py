"""Following the scene, so that the mark can lie on it like paint and not on the lens like dirt.

A clip is cut into *spans* of a few frames. The first frame of each is an *anchor*, for which the mark is drawn anew.
Nothing here depends on a key or a payload, so tracing can repeat it on the original.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import av
import cv2
import numpy as np

from hiwl_jax.mark.layout import clip_scale, tile_period
from hiwl_jax.search import coordinates
from hiwl_jax.video.planes import planar, thumbnail

SPAN = 16  # Frames.
_THUMBNAIL_AREA = 50_000
_GRID = 7  # Points are tracked on a grid of this many rows and columns.
_CHANGED = 3  # Levels, in a thumbnail.
_LEAST_CHANGED_SHARE = 0.04
_LEAST_MOVE = 0.15  # A thumbnail's pixels.
_STILL_SHARE, _LEAST_TRACKED_SHARE = 0.3, 0.2
_CUT_LEVELS, _CUT_RATIO = 12, 2.5
_STIRRED = 4, 14  # Levels of change: from where the mark starts to fade, to where it is at its faintest.
_FAINTEST = 0.25
_RESTLESS, _CALM = 0.25, 0.6  # Shares of the picture that stay with the mark.
_PHASES = 0.24 * np.array([[0, 0], [1, 0.3], [-0.4, 1], [-1, -0.6], [0.5, -1], [0.6, 0.9], [-0.9, 0.4]])  # Tiles.


class Moment(NamedTuple):
    """A frame, and where the scene has got to in it."""

    frame: av.VideoFrame
    grey: np.ndarray  # Its thumbnail.
    position: np.ndarray  # How far (x, y) the scene has moved since the last cut, in whole pixels.
    is_cut: bool  # Whether it starts a shot.


class Span(NamedTuple):
    """An anchor and the frames after it."""

    moments: list[Moment]
    phase: np.ndarray  # Whole pixels (x, y) by which the anchor's mark lies off the scene's position.
    gate: np.ndarray  # A gain for each place in the anchor, which is low where something moves across the mark.
    reach: np.ndarray  # The farthest (x, y) that the scene lies from the anchor's, while that anchor's mark shows.

    @property
    def shift(self) -> np.ndarray:
        """How far (x, y) the mark lies in the anchor from where a still picture would have it, in pixels."""
        return self.moments[0].position + self.phase


def _moved(grey: np.ndarray, move: np.ndarray) -> np.ndarray:
    if not move.any():
        return grey
    back = coordinates.translation(*-move)
    return coordinates.resample(grey, back, coordinates.whole(grey), cv2.INTER_LINEAR, cv2.BORDER_REPLICATE)


def _dominant_move(before: np.ndarray, after: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """How far most of a thumbnail has moved. A background that stands still outvotes what passes before it."""
    if np.count_nonzero(cv2.absdiff(before, after) > _CHANGED) < _LEAST_CHANGED_SHARE * before.size:
        return np.zeros(2)
    shares = (np.indices((_GRID, _GRID)).reshape(2, -1).T + 0.5) / _GRID
    points = np.ascontiguousarray(shares * before.shape[::-1], np.float32)
    found, tracked, _ = cv2.calcOpticalFlowPyrLK(
        before,
        after,
        points,
        points + guess.astype(np.float32),
        winSize=(15, 15),
        maxLevel=2,
        criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.02),
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        minEigThreshold=3e-4,
    )
    moves = (found - points)[tracked.ravel() > 0]
    if len(moves) < _LEAST_TRACKED_SHARE * len(points) or np.mean(np.hypot(*moves.T) < _LEAST_MOVE) > _STILL_SHARE:
        return np.zeros(2)
    return np.median(moves, 0).astype(float)


def _moments(frames: Iterable[av.VideoFrame]) -> Iterator[Moment]:
    position, speed, unrest = np.zeros(2), np.zeros(2), 0.0
    previous = reference = np.empty(0)
    for index, frame in enumerate(map(planar, frames)):
        grey = thumbnail(frame, _THUMBNAIL_AREA)
        if not (is_cut := grey.shape != previous.shape):
            # Against a frame that is kept until the scene moves, so that a slow drift adds up.
            speed = _dominant_move(reference, grey, speed)
            difference = cv2.norm(grey, _moved(previous, speed), cv2.NORM_L1) / grey.size
            is_cut, unrest = difference > max(_CUT_LEVELS, _CUT_RATIO * unrest), difference
        if is_cut:
            position, speed = np.zeros(2), np.zeros(2)
        position = position + speed * (frame.width // grey.shape[1])
        reference, previous = grey if is_cut or speed.any() or index % SPAN == 0 else reference, grey
        yield Moment(frame, grey, np.rint(position).astype(int), is_cut)


def _grouped(moments: Iterable[Moment]) -> Iterator[list[Moment]]:
    group: list[Moment] = []
    for moment in moments:
        if group and (moment.is_cut or len(group) == SPAN):
            yield group
            group = []
        group.append(moment)
    if group:
        yield group


def _stillness(anchor: Moment, others: list[Moment]) -> np.ndarray:
    """From 1 where the other frames show what the anchor does, once the scene's move is undone, to 0."""
    scale, change = anchor.frame.width // anchor.grey.shape[1], np.zeros_like(anchor.grey)
    for other in others:
        change = cv2.max(
            change, cv2.absdiff(anchor.grey, _moved(other.grey, (anchor.position - other.position) / scale))
        )
    # A sharp edge changes much for a move that the mark's long waves would not notice.
    contrast = cv2.morphologyEx(anchor.grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    stirred = cv2.blur(cv2.addWeighted(change, 1, contrast, -0.5, 0), (5, 5)).astype(np.float32)
    return cv2.blur(np.clip((_STIRRED[1] - stirred) / (_STIRRED[1] - _STIRRED[0]), 0, 1), (5, 5))


def spans(frames: Iterable[av.VideoFrame]) -> Iterator[Span]:
    """A clip's frames in spans. Where too little of the scene can be followed, each anchor's mark gets a new phase."""
    before: list[Moment] = []
    turns = itertools.cycle(_PHASES[np.r_[1 : len(_PHASES), 0]])
    phase = np.zeros(2, int)
    for group in _grouped(_moments(frames)):
        anchor = group[0]
        if anchor.is_cut:
            before, phase = [], np.zeros(2, int)
        # The outermost frames show little of this anchor's mark.
        stillness = _stillness(anchor, [*before[SPAN // 4 :: 4], *group[4::4]])
        share = float(stillness.mean())
        if before and share < _RESTLESS:
            size = anchor.frame.height, anchor.frame.width
            phase = np.rint(next(turns) * clip_scale(*size) * tile_period(*size)).astype(int)
        floor = np.interp(share, (_RESTLESS, _CALM), (1, _FAINTEST))
        reach = np.abs([each.position - anchor.position for each in (*before, *group)]).max(0)
        yield Span(group, phase, (floor + (1 - floor) * stillness).astype(np.float32), reach)
        before = group


def blend(span: Span, following: Span | None, index: int) -> tuple[float, float]:
    """The weights of a span's own mark and of the next anchor's, in one of its frames."""
    if following is None or following.moments[0].is_cut:
        return 1, 0
    share = index / len(span.moments)
    if np.array_equal(span.phase, following.phase):
        return 1 - share, share
    return math.cos(share * math.pi / 2), math.sin(share * math.pi / 2)  # Unrelated patterns add in power.
