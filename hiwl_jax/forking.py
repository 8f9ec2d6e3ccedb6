"""A guard against using JAX in a process that was forked after JAX had started, where it would hang for ever.

A fork copies only the thread that calls it, so the child has JAX's queues but none of the threads that serve them.
"""

import os

from jax._src import xla_bridge  # JAX has no public way to ask whether it has started, short of starting it.

_forked_after_start = False


def _note_fork() -> None:
    global _forked_after_start
    _forked_after_start = bool(xla_bridge._backends)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def check_usable() -> None:
    """Raises RuntimeError, with the remedy, in a process where JAX cannot go on."""
    if _forked_after_start:
        raise RuntimeError(
            "This process was forked after JAX had started, and JAX would hang in it. Mark and read only after the "
            "fork, or start workers afresh, as multiprocessing.get_context('spawn') does."
        )
