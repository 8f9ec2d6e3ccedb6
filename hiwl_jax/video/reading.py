"""Reading a clip: every mark in it, and when each shows.

Each few seconds of frames are first checked for the marks that are known already. What those leave unexplained is
pooled with the frames before it, and failing that, searched as a picture is and swept for a change of scale.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from hiwl_jax.mark import bond
from hiwl_jax.mark.layout import SHORTEST_SIDE, Layout, check_aspect
from hiwl_jax.mark.measuring import Finding, measure
from hiwl_jax.mark.payload import Message
from hiwl_jax.mark.reader import Layouts, read_marks
from hiwl_jax.mark.reading import Reading, describe
from hiwl_jax.mark.scenes import ALL_STAGES, Scenes
from hiwl_jax.video.clips import Clip
from hiwl_jax.video.pooling import Pool, expected_sides, locate, scan_frame, swept_sides
from hiwl_jax.video.sampling import Sample, samples

_WINDOW = 3.0  # Seconds.
_WINDOWS_PER_FULL_SEARCH = 4
_USUAL_STAGES = Scenes.unedited, Scenes.turned_or_cropped, Scenes.in_a_page
_PRESENT = 5.5  # Standard deviations. Chance gives about 4, at the best of all shifts and turns.
_EAGER_BOND_TESTS = 12  # After these, one for each window.
_LONGEST_GAP = 2.5  # Seconds in which a mark may go unseen within one range.
_MARKS_FOLLOWED = 8  # The latest ones. An earlier one that returns is found by the search.
# A mark is called copied only if several frames carry it well, and none has a trace of its bond.
_STRONG_MARGIN, _STRONG_FRAMES, _TRACE_OF_BOND = 3.0, 3, 4.0


@dataclasses.dataclass
class _Trail:
    """One message under one key, as far as it has been seen."""

    layout: Layout
    key_index: int
    message: Message
    sides: np.ndarray  # Of its tile, where it was last found.
    times: set[float] = dataclasses.field(default_factory=set)
    proof: Reading | None = None  # From a frame in which its bond held, or that needed none.
    doubt: Reading | None = None  # From one in which it failed.
    bond_tests: int = 0
    strong_failures: int = 0
    best_bond: float = 0

    def weigh(self, finding: Finding, sample: Sample) -> None:
        """Takes the verdict of one frame. Each further frame is another chance for a forger, so the bar rises."""
        self.bond_tests += 1
        reading = describe(finding, self.layout, self.key_index, sample.size, sample.reduction)
        score = math.inf if finding.bond is None else finding.bond.score
        if reading.found and score >= math.sqrt(bond.LEAST_SCORE**2 + math.log(self.bond_tests)):
            self.proof = self.proof or reading
        elif reading.copied:
            self.doubt = reading
            self.strong_failures += finding.margin >= _STRONG_MARGIN
        self.best_bond = max(self.best_bond, score)

    @property
    def verdict(self) -> Reading | None:
        is_copied = self.strong_failures >= _STRONG_FRAMES and self.best_bond < _TRACE_OF_BOND
        return self.proof if self.proof or not is_copied else self.doubt


def _best(window: Sequence[Sample]) -> Sample:
    return next((each for each in window if each.is_keyframe), window[len(window) // 2])


class _ClipReader:
    def __init__(self, keys: Sequence[Layouts]) -> None:
        self._keys = keys
        self._pools: dict[tuple[int, ...], list[Pool]] = {}  # For each key and size of frame.
        self.trails: dict[tuple[int, Message], _Trail] = {}  # The latest is last.

    def _follow(self, trail: _Trail, window: Sequence[Sample]) -> None:
        """Notes the frames that carry a known message, and tests its bond in the best of them until that holds."""
        detections = []
        for sample in window:
            strength, attempt = locate(trail.layout, scan_frame(trail.layout, sample.image, trail.sides), trail.message)
            if strength > _PRESENT:
                trail.times.add(sample.time)
                detections.append((strength, sample, attempt))
        detections.sort(key=lambda each: -each[0])
        for _, sample, attempt in detections[: max(_EAGER_BOND_TESTS - trail.bond_tests, 1)]:
            if not trail.proof:
                trail.weigh(measure(trail.layout, attempt, trail.message), sample)

    def _trail(self, layout: Layout, key_index: int, message: Message, sides: np.ndarray) -> _Trail:
        trail = self.trails.pop((key_index, message), None) or _Trail(layout, key_index, message, sides)
        self.trails[key_index, message], trail.sides = trail, sides
        return trail

    def _unexplained(self, window: Sequence[Sample]) -> list[Sample]:
        return [each for each in window if not any(each.time in trail.times for trail in self.trails.values())]

    def _searched(self, window: Sequence[Sample], in_full: bool) -> Iterator[_Trail]:
        """What the picture reader finds in the best of these frames."""
        sample = _best(window)
        for index, finding in read_marks(sample.image, self._keys, ALL_STAGES if in_full else _USUAL_STAGES):
            layout = next(each() for each in self._keys[index] if each().format == finding.message.format)
            trail = self._trail(layout, index, finding.message, finding.sides)
            trail.times.add(sample.time)
            trail.weigh(finding, sample)
            yield trail

    def _pooled(self, window: Sequence[Sample], in_full: bool) -> Iterator[_Trail]:
        """What decodes once these frames join the pools of the expected lattices."""
        size = window[-1].image.shape[:2]
        for index, layout in enumerate(layouts[0]() for layouts in self._keys):
            expected = [Pool(layout, sides) for sides in expected_sides(layout, *size)]
            for pool in self._pools.setdefault((index, *size), expected):
                if message := pool.decode_with([each.image for each in window if each.image.shape[:2] == size]):
                    del self._pools[index, *size]
                    yield self._trail(layout, index, message, pool.sides)
                    break

    def _swept(self, window: Sequence[Sample], in_full: bool) -> Iterator[_Trail]:
        """What these frames decode to together, at the scale that suits the best of them."""
        for index, layout in enumerate(layouts[0]() for layouts in self._keys):
            pool = Pool(layout, swept_sides(layout, _best(window).image))
            if message := pool.decode_with([each.image for each in window]):
                yield self._trail(layout, index, message, pool.sides)

    def read(self, window: list[Sample], before: list[Sample], in_full: bool) -> Iterator[None]:
        """Reads some seconds of frames, and pauses whenever it may have learnt something.

        A mark that turns up in them is also sought in the frames `before` them.
        """
        for trail in list(self.trails.values())[: -_MARKS_FOLLOWED - 1 : -1]:
            self._follow(trail, self._unexplained(window) if len(self._keys) == 1 else window)
            yield
        for find in (self._pooled, self._searched, self._swept):
            count = math.inf
            while 0 < len(left := self._unexplained(window)) < count:
                count = len(left)
                for trail in find(left, in_full):
                    self._follow(trail, [each for each in [*before, *window] if each.time not in trail.times])
                    yield


def _ranges(trail: _Trail, others: set[float], times: list[float], end: float) -> tuple[tuple[float, float], ...]:
    """When a mark shows. A short gap is bridged, unless another mark was seen in it."""
    edges = [0.0, *((early + late) / 2 for early, late in itertools.pairwise(times)), max(end, times[-1])]
    ranges: list[list[float]] = []
    can_bridge = False
    for time, (start, stop) in zip(times, itertools.pairwise(edges), strict=True):
        if time in trail.times:
            if not can_bridge or start - ranges[-1][1] > _LONGEST_GAP:
                ranges.append([start, stop])
            ranges[-1][1], can_bridge = stop, True
        elif time in others:
            can_bridge = False
    return tuple((round(start, 2), round(stop, 2)) for start, stop in ranges)


def read_clip(clip: Clip, keys: Sequence[Layouts], first: bool = False, progress: bool = False) -> list[Reading]:
    """The marks in a clip, in order of appearance, with copied ones last.

    With `first`, it stops at the first mark that it finds. That one's `times` are only what was seen until then.
    """
    if min(clip.height, clip.width) < SHORTEST_SIDE // 2:
        return []
    check_aspect(clip.height, clip.width)
    reader, times, before = _ClipReader(keys), list[float](), list[Sample]()
    end = clip.seconds
    for number, group in itertools.groupby(samples(clip, progress=progress), lambda each: each.time // _WINDOW):
        window = list(group)
        times += [each.time for each in window]
        steps = reader.read(window, before, number % _WINDOWS_PER_FULL_SEARCH == 0)
        if any(first and any(trail.proof for trail in reader.trails.values()) for _ in steps):
            end = times[-1]
            break
        before = [*before, *window][-3 * len(window) :]
    readings = []
    for trail in sorted(reader.trails.values(), key=lambda each: min(each.times, default=0)):
        if (verdict := trail.verdict) is not None:
            rivals = (
                each for each in reader.trails.values() if each is not trail and each.key_index == trail.key_index
            )
            others = set().union(*(each.times for each in rivals))
            readings.append(dataclasses.replace(verdict, times=_ranges(trail, others, times, end)))
    return sorted(readings, key=lambda reading: reading.copied)
