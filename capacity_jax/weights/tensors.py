"""A named array that may stay on disk, and the one way in which any array is seen as a matrix."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

_WEIGHTS_PER_BAND, _FEWEST_ROWS_PER_BAND = 1 << 18, 64
_SHORTEST_SIDE, _FEWEST_WEIGHTS, _ROWS_SAMPLED = 4, 64, 16


def matrix_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    """The rows and columns of an array whose axes are split where that leaves it most nearly square.

    That puts a convolution's filters on one side, whether they come first or last.

    >>> matrix_shape((64, 32, 3, 3)), matrix_shape((3, 3, 32, 64))
    ((64, 288), (288, 64))
    """
    splits = [(math.prod(shape[:at]), math.prod(shape[at:])) for at in range(len(shape) + 1)]
    return max(splits, key=min)


def bands(shape: tuple[int, ...]) -> list[slice]:
    """Runs of the matrix's rows, each small enough for a processor's cache. They are part of the mark's format."""
    rows, columns = matrix_shape(shape)
    count = max(1, rows // max(_FEWEST_ROWS_PER_BAND, _WEIGHTS_PER_BAND // columns))
    return [slice(*edges) for edges in itertools.pairwise(rows * at // count for at in range(count + 1))]


@dataclasses.dataclass(frozen=True, eq=False)
class Tensor:
    """`read` gives the array. It may be mapped from a file, so take what is needed and let the rest go."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[], np.ndarray]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype.name

    def matrix(self) -> np.ndarray:
        return self.read().reshape(matrix_shape(self.shape))


Tensors = dict[str, Tensor]
Write = Callable[[str, int, np.ndarray], None]  # Puts values into the named array, from a flat index on.


def is_large_matrix(tensor: Tensor) -> bool:
    """Whether it has enough rows and columns to be matched, and to keep a mark once their scales are fitted."""
    return min(matrix_shape(tensor.shape)) >= _SHORTEST_SIDE and tensor.size >= _FEWEST_WEIGHTS


def has_both_signs(tensor: Tensor) -> bool:
    """Whether a sample of it has. Weights do, and masks, variances and an optimiser's second moments do not."""
    matrix = tensor.matrix()
    sample = as_floats(matrix[:: max(1, len(matrix) // _ROWS_SAMPLED)])
    return bool(sample.min() < 0 < sample.max())


def in_memory(arrays: Mapping[str, Any]) -> Tensors:
    """The arrays of numbers among `arrays`. A PRNG key, for one, is left out."""

    def held(name: str, array: np.ndarray) -> Tensor:
        return Tensor(name, array.shape, array.dtype, lambda: array)

    numeric = {name: each for name, each in arrays.items() if isinstance(getattr(each, "dtype", None), np.dtype)}
    return {name: held(name, np.ascontiguousarray(each).reshape(each.shape)) for name, each in numeric.items()}


def as_floats(values: np.ndarray) -> np.ndarray:
    """float32 in C order, with 0 for NaN and infinity."""
    values = np.ascontiguousarray(values, np.float32)
    is_finite = np.isfinite(np.vdot(values, values))
    return values if is_finite else np.nan_to_num(values, posinf=0, neginf=0)
