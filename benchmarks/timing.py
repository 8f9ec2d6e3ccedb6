"""The stopwatch of all benchmarks."""

import resource
import statistics
import timeit
from collections.abc import Callable


def milliseconds(function: Callable[..., object], *arguments: object, repeats: int = 5) -> float:
    """The median time of the calls after the first, which may compile. With no repeats, the time of the first."""
    first, *later = timeit.repeat(lambda: function(*arguments), number=1, repeat=1 + repeats)
    return 1e3 * statistics.median(later or [first])


def peak_gigabytes() -> float:
    """The most memory that this process has held, on Linux."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
