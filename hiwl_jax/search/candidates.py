"""Candidate placements of a mark: aligning the carriers on a lattice, refining the result, and scanning it again."""

import itertools
from typing import NamedTuple

import numpy as np

from hiwl_jax.search import coordinates
from hiwl_jax.search.alignment import Fit, Template
from hiwl_jax.search.coordinates import CELLS_TO_PIXELS, PIXELS_TO_CELLS
from hiwl_jax.search.driver import Proposal, View
from hiwl_jax.search.lattice import period_and_anisotropy, plausible_bases
from hiwl_jax.search.refinement import marked_region, straighten
from hiwl_jax.search.scanner import Scan, Scanner

_LARGEST_UNFILTERED_SCALE = 1.6


class Candidate(NamedTuple):
    """A placement of the mark in one view of the image, and how well the carriers fit there."""

    view: View
    fit: Fit
    region: np.ndarray | None = None  # Corners in the view, if the mark fills only part of it.

    @property
    def transform(self) -> np.ndarray:
        """From the mark's pixels to the image's."""
        return self.view.to_image @ self.fit.placement @ PIXELS_TO_CELLS

    @property
    def evidence(self) -> np.ndarray:
        """The view's evidence, with zeros outside the region."""
        if self.region is None:
            return self.view.evidence
        return self.view.evidence * coordinates.filled(self.region, self.view.evidence.shape)[..., None]

    def view_of(self, scan: Scan) -> View:
        """The view that `rescan` made of this candidate."""
        return View(scan.evidence, self.transform @ CELLS_TO_PIXELS @ np.linalg.inv(scan.placement))


def align(template: Template, proposal: Proposal) -> Candidate:
    """The best alignment of the carriers on a proposed lattice."""
    view, box, lattice = proposal
    bases = plausible_bases(lattice.basis) / template.cells
    fits = (next(template.alignments(view.cut(box), coordinates.homogeneous(basis))) for basis in bases)
    fit = max(fits, key=lambda fit: fit.likelihood)
    region = None if box == coordinates.whole(view.evidence) else coordinates.outline(box, np.eye(3))
    return Candidate(view, fit._replace(placement=coordinates.translation(*box[:2]) @ fit.placement), region)


def refine(template: Template, candidate: Candidate, rounds: int = 3, perspective: bool = False) -> Candidate:
    """Improves the placement and the region in turn. If that makes the fit clearly worse, the candidate stays."""
    refined = candidate
    for attempt in range(rounds):
        if attempt > 0:
            refined = refined._replace(region=marked_region(template, refined.view.evidence, refined.fit))
        evidence = refined.evidence
        placement = straighten(template, evidence, refined.fit, perspective)
        refined = refined._replace(fit=template.fit(evidence, placement))
    return refined if refined.fit.likelihood > candidate.fit.likelihood - 5 else candidate


def rescan(scanner: Scanner, image: np.ndarray, candidate: Candidate) -> Scan:
    """Scans the candidate's region of the image with its edit undone."""
    region, transform = None, candidate.transform
    if candidate.region is not None:
        to_mark = CELLS_TO_PIXELS @ np.linalg.inv(candidate.fit.placement)
        region = coordinates.enclose(coordinates.moved(candidate.region, to_mark))
    # Rectifying skips pixels, so an enlarged image is first averaged down.
    scale = float(period_and_anisotropy(transform[:2, :2] / transform[2, 2])[0])
    image, to_shrunken = coordinates.resized(image, min(1.0, _LARGEST_UNFILTERED_SCALE / scale))
    return scanner.scan_rectified(image, to_shrunken @ transform, region)


def realign(scanner: Scanner, image: np.ndarray, candidate: Candidate, count: int) -> list[Candidate]:
    """Aligns again on the rectified image, where the front sees better. It relies only on the candidate's lattice."""
    scan = rescan(scanner, image, candidate)
    fits = scanner.template.alignments(scan.evidence, scan.placement, thorough=True)
    region = None if candidate.region is None else coordinates.outline(coordinates.whole(scan.evidence), np.eye(3))
    return [Candidate(candidate.view_of(scan), fit, region) for fit in itertools.islice(fits, count)]
