"""Blind decoding of a raw message. It has no check of its own, so placements are ranked by likelihood and prior."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hiwl_jax.search.candidates import Candidate, align, realign, refine, rescan
from hiwl_jax.search.coordinates import CELLS_TO_PIXELS
from hiwl_jax.search.driver import Pass, Proposal, Search, View, distinct
from hiwl_jax.search.lattice import period_and_anisotropy, same_lattice
from hiwl_jax.search.scanner import Scanner

# Likelihoods and priors are natural logs.
_UNMOVED_PRIOR = 28.0
_NUDGED_PRIOR = 22.0
_SIMPLE_PRIOR = 4.0
_STRETCHED_PRIOR = -3.0
_LIKELY = 25.0
_CLEAR = 12.0
_SECOND_LOOKS = 6
_SURE_LOGIT = 3.0
_QUARTER_TURN = np.array([[0, -1, -1], [1, 0, 0], [0, 0, 1]])  # From a turned mark's cells to the mark's own.

_WORTH_ALIGNING = 0.5  # A share of the best lattice's score.
_ZOOMS = 0.72, 1.75
_WINDOW_SHARE = 0.6
_LARGEST_NATIVE_SIZE = 3  # Relative to the model's.


class Detection(NamedTuple):
    """The likeliest reading of one image. An unmarked image gives one too, with a low likelihood."""

    logits: np.ndarray  # (bits,), positive for a 1.
    transform: np.ndarray  # 3 x 3, from (x, y, 1) in the marked image to this one, up to a shift by whole tiles.
    likelihood: float  # The natural log of how much better a mark there explains the image than none.


def _log_prior(transform: np.ndarray, tile_size: int) -> float:
    """Favours the simpler edits, by about the log of how many more placements the others have to get lucky with."""
    linear = transform[:2, :2]
    if np.abs(linear - np.round(linear)).max() < 0.012 and round((linear**2).sum()) == 2:
        middle = np.array([1.5 * tile_size, 1.5 * tile_size, 1])
        moved = np.abs(((transform @ middle - middle)[:2] + tile_size / 2) % tile_size - tile_size / 2).max()
        if np.trace(linear) < 1.5 or moved > 1.6:
            return _SIMPLE_PRIOR
        return _UNMOVED_PRIOR if np.allclose(transform, np.eye(3)) else _NUDGED_PRIOR
    scale, anisotropy = period_and_anisotropy(linear)
    upright = np.abs(linear - scale * np.eye(2)).max() < 0.025 * scale
    return _STRETCHED_PRIOR if anisotropy > 1.06 else _SIMPLE_PRIOR * upright


def _passes(search: Search, native: bool) -> Iterator[Pass]:
    """From the cheapest and commonest case to the rarest. `native` says that the image is also viewed unresized."""
    relative_size = 1 / search.factor
    zooms = (1, *_ZOOMS) if abs(relative_size - 1) > 0.1 else _ZOOMS
    first = relative_size if native else zooms[0]
    if native:
        yield Pass(first, 1, 3)
    for zoom in zooms:
        yield Pass(zoom, 2, 2)
    for zoom, count in ((zooms[-1], 3), (first, 2)):
        yield Pass(zoom, count, count, round(_WINDOW_SHARE * max(search.view(zoom).evidence.shape)))
    yield Pass(first, 3, 14)
    yield Pass(zooms[-2], 6, 3)


def _proposals(search: Search, native: bool) -> Iterator[Proposal]:
    for look in _passes(search, native):
        upright, others = search.proposals(look, [np.eye(2)])
        ranked = distinct(upright + others)
        yield from (each for each in ranked if each.lattice.score > _WORTH_ALIGNING * ranked[0].lattice.score)


def _with_distinct_lattices(candidates: list[Candidate]) -> Iterator[Candidate]:
    """Drops candidates with an earlier one's lattice and region, as when two views show the same."""
    for index, candidate in enumerate(candidates):
        rivals = (earlier for earlier in candidates[:index] if np.array_equal(earlier.region, candidate.region))  # type: ignore[arg-type]
        if not any(same_lattice(candidate.transform[:2, :2], earlier.transform[:2, :2]) for earlier in rivals):
            yield candidate


def _merit(detection: Detection, tile_size: int) -> float:
    """The head can make all its logits large and alike only where a mark really is, so that counts too."""
    evenness = np.abs(detection.logits).mean() ** 2 / (np.mean(detection.logits**2) + 1e-30)
    return detection.likelihood + _log_prior(detection.transform, tile_size) + 200 * max(float(evenness) - 0.76, 0)


def _decode_at(scanner: Scanner, image: np.ndarray, candidate: Candidate) -> tuple[Detection, Candidate]:
    refined = refine(scanner.template, candidate)
    scan = rescan(scanner, image, refined)
    likelihood = scanner.template.fit(scan.evidence, scan.placement).likelihood
    return Detection(scanner.logits(scan, scanner.template), refined.transform, likelihood), refined


def _averaged_over_turns(scanner: Scanner, image: np.ndarray, detection: Detection, candidate: Candidate) -> Detection:
    """A doubtful reading, averaged with those of the image's other three quarter turns. The front errs anew in each."""
    if np.abs(detection.logits).min() > _SURE_LOGIT:
        return detection
    readings = [detection.logits]
    for template in scanner.turned_templates:
        candidate = candidate._replace(fit=candidate.fit._replace(placement=candidate.fit.placement @ _QUARTER_TURN))
        readings.append(scanner.logits(rescan(scanner, image, candidate), template))
    return detection._replace(logits=np.mean(readings, 0))


def detect(scanner: Scanner, image: np.ndarray) -> Detection:
    """Reads a uint8 image (H, W, 3), told nothing about how it was edited."""
    template, config = scanner.template, scanner.config
    detections, candidates = list[tuple[Detection, Candidate]](), list[Candidate]()
    search, probably_unmoved = Search(scanner, image, config.image_size / max(image.shape[:2])), False
    if native := max(image.shape[:2]) <= _LARGEST_NATIVE_SIZE * config.image_size:
        scan = scanner.scan(image)
        unmoved = template.fit(scan.evidence, scan.placement)
        search.add_view(1 / search.factor, view := View(scan.evidence, CELLS_TO_PIXELS))
        in_place = Detection(scanner.logits(scan, template), np.eye(3), unmoved.likelihood)
        detections = [(in_place, Candidate(view, unmoved))]
        candidates = [Candidate(view, next(template.alignments(scan.evidence, scan.placement)))]
        probably_unmoved = unmoved.likelihood > max(0.9 * candidates[0].fit.likelihood, _LIKELY)
        if probably_unmoved and unmoved.clarity > _CLEAR / 3 and np.abs(in_place.logits).min() > _SURE_LOGIT:
            return in_place

    # A slight zoom or turn can pass for no edit, but then it is among the first proposals.
    proposals = _proposals(search, native)
    for proposal in itertools.islice(proposals, 2 if probably_unmoved else None):
        candidates.append(align(template, proposal))
        if any(candidate.fit.clarity > _CLEAR for candidate in candidates):
            break

    def rank(candidate: Candidate) -> float:
        return candidate.fit.likelihood + 2 * candidate.fit.clarity + _log_prior(candidate.transform, config.tile_size)

    candidates.sort(key=rank, reverse=True)
    if candidates and (probably_unmoved or candidates[0].fit.clarity > _CLEAR):
        detections.append(_decode_at(scanner, image, candidates[0]))
    else:
        detections += [_decode_at(scanner, image, candidate) for candidate in candidates[:1]]
        lattices = itertools.islice(_with_distinct_lattices(candidates), _SECOND_LOOKS)
        realigned = [each for candidate in lattices for each in realign(scanner, image, candidate, _SECOND_LOOKS)]
        detections += [
            _decode_at(scanner, image, candidate)
            for candidate in sorted(realigned, key=rank, reverse=True)[:_SECOND_LOOKS]
        ]
    if not detections:
        return Detection(np.zeros(config.bits, np.float32), np.eye(3), -np.inf)
    return _averaged_over_turns(scanner, image, *max(detections, key=lambda pair: _merit(pair[0], config.tile_size)))
