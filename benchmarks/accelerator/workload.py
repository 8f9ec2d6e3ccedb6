"""What the accelerator check runs."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Workload(NamedTuple):
    """A pure function, with real arguments for it.

    Attributes:
        name: Its row in the report.
        function: Jittable, from `arguments` to a tree of arrays.
        arguments: Trees of arrays.
        items: The images or rounds that one call handles.
        exact: Whether its result must equal the CPU's up to float32 rounding. A network's need not.
    """

    name: str
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    items: int
    exact: bool
