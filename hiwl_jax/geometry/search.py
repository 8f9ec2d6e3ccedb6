"""The blind search for a message with no check of its own: rank placements by likelihood and prior."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hiwl_jax.geometry.frames import CELLS_TO_PIXELS
from hiwl_jax.geometry.lattice import period_and_anisotropy
from hiwl_jax.geometry.leads import Lead, Proposal, View, follow, polish, propose, rescan, view_at, windows
from hiwl_jax.geometry.scanner import Scanner

# Likelihoods and priors are natural logs.
_UNMOVED_PRIOR = 16.0
_NUDGED_PRIOR = 11.0
_SIMPLE_PRIOR = 4.0
_STRETCHED_PRIOR = -3.0
_WORTH_POLISHING = 15.0  # How far behind the best lead another may be.
_SURE_LOGIT = 3.0

_ZOOMS = 0.72, 1.75
_WINDOW_SHARE = 0.6
_LARGEST_NATIVE_SIZE = 3  # Relative to the model's.


class Sighting(NamedTuple):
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


def _proposals(scanner: Scanner, image: np.ndarray, views: list[View]) -> Iterator[Proposal]:
    """From the cheapest and commonest case to the rarest. `views` holds any that are already scanned."""
    cells, relative_size = scanner.template.cells, max(image.shape[:2]) / scanner.config.image_size
    for view in views:
        yield from propose(view, cells, 4)
    for zoom in (1, *_ZOOMS) if abs(relative_size - 1) > 0.1 else _ZOOMS:
        views = [*views, view_at(scanner, image, zoom / relative_size)]
        yield from propose(views[-1], cells, 3)
    for view, count in ((views[-1], 6), (views[0], 3)):
        yield from propose(view, cells, count, windows(view, round(_WINDOW_SHARE * max(view.evidence.shape))))


def _distinct(leads: list[Lead]) -> Iterator[Lead]:
    """Drops leads that repeat an earlier one's message, as the same placement found in another view does."""
    for index, lead in enumerate(leads):
        if all(np.mean(lead.fit.beliefs * earlier.fit.beliefs > 0) < 0.85 for earlier in leads[:index]):
            yield lead


def search(scanner: Scanner, image: np.ndarray) -> Sighting:
    """Reads a uint8 image (H, W, 3), told nothing about how it was edited."""
    template, config = scanner.template, scanner.config
    sightings, leads = [Sighting(np.zeros(config.bits, np.float32), np.eye(3), -np.inf)], []
    if max(image.shape[:2]) <= _LARGEST_NATIVE_SIZE * config.image_size:
        scan = scanner.scan(image)
        unmoved = template.fit(scan.evidence, scan.placement)
        sightings = [Sighting(scanner.logits(scan, template), np.eye(3), unmoved.likelihood)]
        leads = [Lead(View(scan.evidence, CELLS_TO_PIXELS), template.align(scan.evidence, scan.placement))]
        fits_best = unmoved.convincing and unmoved.likelihood > 0.9 * leads[0].fit.likelihood
        if fits_best and np.abs(sightings[0].logits).min() > _SURE_LOGIT:
            return sightings[0]

    for proposal in _proposals(scanner, image, [lead.view for lead in leads]):
        leads.append(follow(template, proposal))
        if any(lead.fit.convincing for lead in leads):
            break

    def rank(lead: Lead) -> float:
        return lead.fit.likelihood + _log_prior(lead.transform, config.tile_size)

    leads.sort(key=rank, reverse=True)
    for lead in _distinct([lead for lead in leads[:3] if rank(lead) > rank(leads[0]) - _WORTH_POLISHING]):
        polished = polish(template, lead)
        scan = rescan(scanner, image, polished)
        likelihood = template.fit(scan.evidence, scan.placement).likelihood
        sightings.append(Sighting(scanner.logits(scan, template), polished.transform, likelihood))
    return max(sightings, key=lambda each: each.likelihood + _log_prior(each.transform, config.tile_size))
