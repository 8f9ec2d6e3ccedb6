"""Evidence from many frames, added up on one lattice until it decodes.

The mark moves with the scene, so each frame is folded to one tile, and that is slid onto the sum of those before it.
"""

import collections
import math
from typing import NamedTuple

import numpy as np
import scipy.fft

from hiwl_jax.mark.decoding import Attempt
from hiwl_jax.mark.layout import CELLS, Layout, clip_scale, tile_period
from hiwl_jax.mark.payload import Message, unseal
from hiwl_jax.mark.scenes import Scene
from hiwl_jax.networks.tiled_encoder import cell_interpolation
from hiwl_jax.search import coordinates
from hiwl_jax.search.candidates import Candidate

_MOST_FRAMES = 32
_OVERSAMPLING = 4
_WIDE_ASPECTS = 16 / 9, 4 / 3
_SWEPT_ZOOMS = 0.8, 1.17, 1.71  # With the scales about each, from black bars to a crop to half of each side.
_ROUGH_SCALES, _FINE_SCALES = 1.02 ** np.arange(-9, 10), 1.004 ** np.arange(-3, 4)


class ScannedFrame(NamedTuple):
    """A frame's evidence at the scale of one lattice, and that lattice's placement in it."""

    scene: Scene
    placement: np.ndarray

    @property
    def evidence(self) -> np.ndarray:
        return self.scene.view(1).evidence


def scan_frame(layout: Layout, image: np.ndarray, sides: np.ndarray) -> ScannedFrame:
    """Scans a uint8 RGB frame for tiles with these `sides`, which are columns (x, y) in its pixels."""
    shrinkage = math.sqrt(abs(np.linalg.det(sides))) / tile_period(*image.shape[:2])
    scene = Scene(layout.scanner.thorough, image, np.eye(3), shrinkage=shrinkage)
    return ScannedFrame(scene, coordinates.homogeneous(np.linalg.inv(scene.view(1).to_image)[:2, :2] @ sides / CELLS))


def locate(layout: Layout, seen: ScannedFrame, message: Message) -> tuple[float, Attempt]:
    """How strongly a known message shows in a frame, in standard deviations of chance, and where it lies."""
    signs = layout.signs(message)
    fit = layout.template.known_alignment(seen.evidence, seen.placement, signs)
    scores = fit.scores[: layout.template.bits]  # Every message has the same pilots.
    strength = float(scores @ signs[: len(scores)] / (np.linalg.norm(scores) + 1e-30))
    return strength, Attempt(seen.scene, Candidate(seen.scene.view(1), fit))


def _marked_sides(layout: Layout, height: float, width: float) -> np.ndarray:
    size = round(height), round(width)
    return clip_scale(*size) * layout.basis(*size)


def expected_sides(layout: Layout, height: int, width: int) -> list[np.ndarray]:
    """The lattices that need no search: the clip as it was marked, or a wide one that was reframed to be upright."""
    wholes: list[tuple[float, float]] = [(height, width)]
    if height >= width:
        wholes += [*((height, height * aspect) for aspect in _WIDE_ASPECTS), (width / _WIDE_ASPECTS[0], width)]
    return [_marked_sides(layout, *each) for each in wholes]


def swept_sides(layout: Layout, image: np.ndarray) -> np.ndarray:
    """The upright lattice that the carriers fit best, at any scale. A cropped frame has too few tiles to show it."""

    def best(seen: ScannedFrame, sides: np.ndarray, scales: np.ndarray) -> tuple[float, np.ndarray]:
        placements = (seen.placement @ np.diag([scale, scale, 1]) for scale in scales)
        fits = [next(layout.template.alignments(seen.evidence, each)) for each in placements]
        index = np.argmax([fit.likelihood + fit.clarity for fit in fits])
        return fits[index].likelihood + fits[index].clarity, scales[index] * sides

    views = (zoom * _marked_sides(layout, *image.shape[:2]) for zoom in _SWEPT_ZOOMS)
    _, rough = max((best(scan_frame(layout, image, each), each, _ROUGH_SCALES) for each in views), key=lambda x: x[0])
    return best(scan_frame(layout, image, rough), rough, _FINE_SCALES)[1]


class Pool:
    """The latest frames that could not be read alone, on the lattice with these `sides`."""

    def __init__(self, layout: Layout, sides: np.ndarray) -> None:
        self.layout, self.sides = layout, sides
        self._tiles = collections.deque[np.ndarray](maxlen=_MOST_FRAMES)

    def _folded(self, evidence: np.ndarray, placement: np.ndarray) -> np.ndarray:
        rectified, _ = self.layout.template.rectify(evidence, placement)
        return rectified.reshape(-1, CELLS, rectified.shape[1] // CELLS, CELLS, 3).sum((0, 2))

    def _add(self, image: np.ndarray) -> None:
        seen = scan_frame(self.layout, image, self.sides)
        tile = self._folded(seen.evidence, seen.placement)
        if self._tiles:
            own, total = (scipy.fft.rfft2(each, axes=(0, 1)) for each in (tile, np.sum(self._tiles, 0)))
            interpolation = cell_interpolation(CELLS, _OVERSAMPLING)
            matches = interpolation @ scipy.fft.irfft2(np.sum(own * total.conj(), -1)) @ interpolation.T
            down, across = (np.array(np.unravel_index(matches.argmax(), matches.shape)) + 0.5) / _OVERSAMPLING - 0.5
            tile = self._folded(seen.evidence, seen.placement @ coordinates.translation(across, down))
        self._tiles.append(tile)

    def decode_with(self, images: list[np.ndarray]) -> Message | None:
        """Adds frames, and has one try at the tag with all the evidence."""
        for image in images:
            self._add(image)
        template = self.layout.template
        fit = next(template.alignments(np.hstack(self._tiles), np.eye(3)))
        return unseal(self.layout.key, self.layout.format, fit.scores[: template.bits])
