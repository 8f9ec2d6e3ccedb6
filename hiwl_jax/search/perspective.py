"""Guessing the perspective of a picture that was photographed or warped, from its outline or by trial."""

import itertools

import cv2
import numpy as np

from hiwl_jax.search import coordinates
from hiwl_jax.search.driver import LatticeFinder, Proposal, View
from watermark_common.threads import thread_map

_SIDE = 200  # Outlines are sought in a square copy of this size.
_DEEPEST, _STEEPEST = 0.36, 0.5  # How far in a side's middle may lie, as a share of the image, and its slope.
_SPAN = np.arange(0.28, 0.72, 0.0125)  # The part of a side that is always in view.
_EDGE_CONTRASTS = 6.0, 25.0  # Levels at which an edge counts in full: on a plain ground, and in a room.
_LEAST_EDGE = 0.3
_TILT_STEP, _TILTED_PERIODS = 0.05, (0.8, 1.25)
TILTS = [
    tuple((x, y) for x in range(-2, 3) for y in range(-2, 3) if nearest <= x * x + y * y <= farthest)
    for nearest, farthest in ((1, 2), (4, 5))
]


def _top_sides(grey: np.ndarray) -> list[tuple[float, float, float]]:
    """For each contrast, the outermost strong straight edge near the top: its strength, middle's row, and slope."""
    rise = cv2.Sobel(cv2.GaussianBlur(grey, (0, 0), 0.7), cv2.CV_32F, 0, 1, scale=1 / 4)
    rows, slopes = np.arange(0, _DEEPEST * _SIDE), np.arange(-_STEEPEST, _STEEPEST, 0.0125)
    columns = np.rint(_SPAN * _SIDE).astype(int)
    offsets = np.rint(slopes[:, None] * (columns - (_SIDE - 1) / 2)).astype(int)
    along = rise[(rows.astype(int)[:, None, None] + offsets).clip(0), columns]
    sides = []
    for contrast in _EDGE_CONTRASTS:
        strengths = np.abs(np.tanh(along / contrast).mean(-1))
        first = np.argmax(strengths.max(1) >= 0.85 * strengths.max())
        # Among the lines that follow this edge, the sharpest.
        near = np.abs(along[first : first + 4].mean(-1)) * (strengths[first : first + 4] >= 0.8 * strengths.max())
        row, slope = np.unravel_index(near.argmax(), near.shape)
        sides.append((float(strengths[first + row, slope]), float(rows[first + row]), float(slopes[slope])))
    return sides


def outlines(image: np.ndarray) -> list[np.ndarray]:
    """Likely corners (4, 2), clockwise from the top left, of a picture that fills most of a uint8 RGB image."""
    small, _ = coordinates.resized(image, min(1.0, 2 * _SIDE / min(image.shape[:2])))
    grey = cv2.resize(cv2.cvtColor(small, cv2.COLOR_RGB2GRAY), (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    to_image = coordinates.scaling(image.shape[1] / _SIDE, image.shape[0] / _SIDE)
    middle = (_SIDE - 1) / 2
    quarter_turn = np.array([[0, -1, 2 * middle], [1, 0, 0], [0, 0, 1]])  # From a turned copy's coordinates.
    turned = [_top_sides(np.ascontiguousarray(np.rot90(grey, turns))) for turns in range(4)]
    found: list[np.ndarray] = []
    for sides in zip(*turned, strict=True):
        if sum(strength > _LEAST_EDGE for strength, _, _ in sides) < 3:
            continue
        lines = []
        for turns, (strength, row, slope) in enumerate(sides):
            line = [slope, -1, row - slope * middle] if strength > _LEAST_EDGE else [0, -1, -0.5]
            lines.append(line @ np.linalg.matrix_power(quarter_turn, -turns))
        crossings = np.cross(np.roll(lines, 1, 0), lines)
        corners = coordinates.moved(crossings[:, :2] / crossings[:, 2:], to_image)
        convex = cv2.isContourConvex(corners.astype(np.float32))
        if convex and all(np.abs(corners - other).max() > 0.01 * max(image.shape) for other in found):
            found.append(corners)
    return found


def straightened(image: np.ndarray, corners: np.ndarray, area: float) -> tuple[np.ndarray, np.ndarray]:
    """The outline's content as a rectangle of so many pixels, and the transform from that to the image."""
    top, right, bottom, left = np.linalg.norm(np.roll(corners, -1, 0) - corners, axis=1)
    aspect = (top + bottom) / (left + right)
    box = 0, 0, round(np.sqrt(area * aspect)), round(np.sqrt(area / aspect))
    rectangle = coordinates.outline(box, np.eye(3))
    to_image = cv2.getPerspectiveTransform(rectangle.astype(np.float32), corners.astype(np.float32))
    shrunken, to_shrunken = coordinates.resized(image, min(1.0, 1.4 * box[2] / min(top, bottom)))
    return coordinates.resample(shrunken, to_shrunken @ to_image, box, border=cv2.BORDER_REPLICATE), to_image


def _untilted(view: View, tilt: tuple[int, int]) -> View:
    """The view with a perspective undone: each edge is longer than its opposite by so many steps."""
    height, width, _ = view.evidence.shape
    bend = np.array([[1, 0, 0], [0, 1, 0], [_TILT_STEP * tilt[0] / width, _TILT_STEP * tilt[1] / height, 1]])
    warp = coordinates.translation(width / 2, height / 2) @ bend @ coordinates.translation(-width / 2, -height / 2)
    return View(coordinates.resample(view.evidence, warp, coordinates.whole(view.evidence)), view.to_image @ warp)


def tilted_proposals(view: View, cells: int, tilts: tuple[tuple[int, int], ...]) -> list[Proposal]:
    """The two best lattices that appear once one of these slight perspectives is undone."""

    def best(tilt: tuple[int, int]) -> list[Proposal]:
        return LatticeFinder(_untilted(view, tilt), cells, periods=_TILTED_PERIODS).of_any_shape(1)

    return sorted(itertools.chain.from_iterable(thread_map(best, tilts)), key=lambda each: -each.lattice.score)[:2]
