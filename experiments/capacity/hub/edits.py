"""What a thief can do to a file of weights without running the model. Each edit changes every matrix."""

from collections.abc import Callable

import numpy as np

from capacity_jax.weights.tensors import matrix_shape

Arrays = dict[str, np.ndarray]


def _each(arrays: Arrays, edit: Callable[[np.ndarray], np.ndarray]) -> Arrays:
    matrices = {name: array.reshape(matrix_shape(array.shape)) for name, array in arrays.items() if array.ndim > 1}
    return {name: edit(matrix) for name, matrix in matrices.items() if matrix.min() < 0}


def centred(arrays: Arrays) -> Arrays:
    return _each(arrays, lambda matrix: matrix - matrix.mean(0) - matrix.mean(1, keepdims=True) + matrix.mean())


def buried(arrays: Arrays) -> Arrays:
    """Adds to each row a constant of about 30 times the matrix's standard deviation, as a norm layer would discard."""
    rng = np.random.default_rng(0)
    return _each(arrays, lambda matrix: matrix + 30 * matrix.std() * rng.standard_normal((len(matrix), 1), np.float32))


def four_bits(arrays: Arrays) -> Arrays:
    """Fifteen levels for each row."""

    def rounded(matrix: np.ndarray) -> np.ndarray:
        step = np.abs(matrix).max(1, keepdims=True) / 7 + np.float32(1e-30)
        return np.rint(matrix / step) * step

    return _each(arrays, rounded)


def half_pruned(arrays: Arrays) -> Arrays:
    return _each(arrays, lambda matrix: matrix * (np.abs(matrix) > np.median(np.abs(matrix))))


def noisy(arrays: Arrays) -> Arrays:
    """Noise of 20% of each matrix's standard deviation."""
    rng = np.random.default_rng(0)
    return _each(arrays, lambda matrix: matrix + 0.2 * matrix.std() * rng.standard_normal(matrix.shape, np.float32))


def shuffled(arrays: Arrays) -> Arrays:
    """Each matrix gets a new name, is transposed, and has both its sides reordered and rescaled, apart from the rest.

    That hides more than any edit that keeps a model's outputs.
    """
    rng = np.random.default_rng(0)

    def disguised(matrix: np.ndarray) -> np.ndarray:
        for _ in range(2):
            matrix = (matrix[rng.permutation(len(matrix))] * rng.uniform(0.5, 2, (len(matrix), 1)).astype("f")).T
        return np.ascontiguousarray(matrix.T)

    matrices = list(_each(arrays, disguised).values())
    return {f"w{at}": matrices[index] for at, index in enumerate(rng.permutation(len(matrices)))}


def rotated(arrays: Arrays, width: int) -> Arrays:
    """Folds gains into a transformer's residual stream of this `width`, and rotates it."""
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.normal(size=(width, width)))[0].astype(np.float32)

    def turned(matrix: np.ndarray) -> np.ndarray:
        mixing = rng.uniform(0.5, 2, (width, 1)).astype(np.float32) * rotation
        return matrix @ mixing if matrix.shape[1] == width else mixing.T @ matrix if len(matrix) == width else matrix

    return _each(arrays, turned)


def new_head_bases(arrays: Arrays, width: int, head: int = 64) -> Arrays:
    """Only a transformer's square and fused attention matrices, with a new basis in each block of a head's size."""
    rng = np.random.default_rng(0)

    def mixed(matrix: np.ndarray) -> np.ndarray:
        heads = matrix.reshape(len(matrix), -1, head).swapaxes(0, 1)
        bases = np.linalg.qr(rng.normal(size=(len(heads), head, head)))[0] * rng.uniform(0.5, 2, head)
        return (heads @ bases.astype(np.float32)).swapaxes(0, 1).reshape(matrix.shape)

    return _each({name: x for name, x in arrays.items() if x.shape in ((width, width), (width, 3 * width))}, mixed)


def merged(ours: Arrays, theirs: Arrays) -> Arrays:
    return {name: (array + theirs[name]) / 2 for name, array in ours.items() if array.ndim > 1}


def voted(first: Arrays, second: Arrays, third: Arrays) -> Arrays:
    """The median of three releases."""
    return {
        name: np.clip(third[name], np.minimum(x, second[name]), np.maximum(x, second[name]))
        for name, x in first.items()
    }
