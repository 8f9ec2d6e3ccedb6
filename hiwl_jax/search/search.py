"""The blind search for a message with no check of its own: rank placements by likelihood and prior."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hiwl_jax.search.frames import CELLS_TO_PIXELS, Box
from hiwl_jax.search.lattice import period_and_anisotropy, same_lattice
from hiwl_jax.search.leads import Lead, Proposal, Survey, View, follow, polish, realign, rescan, view_at, windows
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

_WORTH_ALIGNING = 0.5  # A share of the best lattice's score.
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

    def survey(view: View, upright: int, others: int, boxes: list[Box] | None = None) -> Iterator[Proposal]:
        found = Survey(view, cells, boxes)
        proposals = [*found.of_shape(np.eye(2), upright), *found.of_any_shape(others)]
        proposals.sort(key=lambda proposal: -proposal.lattice.score)
        for index, (_, box, lattice) in enumerate(proposals):
            repeated = any(box == x.box and same_lattice(lattice.basis, x.lattice.basis) for x in proposals[:index])
            if not repeated and lattice.score > _WORTH_ALIGNING * proposals[0].lattice.score:
                yield proposals[index]

    for view in views:
        yield from survey(view, 1, 3)
    for zoom in (1, *_ZOOMS) if abs(relative_size - 1) > 0.1 else _ZOOMS:
        views = [*views, view_at(scanner, image, zoom / relative_size)]
        yield from survey(views[-1], 2, 2)
    for view, count in ((views[-1], 3), (views[0], 2)):
        yield from survey(view, count, count, windows(view, round(_WINDOW_SHARE * max(view.evidence.shape))))
    for view, upright, others in ((views[0], 3, 14), (views[-2], 6, 3)):
        yield from survey(view, upright, others)


def _distinct(leads: list[Lead]) -> Iterator[Lead]:
    """Drops leads with an earlier one's lattice and region, as when two views show the same."""
    for index, lead in enumerate(leads):
        rivals = (earlier for earlier in leads[:index] if np.array_equal(earlier.region, lead.region))  # type: ignore[arg-type]
        if not any(same_lattice(lead.transform[:2, :2], earlier.transform[:2, :2]) for earlier in rivals):
            yield lead


def _merit(sighting: Sighting, tile_size: int) -> float:
    """The head can make all its logits large and alike only where a mark really is, so that counts too."""
    evenness = np.abs(sighting.logits).mean() ** 2 / (np.mean(sighting.logits**2) + 1e-30)
    return sighting.likelihood + _log_prior(sighting.transform, tile_size) + 200 * max(float(evenness) - 0.76, 0)


def _sight(scanner: Scanner, image: np.ndarray, lead: Lead) -> Sighting:
    polished = polish(scanner.template, lead)
    scan = rescan(scanner, image, polished)
    likelihood = scanner.template.fit(scan.evidence, scan.placement).likelihood
    return Sighting(scanner.logits(scan, scanner.template), polished.transform, likelihood)


def search(scanner: Scanner, image: np.ndarray) -> Sighting:
    """Reads a uint8 image (H, W, 3), told nothing about how it was edited."""
    template, config = scanner.template, scanner.config
    sightings, leads = [Sighting(np.zeros(config.bits, np.float32), np.eye(3), -np.inf)], []
    probably_unmoved = False
    if max(image.shape[:2]) <= _LARGEST_NATIVE_SIZE * config.image_size:
        scan = scanner.scan(image)
        unmoved = template.fit(scan.evidence, scan.placement)
        sightings = [Sighting(scanner.logits(scan, template), np.eye(3), unmoved.likelihood)]
        leads = [Lead(View(scan.evidence, CELLS_TO_PIXELS), next(template.alignments(scan.evidence, scan.placement)))]
        probably_unmoved = unmoved.likelihood > max(0.9 * leads[0].fit.likelihood, _LIKELY)
        if probably_unmoved and unmoved.clarity > _CLEAR / 3 and np.abs(sightings[0].logits).min() > _SURE_LOGIT:
            return sightings[0]

    # A slight zoom or turn can pass for no edit, but then it is among the first proposals.
    proposals = _proposals(scanner, image, [lead.view for lead in leads])
    for proposal in itertools.islice(proposals, 2 if probably_unmoved else None):
        leads.append(follow(template, proposal))
        if any(lead.fit.clarity > _CLEAR for lead in leads):
            break

    def rank(lead: Lead) -> float:
        return lead.fit.likelihood + 2 * lead.fit.clarity + _log_prior(lead.transform, config.tile_size)

    leads.sort(key=rank, reverse=True)
    if leads and (probably_unmoved or leads[0].fit.clarity > _CLEAR):
        sightings.append(_sight(scanner, image, leads[0]))
    else:
        sightings += [_sight(scanner, image, lead) for lead in leads[:1]]
        lattices = itertools.islice(_distinct(leads), _SECOND_LOOKS)
        realigned = [each for lead in lattices for each in realign(scanner, image, lead, _SECOND_LOOKS)]
        sightings += [
            _sight(scanner, image, lead) for lead in sorted(realigned, key=rank, reverse=True)[:_SECOND_LOOKS]
        ]
    return max(sightings, key=lambda sighting: _merit(sighting, config.tile_size))
