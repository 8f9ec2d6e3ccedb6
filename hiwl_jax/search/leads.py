"""The steps of a search: view the image at some size, propose lattices, align, polish, and rescan."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from hiwl_jax.search import frames
from hiwl_jax.search.alignment import Fit, Template
from hiwl_jax.search.frames import CELLS_TO_PIXELS, PIXELS_TO_CELLS, Box
from hiwl_jax.search.lattice import Autocorrelation, Lattice, period_and_anisotropy, plausible_bases
from hiwl_jax.search.refinement import marked_region, straighten
from hiwl_jax.search.scanner import Scan, Scanner
from watermark_common.threads import thread_map

_PERIODS = 0.7, 1.5  # In a view, relative to the tile's. The front sees best near the scale that it was trained at.
_LARGEST_UNFILTERED_SCALE = 1.6


class View(NamedTuple):
    evidence: np.ndarray
    to_image: np.ndarray  # From the map's cells to the image's pixels.


class Proposal(NamedTuple):
    view: View
    box: Box  # The part of the view that shows the lattice.
    lattice: Lattice


class Lead(NamedTuple):
    view: View
    fit: Fit
    region: np.ndarray | None = None  # Corners in the view, if the mark fills only part of it.

    @property
    def transform(self) -> np.ndarray:
        """From the mark's pixels to the image's."""
        return self.view.to_image @ self.fit.placement @ PIXELS_TO_CELLS


def view_at(scanner: Scanner, image: np.ndarray, factor: float) -> View:
    scaled, to_scaled = frames.resized(image, factor)
    return View(scanner.scan(scaled).evidence, np.linalg.inv(to_scaled) @ CELLS_TO_PIXELS)


def windows(view: View, side: int) -> list[Box]:
    """Squares that cover the view, each overlapping the next by at least half."""
    height, width, _ = view.evidence.shape
    lefts, tops = (
        np.linspace(0, max(extent - side, 0), max(-(-2 * extent // side) - 1, 1), dtype=int).tolist()
        for extent in (width, height)
    )
    return [(left, top, min(left + side, width), min(top + side, height)) for top in tops for left in lefts]


def _cut(view: View, box: Box) -> np.ndarray:
    return view.evidence[box[1] : box[3], box[0] : box[2]]


class Survey:
    """The lattices of a whole view, or of any of its boxes, best first."""

    def __init__(
        self, view: View, cells: int, boxes: list[Box] | None = None, periods: tuple[float, float] = _PERIODS
    ) -> None:
        self._view, limits = view, [cells * period for period in periods]
        boxes = boxes or [frames.whole(view.evidence)]
        parts = thread_map(lambda box: Autocorrelation(_cut(view, box), *limits), boxes)
        self._parts = dict(zip(boxes, parts, strict=True))

    def _best(self, find: Callable[[Autocorrelation, int], list[Lattice]], count: int) -> list[Proposal]:
        each = -(-count // len(self._parts))
        found = [
            Proposal(self._view, box, lattice) for box, part in self._parts.items() for lattice in find(part, each)
        ]
        return sorted(found, key=lambda proposal: -proposal.lattice.score)[:count]

    def of_any_shape(self, count: int) -> list[Proposal]:
        return self._best(Autocorrelation.lattices, count)

    def of_shape(self, basis: np.ndarray, count: int) -> list[Proposal]:
        shape = basis / period_and_anisotropy(basis)[0]
        return self._best(lambda part, each: part.scaled(shape, each), count)


def follow(template: Template, proposal: Proposal) -> Lead:
    """The best alignment of the carriers on a proposed lattice."""
    view, box, lattice = proposal
    bases = plausible_bases(lattice.basis) / template.cells
    fits = (next(template.alignments(_cut(view, box), frames.homogeneous(basis))) for basis in bases)
    fit = max(fits, key=lambda fit: fit.likelihood)
    region = None if box == frames.whole(view.evidence) else frames.outline(box, np.eye(3))
    return Lead(view, fit._replace(placement=frames.translation(*box[:2]) @ fit.placement), region)


def _within(evidence: np.ndarray, region: np.ndarray | None) -> np.ndarray:
    if region is None:
        return evidence
    mask = cv2.fillConvexPoly(np.zeros(evidence.shape[:2], np.float32), np.round(region).astype(np.int32), (1,))
    return evidence * mask[..., None]


def polish(template: Template, lead: Lead, rounds: int = 3, perspective: bool = False) -> Lead:
    """Refines the placement and the region in turn."""
    evidence, fit, region = lead.view.evidence, lead.fit, lead.region
    for attempt in range(rounds):
        if attempt > 0:
            region = marked_region(template, evidence, fit)
        part = _within(evidence, region)
        fit = template.fit(part, straighten(template, part, fit, perspective))
    return Lead(lead.view, fit, region) if fit.likelihood > lead.fit.likelihood - 5 else lead


def realign(scanner: Scanner, image: np.ndarray, lead: Lead, count: int) -> list[Lead]:
    """Aligns again on the rectified image, where the front sees better. The lead's lattice is all that it relies on."""
    scan = rescan(scanner, image, lead)
    view = View(scan.evidence, lead.transform @ CELLS_TO_PIXELS @ np.linalg.inv(scan.placement))
    fits = scanner.template.alignments(scan.evidence, scan.placement, thorough=True)
    region = None if lead.region is None else frames.outline(frames.whole(scan.evidence), np.eye(3))
    return [Lead(view, fit, region) for fit in itertools.islice(fits, count)]


def rescan(scanner: Scanner, image: np.ndarray, lead: Lead) -> Scan:
    """Scans the lead's region of the image with its edit undone."""
    region = None
    if lead.region is not None:
        region = frames.enclose(frames.moved(lead.region, CELLS_TO_PIXELS @ np.linalg.inv(lead.fit.placement)))
    # Rectifying skips pixels, so an enlarged image is first averaged down.
    scale = float(period_and_anisotropy(lead.transform[:2, :2] / lead.transform[2, 2])[0])
    image, to_shrunken = frames.resized(image, min(1.0, _LARGEST_UNFILTERED_SCALE / scale))
    return scanner.scan_rectified(image, to_shrunken @ lead.transform, region)
