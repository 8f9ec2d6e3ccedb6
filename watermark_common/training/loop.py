"""The training loop of both packages: batches in, and a log and checkpoints out."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from watermark_common.settings import refuse_changes
from watermark_common.training import checkpoints, cluster
from watermark_common.training.metrics import MetricsLog

_BAR: dict[str, Any] = {"unit": "step", "mininterval": 1}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job[State]:
    """All that differs between one network's training and another's.

    Attributes:
        step: The compiled step, from a state, a batch and `constants` to the next state and a dictionary of metrics.
        batches: Gives this host's share of each batch, from a step's number on.
        steps: The length of the whole run.
        settings: JSON that is saved with each checkpoint. A run resumes only with the same.
        split: Divides a state into a checkpoint's two trees: the model's weights, and all the rest.
        join: The inverse of `split`.
        save_every: Steps between checkpoints.
        logs_after: Whether to log after a step. Each checkpoint is logged too.
        labels: Whatever else to log after a step.
        constants: Further arguments of `step`, such as a frozen network's weights.
        defaults: The values of settings that a checkpoint of an earlier release does not record.
    """

    step: cluster.Replicas
    batches: Callable[[int], Iterable[Any]]
    steps: int
    settings: dict[str, Any]
    split: Callable[[State], tuple[Any, Any]]
    join: Callable[[Any, Any], State]
    save_every: int
    logs_after: Callable[[int], bool] = lambda step: False
    labels: Callable[[int], dict[str, float]] = lambda step: {}
    constants: tuple[Any, ...] = ()
    defaults: dict[str, Any] = dataclasses.field(default_factory=dict)


def _ungrouped(settings: dict[str, Any]) -> dict[str, Any]:
    groups = (value if isinstance(value, dict) else {name: value} for name, value in settings.items())
    return {name: value for group in groups for name, value in group.items()}


def _resume[State](job: Job[State], fresh: State, folder: Path | None) -> tuple[int, State]:
    if folder is None or (step := checkpoints.latest_step(folder)) is None:
        return 0, fresh
    if not (folder / str(step) / "trainer").exists():
        raise ValueError(
            f"{folder} holds a finished model or other numbered folders, not a training run; use a new one."
        )
    refuse_changes(folder, job.defaults | _ungrouped(checkpoints.restore_settings(folder)), _ungrouped(job.settings))
    params, trainer = job.split(fresh)
    return step, job.join(
        checkpoints.restore_tree(folder, "params", params), checkpoints.restore_tree(folder, "trainer", trainer)
    )


def _check_finite(tree: Any, step: int, folder: Path | None) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)):
        kept = folder and checkpoints.latest_step(folder)
        raise FloatingPointError(
            f"The loss became non-finite by step {step}; "
            f"{f'step {kept} is kept' if kept else 'nothing was saved'}. Try a lower learning rate."
        )


def run_job[State](job: Job[State], fresh: State, folder: Path | None, *, progress: bool = True) -> State:
    """Trains on all devices of all hosts, and returns the last state as NumPy arrays.

    It starts from the last checkpoint in `folder` if there is one, and otherwise from `fresh`.

    Raises:
        FloatingPointError: The loss or the state became non-finite. The last good checkpoint stays.
        SystemExit: A host had SIGTERM. A checkpoint is saved first.
    """
    first, state = _resume(job, fresh, folder)
    state, constants = job.step.place((state, job.constants))
    with (
        cluster.termination() as is_ending,
        contextlib.closing(MetricsLog(folder, first)) as log,
        tqdm(job.batches(first), total=job.steps, initial=first, disable=not progress, **_BAR) as bar,
    ):

        def record(step: int, metrics: list[Any], saved: State | None) -> None:
            means = jax.tree.map(lambda *values: float(np.mean(values)), *job.step.fetch(metrics))
            snapshot = job.step.fetch(saved)
            _check_finite((means, snapshot), step, folder)
            log.write(step, job.labels(step) | means)
            bar.set_postfix(job.labels(step), loss=f"{means['loss']:.4f}", accuracy=f"{means['accuracy']:.2%}")
            if folder and snapshot is not None:
                params, trainer = job.split(snapshot)
                checkpoints.save(folder, step, job.settings, params=params, trainer=trainer)

        recent: list[Any] = []
        due: tuple[int, list[Any], State | None] | None = None
        for done, batch in enumerate(bar, first + 1):
            state, metrics = job.step.run(state, batch, *constants)
            if due:  # One step late, so that the device has work while the host waits and writes.
                record(*due)
            recent, due = [*recent, metrics], None
            if (ending := is_ending(done)) or done == job.steps:
                record(done, recent, state)
            elif (saving := done % job.save_every == 0) or job.logs_after(done):
                recent, due = [], (done, recent, state if saving else None)
            if ending:
                raise cluster.exit_as_terminated()
    return job.step.fetch(state)
