"""Training on one device, on several, or on several hosts, with the same step."""

import contextlib
import dataclasses
import functools
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from watermark_common.settings import check_settings, setting

_AXIS = "devices"
_STEPS_BETWEEN_POLLS = 4


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClusterSettings:
    """How this process finds the other hosts. By default it runs alone."""

    distributed: bool = setting(False, "Join the other hosts of a Slurm job or TPU slice.")
    coordinator: str = setting("", "On any other cluster: the first host's ADDRESS:PORT.")
    processes: int = setting(1, "With --coordinator: how many there are.", low=1)
    process_id: int = setting(0, "With --coordinator: which this is, from 0.", low=0)

    def __post_init__(self) -> None:
        check_settings(self)


def join_cluster(settings: ClusterSettings) -> None:
    """Connects to the other hosts, if there are any. Call it before any other use of JAX."""
    # JAX's own handler would swallow a SIGTERM that comes before training starts.
    jax.config.update("jax_enable_preemption_service", False)
    if settings.coordinator:
        # JAX would otherwise listen on every interface, and may ask a cloud's metadata host what cluster this is.
        where = {"coordinator_bind_address": settings.coordinator, "cluster_detection_method": "deactivate"}
        jax.distributed.initialize(settings.coordinator, settings.processes, settings.process_id, **where)  # type: ignore[arg-type]
    elif settings.distributed:
        jax.distributed.initialize()


class Replicas:
    """`step(state, batch, *rest, axis)` under `jit` for one device, or under `pmap` for several.

    State is copied to every device, and each leaf of a batch is split along its first axis.
    """

    def __init__(self, step: Callable[..., Any], devices: Sequence[Any]) -> None:
        self._local = [device for device in devices if device.process_index == jax.process_index()]
        self._alone = len(devices) == 1
        if self._alone:
            self._step = jax.jit(functools.partial(step, axis=None))
        else:
            self._step = jax.pmap(functools.partial(step, axis=_AXIS), _AXIS, devices=devices)
        self._sharding = jax.NamedSharding(jax.sharding.Mesh(np.array(self._local), (_AXIS,)), jax.P(_AXIS))

    def place(self, tree: Any) -> Any:
        """Copies a tree to each of this host's devices."""
        if self._alone:
            return jax.device_put(tree, self._local[0])
        copies = jax.tree.map(lambda leaf: np.broadcast_to(leaf, (len(self._local), *np.shape(leaf))), tree)
        return jax.device_put(copies, self._sharding)

    def run(self, state: Any, batch: Any, *rest: Any) -> Any:
        """Takes one step. `batch` is this host's share, and `state` and `rest` have been through `place`."""
        if not self._alone:
            shares = jax.tree.map(lambda leaf: leaf.reshape(len(self._local), -1, *leaf.shape[1:]), batch)
            batch = jax.device_put(shares, self._sharding)
        return self._step(state, batch, *rest)

    def fetch(self, tree: Any) -> Any:
        """One device's copy of a tree, as NumPy arrays."""
        if self._alone:
            return jax.device_get(tree)
        return jax.tree.map(lambda leaf: np.asarray(leaf.addressable_data(0)).reshape(leaf.shape[1:]), tree)


def averaged(tree: Any, axis: str | None) -> Any:
    """The mean of `tree` over the devices of `axis`. On one device there is no axis, and nothing to do."""
    return jax.lax.pmean(tree, axis) if axis else tree


def host_share(count: int) -> slice:
    """This host's rows of a batch."""
    size = count // jax.process_count()
    return slice(size * jax.process_index(), size * (jax.process_index() + 1))


@contextlib.contextmanager
def termination() -> Iterator[Callable[[int], bool]]:
    """Yields a function of the step that says whether any host has had SIGTERM. All hosts hear at the same step."""
    asked = threading.Event()

    def is_asked(step: int) -> bool:
        if jax.process_count() == 1:
            return asked.is_set()
        return step % _STEPS_BETWEEN_POLLS == 0 and bool(multihost_utils.process_allgather(asked.is_set()).any())

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, lambda *_: asked.set())
            stack.callback(signal.signal, signal.SIGTERM, before or signal.SIG_DFL)
        yield is_asked


def exit_as_terminated() -> SystemExit:
    """The status that tells a scheduler that the job is unfinished."""
    return SystemExit(128 + signal.SIGTERM)
