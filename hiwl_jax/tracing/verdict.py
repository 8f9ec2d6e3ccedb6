"""What tracing one suspect among many originals concludes."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from hiwl_jax.tracing.matching import Match


class Still(NamedTuple):
    """Where in which clip a frame lies."""

    time: float  # Seconds.
    file_size: int
    digest: str  # The file's SHA-256, in hex.


class Exhibit(NamedTuple):
    """One page of a file, as it was examined."""

    path: Path
    data: bytes  # The whole file, unless it is a clip.
    page: int  # From 0.
    pixels: np.ndarray  # uint8 RGB or RGBA.
    turn: int = 1  # The EXIF orientation by which `pixels` were turned, to lie as they did when they were marked.
    still: Still | None = None  # If it is a frame of a clip.


class Appearance(NamedTuple):
    """An original that appears in the suspect, and those whose copies of it went into the suspect."""

    suspect: Exhibit
    original: Exhibit
    outline: np.ndarray  # The original's corners (4, 2) in the suspect's pixels, clockwise from its top left.
    matches: tuple[Match, ...] = ()  # Strongest first. Their own outlines may be in a part of the suspect.
    serial: bytes = b""
    serial_source: str | None = None  # Where the serial came from, if not from the original's own pixels.


class Verdict(NamedTuple):
    """All that was found in one suspect. With no appearances, its original was not found."""

    suspect: Exhibit  # Its first page.
    appearances: list[Appearance]
    obstacles: list[str]  # What kept an original from being used.

    @property
    def names_someone(self) -> bool:
        return any(each.matches for each in self.appearances)
