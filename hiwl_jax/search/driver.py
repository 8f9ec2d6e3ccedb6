"""The driver of a blind search: it views an image at several zooms, and proposes lattices in each view.

Views and their autocorrelations are made when first needed, and then serve every key and every pass.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hiwl_jax.search import coordinates
from hiwl_jax.search.coordinates import CELLS_TO_PIXELS, Box
from hiwl_jax.search.lattice import Autocorrelation, Lattice, period_and_anisotropy, same_lattice
from hiwl_jax.search.scanner import Scanner
from watermark_common.threads import thread_map

PERIODS = 0.7, 1.5  # In a view, relative to the tile's. The front sees best near the scale that it was trained at.


class View(NamedTuple):
    """The evidence map of an image at one zoom."""

    evidence: np.ndarray
    to_image: np.ndarray  # From the map's cells to the image's pixels.

    def cut(self, box: Box) -> np.ndarray:
        return self.evidence[box[1] : box[3], box[0] : box[2]]

    def windows(self, side: int) -> list[Box]:
        """Squares that cover the view, each overlapping the next by at least half."""
        height, width, _ = self.evidence.shape
        lefts, tops = (
            np.linspace(0, max(extent - side, 0), max(-(-2 * extent // side) - 1, 1), dtype=int).tolist()
            for extent in (width, height)
        )
        return [(left, top, min(left + side, width), min(top + side, height)) for top in tops for left in lefts]


class Proposal(NamedTuple):
    """A lattice on which a mark may repeat."""

    view: View
    box: Box  # The part of the view that shows it.
    lattice: Lattice


class Pass(NamedTuple):
    """One look for lattices."""

    zoom: float
    known: int  # How many lattices to propose of each expected shape,
    others: int  # and how many of any shape.
    window: int | None = None  # Look in each square of this many cells, rather than in the whole view.


class LatticeFinder:
    """Proposes lattices for a whole view or for its windows, best first."""

    def __init__(
        self, view: View, cells: int, window: int | None = None, periods: tuple[float, float] = PERIODS
    ) -> None:
        self._view, limits = view, [cells * period for period in periods]
        boxes = view.windows(window) if window else [coordinates.whole(view.evidence)]
        parts = thread_map(lambda box: Autocorrelation(view.cut(box), *limits), boxes)
        self._parts = dict(zip(boxes, parts, strict=True))
        self.of_any_shape = functools.cache(functools.partial(_best, view, self._parts, Autocorrelation.lattices))

    def of_shape(self, basis: np.ndarray, count: int) -> list[Proposal]:
        """Lattices that differ from `basis` only in size."""
        shape = basis / period_and_anisotropy(basis)[0]
        return _best(self._view, self._parts, lambda part, each: part.scaled(shape, each), count)


def _best(
    view: View, parts: dict[Box, Autocorrelation], find: Callable[[Autocorrelation, int], list[Lattice]], count: int
) -> list[Proposal]:
    each = -(-count // len(parts))
    found = [Proposal(view, box, lattice) for box, part in parts.items() for lattice in find(part, each)]
    return sorted(found, key=lambda proposal: -proposal.lattice.score)[:count]


def distinct(proposals: list[Proposal]) -> list[Proposal]:
    """The proposals, best first, without those that repeat a better one."""
    ranked = sorted(proposals, key=lambda proposal: -proposal.lattice.score)
    return [
        proposal
        for index, proposal in enumerate(ranked)
        if not any(
            proposal.box == better.box and same_lattice(proposal.lattice.basis, better.lattice.basis)
            for better in ranked[:index]
        )
    ]


class Search:
    """The search of one uint8 image (H, W, 3). At a zoom of 1, the image is resized by `factor`."""

    def __init__(self, scanner: Scanner, image: np.ndarray, factor: float) -> None:
        self.scanner, self.image, self.factor = scanner, image, factor
        self._views: dict[float, View] = {}
        self._finders: dict[tuple[float, int | None], LatticeFinder] = {}

    def view(self, zoom: float) -> View:
        if zoom not in self._views:
            scaled, to_scaled = coordinates.resized(self.image, zoom * self.factor)
            self.add_view(zoom, View(self.scanner.scan(scaled).evidence, np.linalg.inv(to_scaled) @ CELLS_TO_PIXELS))
        return self._views[zoom]

    def add_view(self, zoom: float, view: View) -> None:
        """Takes a view that the caller has scanned already."""
        self._views[zoom] = view

    def finder(self, zoom: float, window: int | None = None) -> LatticeFinder:
        if (zoom, window) not in self._finders:
            self._finders[zoom, window] = LatticeFinder(self.view(zoom), self.scanner.config.tile_size // 2, window)
        return self._finders[zoom, window]

    def proposals(self, look: Pass, shapes: Sequence[np.ndarray]) -> tuple[list[Proposal], list[Proposal]]:
        """The lattices of the expected `shapes`, each a basis (2, 2), and those of any shape."""
        finder = self.finder(look.zoom, look.window)
        known = [proposal for shape in shapes for proposal in finder.of_shape(shape, look.known)]
        return known, finder.of_any_shape(look.others)
