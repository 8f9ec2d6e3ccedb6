"""Marking a stream of frames: a residual is drawn for each anchor, and the frames between slide and blend two."""

import itertools
from collections.abc import Iterable, Iterator

import av
import cv2
import numpy as np

from hiwl_jax.formats.picture import Frame
from hiwl_jax.mark.cover import Cover
from hiwl_jax.mark.layout import TILE, Layout, clip_scale, tile_period
from hiwl_jax.mark.painter import Painter
from hiwl_jax.mark.payload import Message
from hiwl_jax.search import coordinates
from hiwl_jax.video.clips import to_rgb
from hiwl_jax.video.motion import Span, blend, spans
from hiwl_jax.video.planes import Planes

LOWEST_PSNR = 45.0
_MOST_POWER = 255**2 / 10 ** ((LOWEST_PSNR + 0.1) / 10) - 1 / 6  # Rounding two frames to RGB adds a sixth.
# A video codec wipes a faint mark off plain ground, so the mask is flatter than a picture's, and its ceilings higher.
_MASK_POWER, _HEADROOM = 0.8, 2.0
_TRIAL_LEVELS, _FEEDBACK = 1.3, 0.6
_UNSURE = 0.4  # A sketch value nearer to zero keeps the sign that the last anchor gave it.


def cover_of(layout: Layout, painter: Painter, frame: av.VideoFrame, serial: bytes, shift: np.ndarray) -> Cover:
    """A frame as a cover, with the mark moved by `shift` pixels."""
    size = frame.height, frame.width
    factor = min(TILE / (clip_scale(*size) * tile_period(*size, layout.tiles)), 1)
    small = to_rgb(frame, (round(factor * frame.width), round(factor * frame.height)))
    return Cover(layout, painter, Frame(small, "RGB"), serial, size, shift)


def _steadied(cover: Cover, earlier: Cover) -> np.ndarray:
    """The cover's sketch, but the earlier one's where this one is unsure. Noise would make the bond twinkle."""
    offset = (np.array(cover.box[:2]) - earlier.box[:2]) // 4
    back = np.array([[1, 0, -offset[0]], [0, 1, -offset[1]]], float)
    before = cv2.warpAffine(earlier.sketch, back, cover.sketch.shape[::-1], flags=cv2.INTER_NEAREST)
    return np.where((np.abs(cover.sketch) < _UNSURE) & (before != 0), before, cover.sketch)


def covers(
    layout: Layout, painter: Painter, serial: bytes, frames: Iterable[av.VideoFrame]
) -> Iterator[tuple[Span, Cover]]:
    """Each span of a clip, with its anchor as a cover."""
    earlier: tuple[Span, Cover] | None = None
    for span in spans(frames):
        cover = cover_of(layout, painter, span.moments[0].frame, serial, span.shift)
        if earlier and not span.moments[0].is_cut and np.array_equal(span.phase, earlier[0].phase):
            cover.sketch = _steadied(cover, earlier[1])
        yield (earlier := (span, cover))


def _emphasis(cover: Cover, message: Message, trial: np.ndarray) -> np.ndarray:
    """More for the carriers that a trial residual leaves weak. With few tiles, the cover and the bond upset some."""
    layout, marked = cover.layout, cv2.add(cover.small, trial * _TRIAL_LEVELS / (trial.std() + 1e-9), dtype=cv2.CV_8U)
    evidence = layout.scanner.thorough.scan(marked).evidence
    fit = layout.template.fit(evidence, coordinates.PIXELS_TO_CELLS @ cover.to_small)
    agreement = fit.scores * layout.signs(message)
    emphasis = np.maximum(1 + _FEEDBACK * (1 - agreement / max(agreement.mean(), agreement.std(), 1e-30)), 0)
    return emphasis / np.sqrt(np.mean(emphasis**2))


def _residual(planes: Planes, cover: Cover, message: Message, gate: np.ndarray, strength: float) -> np.ndarray:
    """The anchor's RGB residual, which at a strength of 1 is as strong as the lowest PSNR allows."""
    cover.mask = cover.mask._replace(gains=cover.mask.gains**_MASK_POWER, ceilings=_HEADROOM * cover.mask.ceilings)
    gate = cv2.resize(gate, cover.small.shape[1::-1])[..., None]
    residual = gate * cover.residual(message, emphasis=_emphasis(cover, message, gate * cover.residual(message)))
    for _ in range(4):  # Rounding keeps the power from following the square.
        residual /= np.clip(planes.power(residual) / _MOST_POWER, 0.25, None) ** 0.55
    return residual * strength


class _Layer:
    """One anchor's residual in a frame's planes, with margins that let it slide."""

    def __init__(self, planes: Planes, span: Span, residual: np.ndarray) -> None:
        self.span, self._shapes = span, planes.shapes
        self._scales = [np.array(shape[::-1]) / planes.size for shape in planes.shapes]
        self._reach = np.minimum(span.reach, planes.size)
        margins = (np.rint(self._reach * scale).astype(int) for scale in self._scales)
        self._padded = [
            cv2.copyMakeBorder(steps, y, y, x, x, cv2.BORDER_CONSTANT, value=(128,))
            for steps, (x, y) in zip(planes.steps(residual), margins, strict=True)
        ]

    def at(self, position: np.ndarray) -> list[np.ndarray]:
        """The residual for a frame in which the scene has this position."""
        move = np.clip(position - self.span.moments[0].position, -self._reach, self._reach)
        corners = ((np.rint(self._reach * scale) - np.rint(move * scale)).astype(int) for scale in self._scales)
        parts = zip(self._padded, corners, self._shapes, strict=True)
        return [padded[top : top + height, left : left + width] for padded, (left, top), (height, width) in parts]


def mark_frames(
    layout: Layout, painter: Painter, frames: Iterable[av.VideoFrame], message: Message, strength: float = 1.0
) -> Iterator[av.VideoFrame]:
    """The frames with their mark, in order. It holds two or three spans at a time, however long the clip is."""
    anchored = covers(layout, painter, message.serial, frames)
    if (first := next(anchored, None)) is None:
        return
    planes = Planes(first[0].moments[0].frame)
    layers = (
        _Layer(planes, span, _residual(planes, cover, message, span.gate, strength))
        for span, cover in itertools.chain([first], anchored)
    )
    for layer, following in itertools.pairwise(itertools.chain(layers, [None])):
        assert layer
        for index, moment in enumerate(layer.span.moments):
            own, other = blend(layer.span, following.span if following else None, index)
            second = following if following and other else layer
            planes.add(moment.frame, [(own, layer.at(moment.position)), (other, second.at(moment.position))])
            yield moment.frame
