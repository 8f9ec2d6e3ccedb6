"""The blind search of a full-size picture. It tries placements, cheapest first, until a tag verifies."""

import functools
import itertools
from collections.abc import Callable, Iterator

import numpy as np

from hiwl_jax.mark.layout import Layout, tile_period
from hiwl_jax.mark.payload import GUESSES, TAG_BYTES, Payload, unseal
from hiwl_jax.mark.reading import Reading, describe_find
from hiwl_jax.search import coordinates
from hiwl_jax.search.lattice import Lattice
from hiwl_jax.search.candidates import Lead, Proposal, Survey, View, follow, polish, rescan, view_at, windows
from hiwl_jax.search.scanner import Scanner
from watermark_common.threads import thread_map

MOST_DECODINGS = 24  # For each key and picture.
MOST_KEYS = 1000
FALSE_ALARM_BOUND = MOST_KEYS * MOST_DECODINGS * GUESSES / 2 ** (8 * TAG_BYTES)

_ZOOMS = 1, 0.55, 1.55, 2.4  # Relative to the zoom that suits an uncropped picture: crops, then insets.
_LARGEST_ENLARGEMENT = 2.6  # Tiles that need more have lost their carriers.
_GLANCE_TILES, _WINDOW_TILES = 4, 6
_LEAST_SCORE, _LEAST_SCORE_OF_KNOWN_SHAPE = 6.5, 3.6
_SHARP_SCORE = 16.0
_TILTED_PERIODS = 0.8, 1.25
_TILTS = [
    tuple((0.05 * x, 0.05 * y) for x in range(-2, 3) for y in range(-2, 3) if nearest <= x * x + y * y <= farthest)
    for nearest, farthest in ((1, 2), (4, 5))
]
_LEAST_LIKELIHOOD = 20.0
_CLEAR, _WORTH_DECODING = 15.0, 5.0
_DOUBTFUL_LEADS = 2


def needed_scale(scanner: Scanner, height: int, width: int, zoom: float = _ZOOMS[-1]) -> float:
    """The search sees a picture of this size no larger than this."""
    return zoom * 2 * scanner.template.cells / tile_period(height, width)


def _above(score: float, proposals: list[Proposal]) -> list[Proposal]:
    return [proposal for proposal in proposals if proposal.lattice.score > score]


class _Search:
    """The views of one picture and their lattices, made when first needed and shared by all keys."""

    def __init__(self, scanner: Scanner, image: np.ndarray, largest_zoom: float = _ZOOMS[-1]) -> None:
        self._scanner, self._image, self._cells = scanner, image, scanner.template.cells
        self._factor = needed_scale(scanner, image.shape[0], image.shape[1], zoom=1)
        self._view = functools.cache(
            lambda zoom: view_at(scanner, self._reduced, zoom * self._factor / self._reduction)
        )
        self._survey = functools.cache(self._new_survey)
        self._any_shape = functools.cache(lambda *where: self._survey(*where).of_any_shape(3))
        self._tilted = functools.cache(self._new_tilted)
        self._reduction = min(1.0, largest_zoom * self._factor)
        self._reduced, self._to_reduced = coordinates.resized(image, self._reduction)

    def _new_survey(self, zoom: float, in_windows: bool) -> Survey:
        view = self._view(zoom)
        return Survey(view, self._cells, windows(view, _WINDOW_TILES * self._cells) if in_windows else None)

    def _untilted(self, tilt: tuple[float, float]) -> View:
        """The unzoomed view with a perspective undone: each edge is longer than its opposite by a share `tilt`."""
        view = self._view(1)
        height, width, _ = view.evidence.shape
        bend = np.array([[1, 0, 0], [0, 1, 0], [tilt[0] / width, tilt[1] / height, 1]])
        warp = coordinates.translation(width / 2, height / 2) @ bend @ coordinates.translation(-width / 2, -height / 2)
        return View(coordinates.resample(view.evidence, warp, coordinates.whole(view.evidence)), view.to_image @ warp)

    def _new_tilted(self, tilts: tuple[tuple[float, float], ...]) -> list[Proposal]:
        best = thread_map(
            lambda tilt: Survey(self._untilted(tilt), self._cells, None, _TILTED_PERIODS).of_any_shape(1), tilts
        )
        return sorted(itertools.chain.from_iterable(best), key=lambda each: -each.lattice.score)[:2]

    @functools.cached_property
    def _glance(self) -> View:
        """The middle of the picture, which is usually enough unless it was edited."""
        scaled, to_scaled = coordinates.resized(self._reduced, self._factor / self._reduction)
        side = 2 * self._cells * _GLANCE_TILES
        top, left = (max(extent - side, 0) // 2 for extent in scaled.shape[:2])
        evidence = self._scanner.scan(scaled[top : top + side, left : left + side]).evidence
        return View(evidence, np.linalg.inv(to_scaled) @ coordinates.translation(left, top) @ coordinates.CELLS_TO_PIXELS)

    def _as_marked(self, view: View, layout: Layout, mirrored: bool = False) -> Proposal:
        """The lattice that this key gives a picture of this size, which survives resizing and quarter turns."""
        to_view = (np.linalg.inv(view.to_image) @ self._to_reduced)[:2, :2]
        basis = to_view @ np.diag([-1 if mirrored else 1, 1]) @ layout.basis(*self._image.shape[:2])
        return Proposal(view, coordinates.whole(view.evidence), Lattice(np.inf, basis))

    def _proposals(self, layout: Layout) -> Iterator[Proposal]:
        """From the cheapest and commonest case to the rarest."""
        as_marked = [self._as_marked(self._view(1), layout, mirrored) for mirrored in (False, True)]
        yield from as_marked
        zooms = [zoom for zoom in _ZOOMS if zoom * self._factor <= _LARGEST_ENLARGEMENT]
        surveys = [(zoom, False) for zoom in zooms] + [(zoom, True) for zoom in zooms if zoom > 1]
        for zoom, in_windows in surveys:
            survey = self._survey(zoom, in_windows)
            for known in as_marked:
                yield from _above(_LEAST_SCORE_OF_KNOWN_SHAPE, survey.of_shape(known.lattice.basis, 2))
            yield from _above(_LEAST_SCORE, self._any_shape(zoom, in_windows))
        # A perspective would have smeared every lattice, including another key's.
        if _above(_SHARP_SCORE, self._survey(1, False).of_any_shape(1)):
            return
        for tilts in _TILTS:
            yield from _above(_LEAST_SCORE, self._tilted(tilts))

    def _leads(self, layout: Layout) -> Iterator[tuple[Lead, bool]]:
        """Clear leads as they are found, then the best doubtful ones. True marks a lattice that needs no polish."""
        doubtful = []
        for proposal in self._proposals(layout):
            lead = follow(layout.template, proposal)
            if lead.fit.likelihood > _LEAST_LIKELIHOOD:
                exact = proposal.lattice.score == np.inf
                if exact or lead.fit.clarity > _CLEAR:
                    yield lead, exact
                else:
                    doubtful.append(lead)
        for lead in sorted(doubtful, key=lambda lead: -lead.fit.clarity)[:_DOUBTFUL_LEADS]:
            yield lead, False

    def _attempts(self, layout: Layout) -> Iterator[tuple[Lead, np.ndarray]]:
        """Placements, each with its scores for the coded bits."""
        template = layout.template
        lead = follow(template, self._as_marked(self._glance, layout))
        yield lead, lead.fit.scores[: template.bits]
        for lead, exact in self._leads(layout):
            if exact:
                yield lead, lead.fit.scores[: template.bits]
            for rounds, perspective in ((3, False), (5, True)):
                polished = polish(template, lead, rounds, perspective)
                if perspective and polished.fit.likelihood < 1.1 * lead.fit.likelihood:
                    break
                lead = polished
                if lead.fit.clarity > _WORTH_DECODING:
                    yield lead, lead.fit.scores[: template.bits]
                    yield lead, self._scanner.logits(rescan(self._scanner, self._reduced, lead), template)

    def read_unedited(self, layout: Layout) -> Payload | None:
        template = layout.template
        for view in (lambda: self._glance, lambda: self._view(1)):
            lead = follow(template, self._as_marked(view(), layout))
            payload = unseal(layout.key, lead.fit.scores[: template.bits])
            # The pilots alone may place even a strong mark most of a cell off.
            if payload is None and lead.fit.likelihood > _LEAST_LIKELIHOOD:
                payload = unseal(layout.key, polish(template, lead).fit.scores[: template.bits])
            if payload is not None:
                return payload
        return None

    def read(self, layout: Layout, key_index: int, decodings: int) -> Reading:
        for lead, scores in itertools.islice(self._attempts(layout), decodings):
            if (payload := unseal(layout.key, scores)) is not None:
                view = lead.view._replace(to_image=np.linalg.inv(self._to_reduced) @ lead.view.to_image)
                return describe_find(self._image, layout, key_index, lead._replace(view=view), payload)
        return Reading(found=False)


def read_marks(scanner: Scanner, image: np.ndarray, layout: Callable[[int], Layout], keys: int) -> Iterator[Reading]:
    """The marks of so many `keys`, as they are found.

    A fruitless search costs ten glances, so each key gets its glance first. The search repeats that very placement,
    which gives a false alarm no further chance.
    """
    search, found = _Search(scanner, image), set()
    for decodings, index in itertools.product((1, MOST_DECODINGS) if keys > 1 else (MOST_DECODINGS,), range(keys)):
        if index not in found and (reading := search.read(layout(index), index, decodings)):
            found.add(index)
            yield reading


def read_unedited(scanner: Scanner, image: np.ndarray, layout: Layout) -> Payload | None:
    """The payload of a picture that is as it was marked. It makes no search, so it is quick to say no."""
    return _Search(scanner, image, largest_zoom=1).read_unedited(layout)
