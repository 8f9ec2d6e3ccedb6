"""What reading a picture returns."""

import dataclasses
import math

import numpy as np

from hiwl_jax.mark.layout import Layout
from hiwl_jax.mark.measuring import Finding
from hiwl_jax.mark.payload import Payload
from hiwl_jax.search import coordinates


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reading:
    """The verdict on one mark. It is true if `found`.

    `found` means that the keyed tag verified, and so did the bond to this picture, if the mark has one. `copied` means
    that the tag verified but the bond did not: the mark was made for another picture, so it names nobody, and its
    `payload` and `serial` are None. If both are False, every other field is None.
    """

    found: bool
    copied: bool = False
    payload: Payload | None = None  # The same type and value that went in.
    serial: bytes | None = None  # The keyed hash that names the original. Format 1 has none.
    format: int | None = None  # The version of the mark's format.
    bound: bool | None = None  # Tied to this picture's content. If not, it may have been moved here from another.
    public: bool | None = None  # Made with no key, so anyone could have written it.
    key_index: int | None = None  # Which of the keys it was made with.
    margin: float | None = None  # An estimate, in decibels, of the signal beyond what the code needs.
    scale: float | None = None  # The pattern's size over a fresh mark's on this picture: 2 after a half-width crop.
    rotation: float | None = None  # Degrees clockwise, after any mirroring.
    mirrored: bool | None = None  # Left to right.
    region: coordinates.Box | None = None  # Left, top, right and bottom of the part that carries the mark, in pixels.
    # In a clip: the start and end, in seconds, of each range that carries the mark. The rest is of one such frame.
    times: tuple[tuple[float, float], ...] | None = None

    def __bool__(self) -> bool:
        return self.found


def describe(finding: Finding, layout: Layout, key_index: int, size: tuple[int, int], reduction: int = 1) -> Reading:
    """The reading of a mark in a picture of `size` (height, width), which was searched `reduction` times smaller."""
    height, width = size
    edit = finding.sides @ np.linalg.inv(layout.basis(math.ceil(height / reduction), math.ceil(width / reduction)))
    mirrored = bool(np.linalg.det(edit) < 0)
    turn = edit * [-1 if mirrored else 1, 1]
    left, top, right, bottom = (reduction * side for side in finding.region)
    return Reading(
        found=not finding.copied,
        copied=finding.copied,
        payload=None if finding.copied else finding.message.payload,
        serial=None if finding.copied else finding.message.serial or None,
        format=finding.message.format,
        bound=finding.message.bound and not finding.copied,
        public=layout.public,
        key_index=key_index,
        margin=round(max(finding.margin, 0.0), 1),
        scale=round(math.sqrt(abs(np.linalg.det(edit))), 3),
        rotation=round(math.degrees(math.atan2(turn[1, 0] - turn[0, 1], np.trace(turn))), 1) + 0.0,
        mirrored=mirrored,
        region=coordinates.intersection((left, top, right, bottom), (0, 0, width, height)),
    )
