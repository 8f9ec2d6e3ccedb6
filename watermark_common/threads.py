"""Sharing host-side work among cores."""

import collections
import contextlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

_MOST_THREADS = 4  # The work holds the GIL part of the time, so more gain nothing.
_AHEAD_PER_THREAD = 2


def count_cores() -> int:
    """The number of cores that this process may use, which on a cluster is fewer than the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_map[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`function` of each item, in order, computed on a few threads."""
    if len(items) < 2:
        return [function(item) for item in items]
    with ThreadPoolExecutor(min(count_cores(), _MOST_THREADS)) as pool:
        return list(pool.map(function, items))


def lazy_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: int = 0
) -> Iterator[Future[Result]]:
    """Yields each item's future in order, and starts only a few ahead. Take each result before the next future."""
    threads = threads or count_cores()
    pool, pending = ThreadPoolExecutor(threads), collections.deque[Future[Result]]()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > _AHEAD_PER_THREAD * threads:
                yield pending.popleft()
        while pending:
            yield pending.popleft()
    finally:
        pool.shutdown(cancel_futures=True)


class Budget:
    """A limit on what threads hold at once, such as memory. A need that exceeds the whole `size` is met alone."""

    def __init__(self, size: int) -> None:
        self._size, self._taken, self._changed = size, 0, threading.Condition()

    @contextlib.contextmanager
    def reserve(self, need: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._taken or self._taken + need <= self._size)
            self._taken += need
        try:
            yield
        finally:
            with self._changed:
                self._taken -= need
                self._changed.notify_all()
