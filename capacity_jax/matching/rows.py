"""Finding which row is which, when a matrix's columns are unknown too.

The inner products of rows do not depend on the order of the columns, or on a rotation of them. A row's largest ones
are its *signature*. Rows with unmistakable signatures are paired first, and the rest by their products with those.
"""

import numpy as np

_BALANCING_ROUNDS, _WHITENING_ROUNDS = 4, 3
_SIGNATURE_LENGTH = 24
_SMALLEST = np.finfo(np.float32).tiny
_ROWS_AT_ONCE = 1024
_FEWEST_ANCHORS, _MOST_ANCHORS = 12, 256
_MOST_ROUNDS, _PATIENCE = 10, 3
_CLEAR_RATIO = 0.7  # A row is paired if its nearest is within this share of the distance to the next.


def reciprocal(values: np.ndarray) -> np.ndarray:
    """1 / x, and 0 where x is NaN or too small for that."""
    return np.divide(1, values, np.zeros_like(values), where=np.abs(values) > _SMALLEST)


def balancing_scales(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Factors for the rows (m, 1) and columns (n,) that bring each to an RMS of 1 (Sinkhorn)."""
    power, columns = matrix * matrix, np.ones(matrix.shape[1], np.float32)
    for _ in range(_BALANCING_ROUNDS):
        rows = reciprocal(power @ columns / len(columns))
        rows[rows > 1e12 * rows[rows > 0].min(initial=np.float32(1e20))] = 0  # A dead neuron's weights are only noise.
        columns = reciprocal(rows @ power / len(rows))
        columns[columns > 1e12] = 0
    return np.sqrt(rows)[:, None], np.sqrt(columns)


def _unit_rows(matrix: np.ndarray) -> np.ndarray:
    return matrix * reciprocal(np.sqrt(np.einsum("ij,ij->i", matrix, matrix)))[:, None]


def balanced(matrix: np.ndarray) -> np.ndarray:
    """Unit rows that are the same however rows and columns were scaled."""
    rows, columns = balancing_scales(matrix)
    return _unit_rows(matrix * rows * columns)


def whitened(matrix: np.ndarray) -> np.ndarray:
    """Unit rows that are the same, but for a rotation, after any linear map of a tall matrix's columns (Tyler)."""
    for _ in range(_WHITENING_ROUNDS):
        matrix = _unit_rows(matrix)
        scatter = (matrix.T @ matrix).astype(float)
        scatter[np.diag_indices_from(scatter)] += 1e-4 * np.median(scatter.diagonal()) + 1e-30
        matrix = matrix @ np.linalg.inv(np.linalg.cholesky(scatter)).T.astype(np.float32)
    return _unit_rows(matrix)


def signatures(rows: np.ndarray) -> np.ndarray:
    """For each unit row, the sizes of its largest inner products with the others, in order."""
    length, parts = min(_SIGNATURE_LENGTH + 1, len(rows)), []
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        products = np.abs(rows[start : start + _ROWS_AT_ONCE] @ rows.T)
        parts.append(np.sort(np.partition(products, -length)[:, -length:])[:, :-1])
    found = np.concatenate(parts)
    return found / (found.mean() + 1e-30)  # Noise shrinks them all.


def _nearest(ours: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each of `ours`, the nearest of `theirs`, and its distance as a share of that to the second nearest."""
    nearest, ratios, lengths = [], [], np.einsum("ij,ij->i", theirs, theirs)
    for start in range(0, len(ours), _ROWS_AT_ONCE):
        part = ours[start : start + _ROWS_AT_ONCE]
        distances = np.maximum(lengths - 2 * part @ theirs.T + np.einsum("ij,ij->i", part, part)[:, None], 0) + 1e-6
        nearest.append(first := distances.argmin(1))
        least = distances[np.arange(len(part)), first]
        distances[np.arange(len(part)), first] = np.inf
        ratios.append(np.sqrt(least / distances.min(1)))
    return np.concatenate(nearest), np.concatenate(ratios)


def unlikeness(ours: np.ndarray, theirs: np.ndarray) -> float:
    """How far two matrices' signatures are from being the same set."""
    return float(np.abs(np.sort(ours, 0) - np.sort(theirs, 0)).mean())


def _against(rows: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    products = np.abs(rows @ rows[anchors].T)
    products[anchors, np.arange(len(anchors))] = products.mean()  # An anchor must not vouch for itself.
    return _unit_rows(products - products.mean(1, keepdims=True))


def pair_rows(
    ours: np.ndarray, theirs: np.ndarray, our_signatures: np.ndarray, their_signatures: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """The numbers of rows in `ours` and of the same rows in `theirs`, or None if too few are alike."""
    nearest, ratios = _nearest(our_signatures, their_signatures)
    count = max(_FEWEST_ANCHORS, min(len(ours) // 4, _MOST_ANCHORS // 4))
    clear = np.zeros(len(ours), bool)
    for round_number in range(1, _MOST_ROUNDS + 1):
        anchors, before = np.argsort(ratios)[:count], clear.mean()
        nearest, ratios = _nearest(_against(ours, anchors), _against(theirs, nearest[anchors]))
        clear = ratios < _CLEAR_RATIO
        settled = clear.mean() > 0.98 or 0.5 < clear.mean() < before + 0.01
        if settled or (round_number >= _PATIENCE and clear.mean() < 0.1):
            break
        count = int(np.clip(clear.sum(), count, _MOST_ANCHORS))
    return (np.flatnonzero(clear), nearest[clear]) if clear.mean() > 0.3 else None
