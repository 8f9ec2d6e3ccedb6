"""Running a compiled function over any number of rows, in bounded memory and with one compiled shape."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np


def in_batches(
    function: Callable[[np.ndarray], Any], count: int, size: int, *, pad_to_size: bool = False
) -> np.ndarray:
    """Joins `function(rows)` over the rows 0 to `count` - 1. All calls get the same number of rows.

    Args:
        function: From row numbers to an array with an entry for each.
        count: The number of rows, at least 1.
        size: The most rows in a call.
        pad_to_size: Whether each call gets exactly `size` rows, so that no `count` compiles again. Otherwise the
            calls are as small as their number allows, so that little is spent on padding.

    >>> in_batches(lambda rows: 10 * rows, 5, 4).tolist()
    [0, 10, 20, 30, 40]
    """
    size = size if pad_to_size else math.ceil(count / math.ceil(count / size))
    for start in range(0, count, size):
        part = np.asarray(function(np.arange(start, start + size) % count))
        if not start:
            joined = np.empty((count, *part.shape[1:]), part.dtype)
        joined[start : start + size] = part[: count - start]
    return joined
