"""Undoing what was done to a matrix's columns, once its rows are paired.

Each group of clean columns is regressed on the group of the suspect's that explains it best. Groups of one undo
reordering and scaling. Groups of a head's size undo a change of basis in each attention head. One group of all the
columns undoes a rotation, or any linear map, but takes up as many of the mark's dimensions as the matrix has columns.
"""

import math
from typing import NamedTuple

import numpy as np

from capacity_jax.matching.rows import balancing_scales, reciprocal

_SIGN_ANCHORS = 128
_HEAD_SIZES = range(4, 257)
LEAST_TALLNESS = 1.25  # Rows for each column in a group. A square matrix explains any other.
_LEAST_EXPLAINED, _CLEARLY_EXPLAINED = 0.4, 0.9
_REFITS = 3


class _Fit(NamedTuple):
    """For each of our groups that was `found`, the `partner` group that explains it."""

    group_size: int
    found: np.ndarray
    partners: np.ndarray
    explained: float
    worth: float  # About the square of the z that a mark would keep, up to a factor.


def _row_signs(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """A negated row negates its inner products, so the signs are the top eigenvector of how those agree."""
    anchors = np.linspace(0, len(ours) - 1, min(len(ours), _SIGN_ANCHORS)).astype(int)
    agreement = (ours @ ours[anchors].T) * (theirs @ theirs[anchors].T)
    agreement[anchors, np.arange(len(anchors))] = 0
    signs = np.sign(np.linalg.eigh(np.sign(agreement[anchors]) * np.sqrt(np.abs(agreement[anchors])))[1][:, -1])
    return np.where(agreement @ signs < 0, np.float32(-1), np.float32(1))[:, None]


def _grouped(matrix: np.ndarray, size: int) -> np.ndarray:
    """(groups, rows, size)."""
    return matrix.reshape(len(matrix), -1, size).swapaxes(0, 1)


def _whitening(groups: np.ndarray) -> np.ndarray:
    """For each group, the matrix that makes its columns orthonormal."""
    scatter = (groups.swapaxes(1, 2) @ groups).astype(float) + 1e-5 * groups.shape[1] * np.eye(groups.shape[2])
    return np.linalg.inv(np.linalg.cholesky(scatter)).swapaxes(1, 2).astype(np.float32)


def _fit(theirs: np.ndarray, products: np.ndarray, our_size: int, their_size: int) -> _Fit:
    """`products` are the inner products of our columns, each of RMS 1, with `theirs`."""
    rows, whitening = len(theirs), _whitening(_grouped(theirs, their_size))
    if their_size == 1:
        shares = np.square(products * whitening.ravel()) / rows
    else:
        shares = np.square(_grouped(products, their_size) @ whitening).sum(2).T / rows
        shares = shares.reshape(-1, our_size, shares.shape[1]).mean(1)
    kept = 1 - their_size / rows
    explained = 1 - (1 - shares.max(1)) / kept  # Less what any columns would explain.
    by_chance = 2.5 * math.log(shares.size) / rows / their_size
    found = np.flatnonzero(explained > np.clip(by_chance, _LEAST_EXPLAINED, _CLEARLY_EXPLAINED))
    if 4 * len(found) < min(shares.shape) or not len(found):
        return _Fit(their_size, found, found, 0, 0)
    typical = float(np.median(explained[found]))
    worth = len(found) * our_size * kept / max(1 - typical, 1e-4)
    return _Fit(their_size, found, shares.argmax(1)[found], typical, worth)


def _best_fit(ours: np.ndarray, theirs: np.ndarray) -> _Fit:
    products, (rows, width) = ours.T @ theirs, theirs.shape
    fits = [_fit(theirs, products, 1, 1)]
    shared = math.gcd(ours.shape[1], width)
    sizes = [(size, size) for size in _HEAD_SIZES if shared % size == 0 and size < width] + [(ours.shape[1], width)]
    for our_size, their_size in sizes:
        best = max(fits, key=lambda fit: fit.worth)
        if best.explained > _CLEARLY_EXPLAINED and len(best.found) * best.group_size > 0.9 * min(ours.shape[1], width):
            break
        if rows >= LEAST_TALLNESS * their_size:
            fits.append(_fit(theirs, products, our_size, their_size))
    return max(fits, key=lambda fit: fit.worth)


def solve_columns(clean: np.ndarray, suspect: np.ndarray) -> tuple[np.ndarray, str] | None:
    """`suspect` with the columns of `clean`, and 0 in those that it lacks, with what had been done to them.

    Both have the same rows, in any scale. Returns None if they are not alike.
    """
    (our_rows, our_columns), (their_rows, their_columns) = balancing_scales(clean), balancing_scales(suspect)
    ours, theirs = clean * our_rows * our_columns, suspect * their_rows * their_columns
    theirs *= _row_signs(ours, theirs)
    if not (fit := _best_fit(ours, theirs)).worth:
        return None
    solved = np.zeros_like(ours)
    if fit.group_size == 1:
        chosen = theirs[:, fit.partners]
        solved[:, fit.found] = chosen * np.sign(np.einsum("ij,ij->j", chosen, ours[:, fit.found]))
        how = "reordered"
    else:
        is_whole = fit.group_size == theirs.shape[1]
        our_size, how = (ours.shape[1], "rotated") if is_whole else (fit.group_size, "head by head")
        sources, targets = _grouped(theirs, fit.group_size)[fit.partners], _grouped(ours, our_size)[fit.found]
        for _ in range(_REFITS):  # Mixing the columns changed the rows' lengths, so their scales are fitted in turn.
            whitening = _whitening(sources)
            fitted = sources @ (whitening @ (whitening.swapaxes(1, 2) @ (sources.swapaxes(1, 2) @ targets)))
            gains = np.einsum("gij,gij->i", fitted, targets) * reciprocal(np.einsum("gij,gij->i", fitted, fitted))
            sources = sources * gains[:, None]
        _grouped(solved, our_size)[fit.found] = fitted
    return solved * reciprocal(our_rows) * reciprocal(our_columns), how
