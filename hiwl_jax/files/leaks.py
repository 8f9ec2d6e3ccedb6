"""Tracing a leaked file among folders of originals: which originals to try, and under which serials."""

import collections
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from hiwl_jax import formats
from hiwl_jax.files.clip_leaks import ClipArchive, stills_of
from hiwl_jax.files.opening import opened, opened_unless_clip
from hiwl_jax.files.originals import Originals, Page, index_of
from hiwl_jax.files.serials import Serial, Serials, lent_serials, own_serial
from hiwl_jax.formats.metadata.exif import turn_upright
from hiwl_jax.formats.picture import Frame
from hiwl_jax.mark.inputs import pages_of
from hiwl_jax.mark.layout import LONGEST_ASPECT, SHORTEST_SIDE, check_size
from hiwl_jax.mark.payload import Payload
from hiwl_jax.mark.watermarker import Watermarker
from hiwl_jax.search import coordinates
from hiwl_jax.tracing.index import Lookalike
from hiwl_jax.tracing.verdict import Appearance, Exhibit, Verdict
from watermark_common.io.protection import identity

_ALWAYS_TRIED, _MOST_TRIED = 3, 16  # Lookalikes in one place: once somebody is named, and while nobody is.
_RIVAL_SHARE = 0.5  # Of the best lookalike's score.
_GUESSES = 3  # Originals to try when the index is sure of none.
_MOST_SERIALS = 4  # For one original, its own included.
_FILES_KEPT = 2
_SAME_PLACE, _SMALL_PART, _MARGIN = 0.4, 0.5, 1.15


class _File(NamedTuple):
    data: bytes
    pages: list[Frame]
    is_marked: bool


def _pixels(page: Frame) -> np.ndarray:
    """A page in 8 bits. It keeps its alpha, on which its mark depends."""
    if not page.has_alpha:
        return page.to_rgb()
    colours = Frame(page.pixels[..., :-1], page.mode[:-1]).to_rgb()
    return np.dstack([colours, cv2.convertScaleAbs(page.pixels[..., -1], alpha=1 / 257 if page.deep else 1)])


def _by_place(lookalikes: Sequence[Lookalike], suspect: np.ndarray) -> list[list[Lookalike]]:
    """Lookalikes that cover one part of the suspect are rivals. Those in other parts, as in a gallery, are not."""
    places: dict[coordinates.Box, dict[int, Lookalike]] = {}
    for each in lookalikes:
        box = coordinates.intersection(coordinates.enclose(each.corners), coordinates.whole(suspect))
        if coordinates.area(box):
            place = next((other for other in places if coordinates.overlap(box, other) > _SAME_PLACE), box)
            places.setdefault(place, {}).setdefault(each.number, each)
    return [list(rivals.values()) for rivals in places.values()]


def _surroundings(lookalike: Lookalike, suspect: np.ndarray) -> coordinates.Box:
    """The part of a suspect to trace. A small picture is cut out of its page, which may show it again elsewhere."""
    middle, whole = lookalike.corners.mean(0), coordinates.whole(suspect)
    box = coordinates.intersection(coordinates.enclose(middle + _MARGIN * (lookalike.corners - middle)), whole)
    return box if 0 < coordinates.area(box) < _SMALL_PART * coordinates.area(whole) else whole


class Archive:
    """An owner's originals and recipients, against which any number of suspects can be traced.

    No file among `suspects` is ever taken for an original, or for a copy that the owner kept.
    """

    def __init__(
        self, marker: Watermarker, originals: Originals, payloads: Sequence[Payload], suspects: Sequence[Path]
    ) -> None:
        self.marker, self.payloads, self.suspects = marker, payloads, set(map(identity, suspects))
        self.pages = [page for page in originals.pages if not page.is_clip]
        self.serials = Serials(wholes := originals.wholes, originals.rows)
        self.count = len(wholes)
        self.index = index_of(self.pages) if self.pages else None
        frames = [page for page in originals.pages if page.is_clip and identity(page.path) not in self.suspects]
        self._clips = ClipArchive(marker, frames, self.serials, payloads) if frames else None

    def _load(self, path: Path, may_be_marked: bool) -> _File:
        with opened(path) as data:
            return _File(data, pages_of(data), may_be_marked and self.marker.fresh_payload(data) is not None)

    def trace(self, path: Path) -> Verdict:
        """Looks for originals in each page of a suspect, and for recipients in each original that it shows."""
        with opened_unless_clip(path) as data:
            if isinstance(data, Path):
                views = stills_of(path)
            else:
                views = [Exhibit(path, data, page, view.to_rgb()) for page, view in enumerate(formats.views(data))]
            load = functools.lru_cache(_FILES_KEPT)(self._load)  # A document's pages all lead to one file.
            inquiries = [_Inquiry(self, load, view, len(views)) for view in views]
            appearances = [each for inquiry in inquiries for each in inquiry.appearances()]
        obstacles = [each for inquiry in inquiries for each in inquiry.obstacles]
        if self._clips and (views[0].still or not any(each.matches for each in appearances)):
            appearances += self._clips.appearances(views, self.count, obstacles)
        if any(each.suspect.still or each.original.still for each in appearances):
            appearances = _each_pair_once(appearances)
        return Verdict(views[0], appearances, list(dict.fromkeys(obstacles)))


class _Inquiry:
    """The tracing of one page of a suspect."""

    def __init__(
        self, archive: Archive, load: Callable[[Path, bool], _File], suspect: Exhibit, suspect_pages: int
    ) -> None:
        self._archive, self._load, self._suspect = archive, load, suspect
        self._chances = suspect_pages * archive.count  # Any pair of pages might have been tried.
        self._tried: dict[tuple[int, coordinates.Box], set[bytes]] = {}  # The serials, by original and part.
        self._copies: list[Path] = []
        self._kept: list[Serial] = []  # The serials that were read from those copies.
        self.obstacles: list[str] = []

    def appearances(self) -> list[Appearance]:
        archive, pixels = self._archive, self._suspect.pixels
        if archive.index is None or min(pixels.shape[:2]) < SHORTEST_SIDE // 2:
            return []
        lookalikes = archive.index.search(pixels)
        lookalikes = [each for each in lookalikes if self._may_be_original(each.number)]
        places = _by_place([each for each in lookalikes if each.sure], pixels)
        # An original that shows in several parts is tried in each, and may then be guessed for the whole.
        whole = coordinates.whole(pixels)
        parts = collections.Counter(
            each.number for rivals in places for each in rivals if _surroundings(each, pixels) != whole
        )
        self._chances *= 1 + max(parts.values(), default=0)
        found = [each for rivals in places for each in self._among(rivals)]
        if not self._suspect.still and not any(each.matches for each in found):  # A clip has too many frames.
            found += [each for each in self._among(self._guesses(lookalikes)) if each.matches]
        if self._copies and not found:
            self.obstacles.append(f"{self._copies[0]} looks like it, but is a marked copy, and not an original")
        return [each for each in found if each.matches] or found

    def _may_be_original(self, number: int) -> bool:
        return identity(self._archive.pages[number].path) not in self._archive.suspects

    def _guesses(self, lookalikes: Sequence[Lookalike]) -> list[Lookalike]:
        """What is left to try: the original that the suspect's own mark points to, weak lookalikes, or a few files.

        That mark only chooses an original, which is then traced under its own serial like any other.
        """
        pages, pixels = self._archive.pages, self._suspect.pixels
        is_readable = max(pixels.shape[:2]) <= LONGEST_ASPECT * min(pixels.shape[:2])
        hint = self._archive.marker.read(pixels).serial if is_readable and len(pages) > _GUESSES else None
        numbers = [number for number, page in enumerate(pages) if page.serial == hint or len(pages) <= _GUESSES]
        numbers += [each.number for each in lookalikes if not each.sure or each is lookalikes[0]]
        whole = coordinates.whole(pixels)
        untried = [n for n in dict.fromkeys(numbers) if (n, whole) not in self._tried and self._may_be_original(n)]
        corners = coordinates.outline(whole, np.eye(3))
        return [Lookalike(number, 0, False, corners) for number in untried[:_GUESSES]]

    def _among(self, rivals: Sequence[Lookalike]) -> list[Appearance]:
        """The rivals that name somebody, each recipient once. Failing that, the likeliest original."""
        pages, named, unnamed = self._archive.pages, list[Appearance](), list[Appearance]()
        originals: list[Lookalike] = []
        for rank, rival in enumerate(rivals):
            is_outdone = rank >= _ALWAYS_TRIED or not rival.sure or rival.score < _RIVAL_SHARE * rivals[0].score
            if (named and is_outdone) or len(originals) == _MOST_TRIED:
                break
            if original := self._original(pages[rival.number]):
                originals.append(rival)
                unnamed = unnamed or [Appearance(self._suspect, original, rival.corners)]
                named += self._traced(rival, original)
        for rival in originals:  # A kept copy may have turned up after its original.
            if not named and self._kept and (original := self._original(pages[rival.number])):
                named += self._traced(rival, original)
        return list(_each_recipient_once(named)) or unnamed

    def _original(self, page: Page) -> Exhibit | None:
        """The page, unless it is a marked copy. Evidence weighed against a copy would not be fair to its recipient."""
        try:
            data, frames, is_marked = self._load(page.path, not self._archive.serials.is_on_record(page))
            check_size(*(frame := frames[page.number]).pixels.shape[:2])
        except (ValueError, OSError, IndexError) as error:
            self.obstacles.append(f"{page.path} looks like it, but cannot be used: {error}")
            return None
        if not is_marked:
            return Exhibit(page.path, data, page.number, _pixels(frame))
        self._copies.append(page.path)
        reading = self._archive.marker.read(frame.to_rgb())
        # A mark that is not bound may have been moved here, and a duplicate of the suspect is no better than it.
        if reading.serial and reading.bound and data != self._suspect.data:
            self._kept.append(Serial(reading.serial, page.fingerprint, str(page.path), "a copy that the owner kept"))
        return None

    def _traced(self, rival: Lookalike, original: Exhibit) -> Iterator[Appearance]:
        """Tries each serial that the original may have, and has not been tried under."""
        archive, page = self._archive, self._archive.pages[rival.number]
        serials, most = [own_serial(page)], 1
        if not archive.serials.is_on_record(page):
            rgb = Frame(original.pixels, "RGBA"[: original.pixels.shape[2]]).to_rgb()
            lent = [
                each for lenders in (archive.serials.recorded, self._kept) for each in lent_serials(page, rgb, lenders)
            ]
            serials, most = [*serials, *lent], _MOST_SERIALS
        left, top, right, bottom = part = _surroundings(rival, self._suspect.pixels)
        tried = self._tried.setdefault((rival.number, part), set())
        for serial in serials:
            if serial.value in tried or len(tried) == most:
                continue
            tried.add(serial.value)
            if other := archive.serials.rival(serial):
                self.obstacles.append(
                    f"{serial.file} and {other.file} are different pictures with one serial, so neither can name anyone"
                )
                continue
            turned = original._replace(pixels=turn_upright(original.pixels, serial.turn), turn=serial.turn)
            matches = archive.marker.trace(
                self._suspect.pixels[top:bottom, left:right],
                turned.pixels,
                archive.payloads,
                serials=[serial.value],
                originals=self._chances * most,
            )
            if matches:
                outline = np.array(matches[0].outline) + np.array([left, top])
                yield Appearance(self._suspect, turned, outline, tuple(matches), serial.value, serial.source)


def _each_recipient_once(named: Sequence[Appearance]) -> Iterator[Appearance]:
    """Duplicates of an original name the same recipients. The strongest evidence stands."""
    seen: set[Payload] = set()
    for each in sorted(named, key=lambda each: each.matches[0].log10_p_value):
        if matches := tuple(match for match in each.matches if match.payload not in seen):
            seen |= {match.payload for match in matches}
            yield each._replace(matches=matches)


def _each_pair_once(appearances: Sequence[Appearance]) -> list[Appearance]:
    """A clip's frames repeat one finding. The strongest stands for each original and recipient."""
    by_original = collections.defaultdict(list)
    for each in appearances:
        by_original[each.original.path].append(each)
    named = [x for group in by_original.values() for x in _each_recipient_once([x for x in group if x.matches])]
    return named or [group[0] for group in by_original.values()]
