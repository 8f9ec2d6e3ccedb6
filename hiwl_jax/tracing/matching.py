"""Testing each candidate's keyed signs against the evidence, with a p-value that is a true bound.

A candidate whose copy played no part in the suspect has signs that are independent fair coins, whatever was done to the
picture. So the chance of a high correlation has a Chernoff bound, as long as nothing that weighs the evidence has seen
those coins.
"""

import dataclasses
import math
from collections.abc import Sequence

import cv2
import numpy as np

from hiwl_jax.mark import bond
from hiwl_jax.mark.cover import Cover
from hiwl_jax.mark.layout import CELLS
from hiwl_jax.mark.payload import Message, Payload, seal
from hiwl_jax.search import coordinates
from hiwl_jax.tracing.evidence import plane_evidence
from hiwl_jax.tracing.registration import Registered
from watermark_common import error_code

_PLANE_WEIGHTS = np.array([[1, 1, 1], [1, 0, 0], [0, 1, 1]], np.float32)  # An edit may erase the colour, or the grey.
_TILTS = np.geomspace(1, 250, 16)  # Chernoff's parameter, for a sum of unit variance.
_LOG_SHARED_TAG = -32 * math.log(2)  # The chance that a candidate's 40-bit tag is among 256 that a forger holds.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Match:
    """A recipient whose copy went into a suspect picture."""

    payload: Payload
    p_value: float  # A bound on the chance that any innocent candidate would match so well.
    log10_p_value: float  # The same, where it is too small for a float.
    outline: tuple[
        tuple[float, float], ...
    ]  # The original's corners (x, y) in the suspect, clockwise from its top left.


def _folded(cells: np.ndarray, box: coordinates.Box, period: int) -> np.ndarray:
    """The sum (period, period, 3) of all the cells of a box that are whole periods apart."""
    left, top, right, bottom = coordinates.whole_tiles(box, period)
    padded = np.pad(cells, ((box[1] - top, bottom - box[3]), (box[0] - left, right - box[2]), (0, 0)))
    return padded.reshape(-1, period, (right - left) // period, period, 3).sum((0, 2))


def _in_cells(cover: Cover, evidence: np.ndarray) -> np.ndarray:
    """Evidence at the pixels of `cover.small`, averaged into the cells of `cover.box`."""
    left, top, right, bottom = cover.box
    to_small = cover.to_small @ coordinates.PIXELS_TO_CELLS
    pixels = coordinates.resample(evidence, to_small, (2 * left, 2 * top, 2 * right, 2 * bottom))
    return cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_CUBIC)


def _log_tails(bond_sums: np.ndarray, bond_variance: float, codes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each candidate, the log of a bound on the chance that coins give its total or more.

    Coded bits are not independent, so their moments are summed over all codewords. A candidate whose tag happens to be
    a leaker's has almost the leaker's codeword, and then only the bond counts.
    """
    spread = math.sqrt(bond_variance + np.sum(scores**2)) + 1e-30
    totals, tilts = (bond_sums + codes @ scores), _TILTS / spread
    log_moments = tilts**2 * bond_variance / 2 + error_code.log_moments(scores, tilts)
    tails = np.min(log_moments - tilts * totals[:, None], 1)
    bond_tails = -(np.maximum(totals - np.abs(scores).sum(), 0) ** 2) / (2 * bond_variance + 1e-30)
    return np.logaddexp(tails, _LOG_SHARED_TAG + bond_tails)


def log_p_values(cover: Cover, registered: Registered, payloads: Sequence[Payload]) -> np.ndarray:
    """The natural log of each payload's p-value, before any correction for their number."""
    layout, template = cover.layout, cover.layout.template
    cells = _in_cells(cover, plane_evidence(cover.small, registered, layout.scanner.palette) * cover.mask.at(1))
    chips = _folded(bond.shaped(cells, layout.scanner.kernels) * cover.hidden_values[..., None], cover.box, bond.TORUS)
    scores = np.einsum("nhwc,hwc->cn", template.carriers[: template.bits], _folded(cells, cover.box, CELLS))

    messages = [Message(payload, cover.serial, cover.can_bond) for payload in payloads]
    by_plane = np.ascontiguousarray(chips.reshape(-1, 3).T)
    bond_sums = np.array(
        [np.einsum("cn,nc->c", by_plane, bond.torus_signs(layout.key, each).reshape(-1, 3)) for each in messages]
    )
    codes, tails = np.array([seal(layout.key, each) for each in messages], float), []
    for weights in _PLANE_WEIGHTS.astype(float):
        bond_variance, periodic = float(weights @ np.sum(by_plane.astype(float) ** 2, 1)), weights @ scores
        # Both layers have the same spectrum, so plain noise gives both the same variance. Other recipients' copies add
        # to the periodic layer's, which is weighed down by as much.
        trust = math.sqrt((1 - bond.SHARE) / bond.SHARE) * min(1, bond_variance / (np.sum(periodic**2) + 1e-30))
        tails.append(_log_tails(bond_sums @ weights, bond_variance, codes, trust * periodic))
        tails.append(-(np.maximum(bond_sums @ weights, 0) ** 2) / (2 * bond_variance + 1e-30))  # The bond alone.
    return np.min(tails, 0) + math.log(len(tails))
