"""The blind search of a full-size picture. It tries placements, cheapest first, until a tag verifies."""

import functools
import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from hiwl_jax.geometry import frames
from hiwl_jax.geometry.lattice import Lattice, same_lattice
from hiwl_jax.geometry.leads import Lead, Proposal, View, follow, polish, propose, rescan, view_at, windows
from hiwl_jax.geometry.scanner import Scanner
from hiwl_jax.pictures.layout import Layout, tile_period
from hiwl_jax.pictures.payload import GUESSES, TAG_BYTES, unseal
from hiwl_jax.pictures.reading import Reading, describe_find

MOST_DECODINGS = 24  # For each key and picture.
MOST_KEYS = 1000
FALSE_ALARM_BOUND = MOST_KEYS * MOST_DECODINGS * GUESSES / 2 ** (8 * TAG_BYTES)

_ZOOMS = 1, 0.55, 1.55, 2.4  # Relative to the zoom that suits an uncropped picture: crops, then insets.
_LARGEST_ENLARGEMENT = 2.6  # Tiles that need more have lost their carriers.
_GLANCE_TILES, _WINDOW_TILES = 4, 5
_LEAST_LATTICE_SCORE = 6.0
_LEAST_LIKELIHOOD = 20.0
_MOST_RESCANS = 5


class _Search:
    """The views of one picture and their lattices, made when first needed and shared by all keys."""

    def __init__(self, scanner: Scanner, image: np.ndarray) -> None:
        self._scanner, self._image, self._cells = scanner, image, scanner.template.cells
        self._factor = 2 * self._cells / tile_period(*image.shape[:2])
        self._view = functools.cache(
            lambda zoom: view_at(scanner, self._reduced, zoom * self._factor / self._reduction)
        )
        self._lattices = functools.cache(self._find_lattices)
        self._reduction = min(1.0, _ZOOMS[-1] * self._factor)
        self._reduced, self._to_reduced = frames.resized(image, self._reduction)

    def _find_lattices(self, zoom: float, in_windows: bool) -> list[Proposal]:
        view = self._view(zoom)
        boxes = windows(view, _WINDOW_TILES * self._cells) if in_windows else None
        return [each for each in propose(view, self._cells, 3, boxes) if each.lattice.score > _LEAST_LATTICE_SCORE]

    def _glance(self) -> View:
        """The middle of the picture, which is enough unless it was edited."""
        scaled, to_scaled = frames.resized(self._reduced, self._factor / self._reduction)
        side = 2 * self._cells * _GLANCE_TILES
        top, left = (max(extent - side, 0) // 2 for extent in scaled.shape[:2])
        evidence = self._scanner.scan(scaled[top : top + side, left : left + side]).evidence
        return View(evidence, np.linalg.inv(to_scaled) @ frames.translation(left, top) @ frames.CELLS_TO_PIXELS)

    def _as_marked(self, view: View, layout: Layout, mirrored: bool = False) -> Proposal:
        """The lattice that this key gives a picture of this size, which survives resizing and quarter turns."""
        to_view = (np.linalg.inv(view.to_image) @ self._to_reduced)[:2, :2]
        basis = to_view @ np.diag([-1 if mirrored else 1, 1]) @ layout.basis(*self._image.shape[:2])
        return Proposal(view, frames.whole(view.evidence), Lattice(np.inf, basis))

    def _proposals(self, layout: Layout) -> Iterator[Proposal]:
        yield self._as_marked(self._view(1), layout)
        yield self._as_marked(self._view(1), layout, mirrored=True)
        zooms = [zoom for zoom in _ZOOMS if zoom * self._factor <= _LARGEST_ENLARGEMENT]
        for in_windows, zoom in itertools.product((False, True), zooms):
            if not in_windows or zoom >= 1:
                yield from self._lattices(zoom, in_windows)

    def _attempts(self, layout: Layout) -> Iterator[tuple[Lead, np.ndarray]]:
        """Placements, each with its scores for the coded bits."""
        template = layout.template
        lead = follow(template, self._as_marked(self._glance(), layout))
        yield lead, lead.fit.scores[: template.bits]

        tried: list[tuple[np.ndarray, float]] = []
        for proposal in self._proposals(layout):
            lead = follow(template, proposal)
            basis, likelihood = lead.transform[:2, :2], lead.fit.likelihood
            if likelihood < _LEAST_LIKELIHOOD or any(same_lattice(basis, b) and likelihood < 1.3 * k for b, k in tried):
                continue
            tried.append((basis, likelihood))
            if proposal.lattice.score == np.inf:
                yield lead, lead.fit.scores[: template.bits]
            for rounds, perspective in ((3, False), (5, True)):
                polished = polish(template, lead, rounds, perspective)
                if perspective and polished.fit.likelihood < 1.1 * lead.fit.likelihood:
                    break
                lead = polished
                yield lead, lead.fit.scores[: template.bits]
                yield lead, self._scanner.logits(rescan(self._scanner, self._reduced, lead), template)
            if len(tried) == _MOST_RESCANS:
                return

    def read(self, layout: Layout, key_index: int) -> Reading:
        for lead, scores in itertools.islice(self._attempts(layout), MOST_DECODINGS):
            if (payload := unseal(layout.key, scores)) is not None:
                view = lead.view._replace(to_image=np.linalg.inv(self._to_reduced) @ lead.view.to_image)
                return describe_find(self._image, layout, key_index, lead._replace(view=view), scores, payload)
        return Reading(found=False)


def read_marks(scanner: Scanner, image: np.ndarray, layouts: Iterable[Layout]) -> Iterator[Reading]:
    """A reading for each layout in turn."""
    search = _Search(scanner, image)
    return (search.read(layout, index) for index, layout in enumerate(layouts))
