"""Which serials an original may be traced under: its own, or that of the picture it was before it was saved again.

A serial is what keeps a recipient from being framed with their copies of other pictures. So an original borrows one
only from what is plainly the same picture, and a serial that two different pictures share is never used.
"""

import collections
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hiwl_jax.files.jobs import comparable
from hiwl_jax.files.originals import Page
from hiwl_jax.files.record import Row
from hiwl_jax.tracing.fingerprint import ORIENTATIONS, distance, fingerprints

# Bits of a fingerprint's 256. Unrelated photos differ in about half.
_SAME_PICTURE, _SAME_PICTURE_BY_NAME, _AS_NEAR = 16, 48, 4


class Serial(NamedTuple):
    """A serial, and the picture that it is known to belong to."""

    value: bytes
    fingerprint: bytes
    file: str  # The picture's name.
    source: str | None = None  # What tells the serial, if not that file's own pixels.
    turn: int = 1  # The EXIF orientation that lays the borrower as this picture lay.


def _bits(fingerprint: bytes) -> np.ndarray:
    return np.frombuffer(fingerprint, np.uint8)


def _stem(name: str) -> str:
    return comparable(Path(name).with_suffix("")) if Path(name).name else ""


def own_serial(page: Page) -> Serial:
    return Serial(page.serial, page.fingerprint, str(page.path))


def lent_serials(page: Page, rgb: np.ndarray, lenders: Sequence[Serial]) -> list[Serial]:
    """The serials of those `lenders` that a page is a new saving of, nearest first. One of its own name goes first."""
    if not lenders:
        return []
    prints = np.array([_bits(each.fingerprint) for each in lenders])
    distances = distance(prints[:, None], fingerprints(rgb))
    bits, stem = distances.min(1), _stem(page.path.name)
    close = np.flatnonzero(bits <= _SAME_PICTURE_BY_NAME).tolist()
    chosen = [each for each in close if _stem(lenders[each].file) == stem]
    chosen = sorted(chosen or [each for each in close if bits[each] <= _SAME_PICTURE], key=lambda each: bits[each])
    # A symmetric picture is as near in several orientations, and was most likely not turned.
    turns = np.where(distances[:, 0] <= bits + _AS_NEAR, 0, distances.argmin(1))
    return [
        lenders[each]._replace(turn=ORIENTATIONS[turns[each]])
        for each in chosen
        if bits[each] <= bits[chosen[0]] + _AS_NEAR
    ]


class Serials:
    """Every serial that the originals and the records hold."""

    def __init__(self, pages: Iterable[Page], rows: Iterable[Row]) -> None:
        originals = dict.fromkeys((row.serials, row.fingerprints, row.original) for row in rows)
        self.recorded = [
            Serial(value, fingerprint, name, f"the record of {name}")
            for values, prints, name in originals
            for value, fingerprint in zip(values, prints, strict=True)
        ]
        self._on_record = {each.value for each in self.recorded}
        self._holders: dict[bytes, list[Serial]] = collections.defaultdict(list)
        for each in itertools.chain(map(own_serial, pages), self.recorded):
            self._holders[each.value].append(each)

    def is_on_record(self, page: Page) -> bool:
        """Whether copies were made of exactly these pixels."""
        return page.serial in self._on_record

    def rival(self, serial: Serial) -> Serial | None:
        """A different picture with the same serial, if there is one."""
        bits = _bits(serial.fingerprint)
        holders = self._holders.get(serial.value, ())
        return next((each for each in holders if distance(_bits(each.fingerprint), bits) > _SAME_PICTURE), None)
