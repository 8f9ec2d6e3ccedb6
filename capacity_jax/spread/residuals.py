"""What the clean model does not explain in a suspect, weighted by how far each part of it can be trusted.

Nothing here sees a coin. That is what makes a verdict exact: the weights of the sum are fixed before its terms' signs.
"""

from typing import NamedTuple

import numpy as np

from capacity_jax.matching.rows import reciprocal

_ROUNDS = 2


class Residual(NamedTuple):
    """`terms` are to be multiplied by the coins. An untouched mark would give that a sum of `expected`."""

    terms: np.ndarray
    expected: float
    found: int  # How many weights the suspect has: a 0 is a weight that was pruned, or not matched.


def _gains(
    products: np.ndarray, ours: np.ndarray, theirs: np.ndarray, inverses: np.ndarray, trust: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """1 over each row's gain, and how well that gain fits, given the same of each column."""
    along, size, total = products @ (trust * inverses), ours @ trust, theirs @ (trust * inverses * inverses)
    return size * reciprocal(along), np.minimum(along * reciprocal(size) * along * reciprocal(total), 1)


def weighted_residual(
    clean: np.ndarray, suspect: np.ndarray, row_scales: np.ndarray, column_scales: np.ndarray, strength: float
) -> Residual:
    """Fits a gain to each of the suspect's rows and columns, takes away `clean`, and divides by the noise's variance.

    That variance is also a row's factor times a column's. It is at least the mark's own, so that a part which equals
    the clean model gets no great weight.
    """
    present = np.not_equal(suspect, 0).astype(np.float32)
    if (found := int(np.count_nonzero(suspect))) < suspect.size:
        clean = clean * present
    with np.errstate(all="ignore"):  # A suspect may hold any numbers at all. A part that overflows is left out.
        products, ours, theirs = suspect * clean, clean * clean, suspect * suspect
        columns = column_trust = np.ones(clean.shape[1], np.float32)
        for _ in range(_ROUNDS):
            rows, row_trust = _gains(products, ours, theirs, columns, column_trust)
            columns, column_trust = _gains(products.T, ours.T, theirs.T, rows, row_trust)
        residual = np.multiply(suspect, rows[:, None], out=theirs)
        residual *= columns
        residual -= clean

        power = np.multiply(residual, residual, out=ours)
        row_floors, column_floors = np.square(np.float32(strength) * row_scales), np.square(column_scales)
        column_weights = column_trust * (column_scales > 0)
        for _ in range(_ROUNDS):
            noise = power @ column_weights + row_floors * (present @ (column_floors * column_weights))
            row_weights = (present @ (column_weights > 0).astype(np.float32)) * reciprocal(noise) * (row_scales > 0)
            noise = row_weights @ power + column_floors * ((row_floors * row_weights) @ present)
            column_weights = ((row_weights > 0).astype(np.float32) @ present) * reciprocal(noise) * (column_scales > 0)
        row_weights, column_weights = row_weights * row_scales, column_weights * column_scales
        residual *= row_weights[:, None]
        residual *= column_weights
        expected = strength * float((row_weights * row_scales) @ present @ (column_weights * column_scales))
        expected *= (1 - 1 / len(rows)) * (1 - 1 / len(columns))  # The gains have taken up the rest.
        if not np.isfinite(np.vdot(residual, residual) + expected):
            return Residual(np.zeros_like(residual), 0, 0)
    return Residual(residual, expected, found)
