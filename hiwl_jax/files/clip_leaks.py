"""Tracing a leaked clip, or a still from one, among original clips."""

import collections
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from hiwl_jax import video
from hiwl_jax.files.originals import Page, index_of
from hiwl_jax.files.serials import Serials, own_serial
from hiwl_jax.formats.picture import Frame
from hiwl_jax.mark.inputs import CLIP_VIEWS
from hiwl_jax.mark.payload import Payload
from hiwl_jax.mark.watermarker import Watermarker
from hiwl_jax.search import coordinates
from hiwl_jax.tracing.verdict import Appearance, Exhibit, Still

_GUESSES = 3  # Clips to try when the index is sure of none.


def stills_of(path: Path) -> list[Exhibit]:
    """The frames of a leaked clip that are traced."""
    digest = (clip := video.Clip(path)).digest()
    samples = video.spread(clip, CLIP_VIEWS)
    return [Exhibit(path, b"", 0, each.image, still=Still(each.time, clip.size, digest)) for each in samples]


class ClipArchive:
    """An owner's original clips, each known by a frame from every few seconds."""

    def __init__(
        self, marker: Watermarker, pages: Sequence[Page], serials: Serials, payloads: Sequence[Payload]
    ) -> None:
        self._marker, self._pages, self._serials, self._payloads = marker, pages, serials, payloads
        self._index, self._firsts = index_of(pages), {page.path: page for page in pages if not page.number}

    def appearances(self, views: Sequence[Exhibit], originals: int, obstacles: list[str]) -> list[Appearance]:
        """The clips that a suspect's `views` show. What keeps one from being used is added to `obstacles`."""
        sure, guessed = (collections.defaultdict[Path, list[Exhibit]](list) for _ in range(2))
        for view in views:
            lookalikes = self._index.search(view.pixels)
            paths = [self._pages[each.number].path for each in lookalikes]
            certain = [path for path, each in zip(paths, lookalikes, strict=True) if each.sure]
            for path in dict.fromkeys(certain or (self._firsts if len(self._firsts) <= _GUESSES else paths[:1])):
                (sure if certain else guessed)[path].append(view)
        found = []
        for path in dict.fromkeys([*sure, *sorted(guessed, key=lambda path: -len(guessed[path]))[:_GUESSES]]):
            if obstacle := self._obstacle(self._firsts[path]):
                obstacles += [obstacle] * (path in sure)
            else:
                shown = [*sure.get(path, ()), *guessed.get(path, ())]
                traced = self._traced(shown, path, originals * math.ceil(len(views) / len(shown)))
                found += [each for each in traced if each.matches or path in sure]
        return found

    def _obstacle(self, page: Page) -> str | None:
        if other := self._serials.rival(own_serial(page)):
            return f"{page.path} and {other.file} are different clips with one serial, so neither can name anyone"
        if not self._serials.is_on_record(page) and self._marker.fresh_payload(page.path) is not None:
            return f"{page.path} looks like it, but is a marked copy, and not an original"
        return None

    def _traced(self, views: Sequence[Exhibit], path: Path, originals: int) -> Iterator[Appearance]:
        """Each pair of frames that names somebody, or else the first pair."""
        frames, serial, clip = (
            [Frame(each.pixels, "RGB") for each in views],
            self._firsts[path].serial,
            video.Clip(path),
        )
        pairings = list(self._marker.trace_frames(frames, path, self._payloads, serials=[serial], originals=originals))
        digest = clip.digest()
        for each in [each for each in pairings if each.matches] or pairings[:1]:
            view, still = views[each.suspect], Still(each.time, clip.size, digest)
            whole = coordinates.outline(coordinates.whole(view.pixels), np.eye(3))
            outline = np.array(each.matches[0].outline) if each.matches else whole
            original = Exhibit(path, b"", 0, each.cover.small, still=still)
            yield Appearance(view, original, outline, tuple(each.matches), serial)
