"""What reading a picture returns."""

import dataclasses
import math

import cv2
import numpy as np

from hiwl_jax.mark.layout import Layout
from hiwl_jax.mark.payload import Payload, frame, seal
from hiwl_jax.search import coordinates
from hiwl_jax.search.candidates import Lead
from hiwl_jax.search.refinement import upright_region

_LEAST_SIGNAL_TO_NOISE = 1.0  # For each coded bit: where the code succeeds about half the time.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reading:
    """`found` means that the keyed tag verified. If it is False, every other field is None."""

    found: bool
    payload: Payload | None = None  # The same type and value that went in.
    public: bool | None = None  # Made with no key, so anyone could have written it.
    key_index: int | None = None  # Which of the keys it was made with.
    margin: float | None = None  # An estimate, in decibels, of the signal beyond what the code needs.
    scale: float | None = None  # The pattern's size over a fresh mark's on this picture: 2 after a half-width crop.
    rotation: float | None = None  # Degrees clockwise, after any mirroring.
    mirrored: bool | None = None  # Left to right.
    region: coordinates.Box | None = None  # Left, top, right and bottom of the part that carries the mark, in pixels.

    def __bool__(self) -> bool:
        return self.found


def describe_find(image: np.ndarray, layout: Layout, key_index: int, lead: Lead, payload: Payload) -> Reading:
    height, width, _ = image.shape
    agreement = lead.fit.scores[: layout.template.bits] * seal(layout.key, frame(payload))
    signal_to_noise = agreement.mean() ** 2 / (agreement.var() + 1e-30)
    if lead.region is None:  # The view may be only the picture's middle, and the ratio grows with the area.
        seen = coordinates.outline(coordinates.whole(lead.view.evidence), lead.view.to_image).astype(np.float32)
        signal_to_noise *= height * width / cv2.contourArea(seen)

    centre = coordinates.moved(np.array([[width, height]]) / 2, np.linalg.inv(lead.transform))
    corner, *ends = coordinates.moved(centre + np.array([[0, 0], [1, 0], [0, 1]]), lead.transform)
    sides = (np.array(ends) - corner).T * 2 * layout.template.cells
    edit = sides @ np.linalg.inv(layout.basis(height, width))
    mirrored = bool(np.linalg.det(edit) < 0)
    turn = edit * [-1 if mirrored else 1, 1]

    region = coordinates.whole(image)
    corners = None if lead.region is None else upright_region(layout.template, lead.view.evidence, lead.fit)
    if corners is not None:
        box = coordinates.enclose(coordinates.moved(corners, lead.view.to_image))
        region = tuple(np.clip(box, 0, [width, height] * 2).tolist())
    return Reading(
        found=True,
        payload=payload,
        public=layout.public,
        key_index=key_index,
        margin=round(10 * math.log10(max(signal_to_noise / _LEAST_SIGNAL_TO_NOISE, 1)), 1),
        scale=round(math.sqrt(abs(np.linalg.det(edit))), 3),
        rotation=round(math.degrees(math.atan2(turn[1, 0] - turn[0, 1], np.trace(turn))), 1) + 0.0,
        mirrored=mirrored,
        region=region,
    )
