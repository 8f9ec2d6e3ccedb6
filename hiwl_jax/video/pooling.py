"""Evidence from many frames, added up on one lattice until it decodes.

The mark moves with the scene, so each frame is folded to one tile, and that is slid onto the sum of those before it.
"""

import collections
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.fft

from hiwl_jax.mark.decoding import Attempt
from hiwl_jax.mark.layout import CELLS, LEAST_TILED_AREA, Layout, tile_period
from hiwl_jax.mark.payload import Message, unseal
from hiwl_jax.mark.scenes import Scene
from hiwl_jax.networks.tiled_encoder import cell_interpolation
from hiwl_jax.search import coordinates
from hiwl_jax.search.candidates import Candidate

_MOST_FRAMES = 32
_OVERSAMPLING = 4
_WIDE_ASPECTS = 16 / 9, 4 / 3


class Glimpse(NamedTuple):
    """A frame's evidence at the scale of one lattice, and that lattice's placement in it."""

    scene: Scene
    placement: np.ndarray

    @property
    def evidence(self) -> np.ndarray:
        return self.scene.view(1).evidence


def glimpse(layout: Layout, image: np.ndarray, sides: np.ndarray) -> Glimpse:
    """Scans a uint8 RGB frame for tiles with these `sides`, which are columns (x, y) in its pixels."""
    shrinkage = math.sqrt(abs(np.linalg.det(sides))) / tile_period(*image.shape[:2])
    scene = Scene(layout.scanner, image, np.eye(3), shrinkage=shrinkage)
    return Glimpse(scene, coordinates.homogeneous(np.linalg.inv(scene.view(1).to_image)[:2, :2] @ sides / CELLS))


def locate(layout: Layout, seen: Glimpse, message: Message) -> tuple[float, Attempt]:
    """How strongly a known message shows in a frame, in standard deviations of chance, and where it lies."""
    signs = layout.signs(message)
    fit = layout.template.known_alignment(seen.evidence, seen.placement, signs)
    scores = fit.scores[: layout.template.bits]  # Every message has the same pilots.
    strength = float(scores @ signs[: len(scores)] / (np.linalg.norm(scores) + 1e-30))
    return strength, Attempt(seen.scene, Candidate(seen.scene.view(1), fit))


def expected_sides(layout: Layout, height: int, width: int) -> Iterator[np.ndarray]:
    """The lattices that need no search: the clip as it was marked, or a wide one that was reframed to be upright."""
    wholes: list[tuple[float, float]] = [(height, width)]
    if height >= width:
        wholes += [*((height, height * aspect) for aspect in _WIDE_ASPECTS), (width / _WIDE_ASPECTS[0], width)]
    for rows, columns in wholes:  # A small clip was most likely shrunk after it was marked.
        yield layout.basis(round(rows), round(columns)) * min(1, math.sqrt(rows * columns / LEAST_TILED_AREA))


class Pool:
    """The latest frames that could not be read alone, on the lattice with these `sides`."""

    def __init__(self, layout: Layout, sides: np.ndarray) -> None:
        self.layout, self.sides = layout, sides
        self._tiles = collections.deque[np.ndarray](maxlen=_MOST_FRAMES)

    def _folded(self, evidence: np.ndarray, placement: np.ndarray) -> np.ndarray:
        rectified, _ = self.layout.template.rectify(evidence, placement)
        return rectified.reshape(-1, CELLS, rectified.shape[1] // CELLS, CELLS, 3).sum((0, 2))

    def add(self, image: np.ndarray) -> None:
        seen = glimpse(self.layout, image, self.sides)
        tile = self._folded(seen.evidence, seen.placement)
        if self._tiles:
            own, total = (scipy.fft.rfft2(each, axes=(0, 1)) for each in (tile, np.sum(self._tiles, 0)))
            interpolation = cell_interpolation(CELLS, _OVERSAMPLING)
            matches = interpolation @ scipy.fft.irfft2(np.sum(own * total.conj(), -1)) @ interpolation.T
            down, across = (np.array(np.unravel_index(matches.argmax(), matches.shape)) + 0.5) / _OVERSAMPLING - 0.5
            tile = self._folded(seen.evidence, seen.placement @ coordinates.translation(across, down))
        self._tiles.append(tile)

    def decode(self) -> Message | None:
        """One try at the tag, with all the frames' evidence."""
        template = self.layout.template
        fit = next(template.alignments(np.hstack(self._tiles), np.eye(3)))
        return unseal(self.layout.key, self.layout.format, fit.scores[: template.bits])
