"""Measuring a mark once its message is known: its margin, its geometry, its region and its bond."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from hiwl_jax.mark import bond
from hiwl_jax.mark.decoding import Attempt
from hiwl_jax.mark.layout import CELLS, Layout
from hiwl_jax.mark.payload import Message
from hiwl_jax.search import coordinates
from hiwl_jax.search.candidates import Candidate, rescan
from hiwl_jax.search.coordinates import Box
from hiwl_jax.search.lattice import period_and_anisotropy
from hiwl_jax.search.refinement import best_upright_box, straighten, upright_region
from hiwl_jax.search.scanner import Scanner

_LEAST_SIGNAL_TO_NOISE = 1.0  # For each coded bit: where the code succeeds about half the time.
_LARGEST_MISMATCH = 1.13  # Of a view's scale. Keys' tiles differ from the usual one by as much.
_UNCROPPED = 0.03


class Finding(NamedTuple):
    """An authentic message in a picture. Boxes are in the picture's pixels."""

    message: Message
    margin: float  # Decibels.
    sides: np.ndarray  # The two sides of a tile, as columns (x, y).
    region: Box  # Where the bond holds, or for a mark with none, where the pattern is.
    extent: Box  # All that the pattern may cover.
    in_page: bool
    bond: bond.Bond | None

    @property
    def copied(self) -> bool:
        """Whether the message promises a bond that is not there."""
        return self.bond is not None and not self.bond.holds

    def repeats(self, earlier: Finding) -> bool:
        """Whether this is more of the same mark. A page may show one copy twice."""
        apart = self.in_page and earlier.in_page and coordinates.overlap(self.extent, earlier.extent) == 0
        return self.message == earlier.message and not apart and (self.copied or not earlier.copied)


def margin_of(scores: np.ndarray, signs: np.ndarray) -> float:
    """The carriers' signal-to-noise ratio beyond what the code needs, in decibels."""
    agreement = scores * signs
    ratio = max(float(agreement.mean()), 0) ** 2 / (float(agreement.var()) + 1e-30)
    return 10 * math.log10(ratio / _LEAST_SIGNAL_TO_NOISE + 1e-3)


def _is_as_marked(attempt: Attempt) -> bool:
    """Whether the attempt's view shows the pattern at its own size and shape, and in its own colours."""
    view, placement = attempt.candidate.view, attempt.candidate.fit.placement
    scale, anisotropy = period_and_anisotropy(placement[:2, :2])
    flat = not view.to_image[2, :2].any() and not placement[2, :2].any()
    return flat and attempt.recolouring is None and bool(max(scale, 1 / scale, anisotropy) < _LARGEST_MISMATCH)


def _restored(layout: Layout, scanner: Scanner, image: np.ndarray, candidate: Candidate) -> Candidate:
    """The candidate in a view of the picture with its edit undone, so that every edit is measured alike."""
    cos, sin = math.cos(layout.angle), math.sin(layout.angle)
    turn = coordinates.homogeneous(np.array([[cos, -sin], [sin, cos]]))  # From the mark's cells to the view's.
    upright = candidate.fit._replace(placement=candidate.fit.placement @ np.linalg.inv(turn))
    upright_candidate = Candidate(candidate.view, upright, _generous(candidate))
    scan = rescan(scanner, image, upright_candidate)
    return Candidate(upright_candidate.view_of(scan), candidate.fit._replace(placement=scan.placement @ turn))


def _generous(candidate: Candidate) -> np.ndarray | None:
    """The candidate's region, doubled. The search may have seen only part of the mark."""
    return None if candidate.region is None else 2 * candidate.region - candidate.region.mean(0)


def _settled(layout: Layout, signs: np.ndarray, candidate: Candidate, rounds: int) -> Candidate:
    """Fixes the region and the placement, with the known message as the guide."""
    template, fit = layout.template, candidate.fit._replace(beliefs=signs)
    candidate = candidate._replace(region=upright_region(template, candidate.view.evidence, fit))
    evidence = candidate.evidence
    for _ in range(rounds):
        fit = fit._replace(placement=straighten(template, evidence, fit, perspective=rounds > 1))
    return candidate._replace(fit=template.fit(evidence, fit.placement))


def _bond_and_region(
    layout: Layout, message: Message, image: np.ndarray, candidate: Candidate
) -> tuple[bond.Bond, np.ndarray | None]:
    """The bond's test, and the corners in the view of where it holds, or None if that is everywhere."""
    view, placement = candidate.view, candidate.fit.placement
    corners = (
        coordinates.outline(coordinates.whole(view.evidence), np.eye(3))
        if candidate.region is None
        else candidate.region
    )
    in_cells = coordinates.moved(corners, np.linalg.inv(placement))
    box = coordinates.whole_tiles(coordinates.enclose(in_cells), bond.STEP)
    chips = bond.shaped(coordinates.resample(candidate.evidence, placement, box), layout.scanner.kernels)
    visible = bond.sketch(image, view.to_image @ placement, box, in_cells)
    tested = bond.check(layout.key, message, chips, visible, box, in_cells.mean(0))

    to_samples = bond.to_samples(box)
    from_coarse = coordinates.scaling(bond.STEP, bond.STEP)
    height, width, _ = view.evidence.shape
    coarse, transform = (
        (0, 0, width // bond.STEP, height // bond.STEP),
        to_samples @ np.linalg.inv(placement) @ from_coarse,
    )
    sums = [coordinates.resample(each.astype(np.float32), transform, coarse, cv2.INTER_LINEAR) for each in tested.sums]
    narrowed = best_upright_box(sums[0][..., None], sums[1][..., None])
    if narrowed is None:
        return tested, candidate.region
    within = coordinates.intersection(
        coordinates.enclose(coordinates.moved(narrowed, from_coarse)), coordinates.enclose(corners)
    )
    return tested, coordinates.outline(within, np.eye(3))


def measure(layout: Layout, attempt: Attempt, message: Message) -> Finding:
    """Describes a decoded mark. The margin is always that of the quick front, at the mark's own scale."""
    scene, image, signs = attempt.scene, attempt.image, layout.signs(message)
    if _is_as_marked(attempt):
        candidate = _settled(layout, signs, attempt.candidate, rounds=1)
    else:
        candidate = _settled(layout, signs, _restored(layout, layout.scanner, image, attempt.candidate), rounds=2)

    def in_picture(candidate: Candidate, corners: np.ndarray | None) -> Box:
        box = coordinates.whole(image)
        if corners is not None:
            box = coordinates.intersection(
                box, coordinates.enclose(coordinates.moved(corners, candidate.view.to_image))
            )
        return coordinates.bounds(box, scene.to_picture)

    tested, extent = None, in_picture(candidate, candidate.region)
    region = extent
    if message.bound:
        closer = candidate
        tested, corners = _bond_and_region(layout, message, image, candidate)
        if not tested.holds:
            closer = _settled(layout, signs, _restored(layout, layout.scanner.thorough, image, candidate), rounds=2)
            tested, corners = _bond_and_region(layout, message, image, closer)
        region = in_picture(closer, corners) if tested.holds else extent

    to_scene = candidate.view.to_image @ candidate.fit.placement
    cells = coordinates.bounds(coordinates.whole(candidate.view.evidence), np.linalg.inv(candidate.fit.placement))
    scale = period_and_anisotropy(
        CELLS * coordinates.local_linear(to_scene, cells) @ np.linalg.inv(layout.basis(*image.shape[:2]))
    )[0]
    if scene.in_page or scale > scene.shrinkage - _UNCROPPED:  # Then the scene is one picture or a part of one.
        extent = in_picture(candidate, None)
    sides = CELLS * coordinates.local_linear(scene.to_picture @ to_scene, cells)
    return Finding(message, margin_of(candidate.fit.scores, signs), sides, region, extent, scene.in_page, tested)
