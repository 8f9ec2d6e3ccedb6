"""Tracing one suspect against one original: register, test every candidate, and keep those whom the evidence names."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from hiwl_jax.formats.picture import Frame
from hiwl_jax.mark.cover import Cover
from hiwl_jax.mark.payload import Payload
from hiwl_jax.search import coordinates
from hiwl_jax.tracing.matching import Match, log_p_values
from hiwl_jax.tracing.registration import find_features, register

SIGNIFICANCE = 1e-6
_LEAST_OVERLAP = 32 * 32  # Pixels at the mark's scale.


def strongest(matches: Iterable[Match]) -> list[Match]:
    """The strongest match for each payload, strongest first."""
    best: dict[Payload, Match] = {}
    for match in sorted(matches, key=lambda match: match.log10_p_value):
        best.setdefault(match.payload, match)
    return list(best.values())


def trace(
    suspects: Sequence[Frame], covers: Iterable[Cover], payloads: Sequence[Payload], originals: int, significance: float
) -> list[Match]:
    """The candidates that any page of the suspect names against any page of the original, strongest first.

    `originals` is the number of pages that were, or could have been, tried as the original.
    """
    matches = []
    log_tests = math.log(len(payloads) * len(suspects) * originals)
    for cover in covers:
        features = find_features(cover.frame.to_rgb())
        scales = np.divide(cover.small.shape[1::-1], cover.frame.pixels.shape[1::-1])
        points = (features.points + 0.5) * scales - 0.5
        for suspect in suspects:
            registered = register(suspect.to_rgb(), cover.small, features._replace(points=points))
            if registered is None or registered.seen.sum() < _LEAST_OVERLAP:
                continue
            corners = suspect.reduction * coordinates.outline(coordinates.whole(cover.small), registered.to_suspect)
            outline = tuple((x, y) for x, y in (corners + 0.5).round(1).tolist())
            logs = np.minimum(log_p_values(cover, registered, payloads) + log_tests, 0)
            for index in np.flatnonzero(logs <= math.log(significance)).tolist():
                log10 = float(logs[index]) / math.log(10)
                p_value = max(10**log10, np.finfo(float).tiny.item())
                matches.append(Match(payload=payloads[index], p_value=p_value, log10_p_value=log10, outline=outline))
    return strongest(matches)
