"""Reading a full-size picture blind: every mark that some keys made, in any format."""

import functools
from collections.abc import Callable, Iterator, Sequence

import cv2
import numpy as np

from hiwl_jax.mark.decoding import MOST_FAILURES, Decoder
from hiwl_jax.mark.layout import Layout
from hiwl_jax.mark.measuring import Finding, measure
from hiwl_jax.mark.payload import GUESSES, TAG_BYTES
from hiwl_jax.mark.scenes import ALL_STAGES, Scenes, Stage
from hiwl_jax.search import coordinates
from hiwl_jax.search.scanner import Scanner

MOST_KEYS = 1000
FORMATS_READ = 2
FALSE_ALARM_BOUND = FORMATS_READ * MOST_FAILURES * GUESSES / 2 ** (8 * TAG_BYTES)  # For each key and picture.
_DARKEST_PEAK, _MOST_BRIGHTENING = 100, 10
_LEAST_UNSEARCHED_SHARE = 0.2
_MOST_ROUNDS = 16

# One key's layout in the current format, then in each older one. An older model loads only when it is needed.
Layouts = Sequence[Callable[[], Layout]]


def _brightened(image: np.ndarray) -> np.ndarray:
    """Restores a picture that was made very dark, before resizing rounds away what is left of its mark."""
    if image[::8, ::8].max() >= _DARKEST_PEAK or (peak := int(image.max())) >= _DARKEST_PEAK:
        return image
    return cv2.convertScaleAbs(image, alpha=min(255 / max(peak, 1), _MOST_BRIGHTENING))


def _scenes_of(image: np.ndarray) -> Callable[[Scanner], Scenes]:
    return functools.cache(lambda scanner: Scenes(scanner, image))


class _KeyReader:
    """Looks for one key's marks in one picture."""

    def __init__(self, layouts: Layouts, image: np.ndarray, scenes: Callable[[Scanner], Scenes]) -> None:
        self._decoders = [functools.cache(lambda layout=layout: Decoder(layout())) for layout in layouts]
        self._image, self._scenes = image, scenes

    def in_stage(self, stage: Stage) -> Iterator[Finding]:
        """At most one mark from each scene. An older format is tried only where the newer one saw an unread pattern."""
        for make_decoder in self._decoders:
            decoder, unread = make_decoder(), False
            for prospect in stage(self._scenes(decoder.layout.scanner), decoder.layout):
                decoder.saw_a_pattern = False
                if decoded := decoder.decode(prospect):
                    yield measure(decoder.layout, *decoded)
                else:
                    unread |= decoder.saw_a_pattern
            if not unread:
                return

    def _paint_over(self, findings: list[Finding]) -> bool:
        """Hides what has been read, so that the next round finds something else. False if too little is left."""
        unsearched = np.ones(self._image.shape[:2], np.uint8)
        for finding in findings:
            left, top, right, bottom = finding.extent
            unsearched[top:bottom, left:right] = 0
        if unsearched.mean() < _LEAST_UNSEARCHED_SHARE:
            return False
        self._image = cv2.copyTo(self._image, unsearched, np.full_like(self._image, 128))
        self._scenes = _scenes_of(self._image)
        return True

    def findings(self, stages: Sequence[Stage]) -> Iterator[Finding | None]:
        """Every mark. It yields None after the very first stage, so that other keys can have their quick turn."""
        found: list[Finding] = []
        for round_number in range(_MOST_ROUNDS):
            before = len(found)
            for stage in stages:
                for finding in self.in_stage(stage):
                    if not any(finding.repeats(earlier) for earlier in found):
                        yield finding
                    found.append(finding)
                    whole = coordinates.area(coordinates.whole(self._image))
                    if coordinates.area(finding.extent) > (1 - _LEAST_UNSEARCHED_SHARE) * whole:
                        return
                if round_number == 0 and stage is stages[0]:
                    yield None
                if len(found) > before:
                    break
            if len(found) == before or not self._paint_over(found):
                return


def read_marks(
    image: np.ndarray, keys: Sequence[Layouts], stages: Sequence[Stage] = ALL_STAGES
) -> Iterator[tuple[int, Finding]]:
    """The marks in a uint8 RGB picture, as they are found, each with the index of its key."""
    image = _brightened(image)
    scenes = _scenes_of(image)
    searches = [_KeyReader(layouts, image, scenes).findings(stages) for layouts in keys]
    for index, search in enumerate(searches):
        yield from ((index, finding) for finding in iter(functools.partial(next, search, None), None))
    for index, search in enumerate(searches):
        yield from ((index, finding) for finding in search if finding)
