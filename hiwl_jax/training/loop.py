"""The training loop: data in, checkpoints and a metrics log out."""

import contextlib
import dataclasses
import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from hiwl_jax.metrics.lpips import load_lpips_params
from hiwl_jax.model import Model, checkpoint_settings
from hiwl_jax.networks import NetworkConfig, build_network
from hiwl_jax.networks.base import Params
from hiwl_jax.training.config import TrainingConfig
from hiwl_jax.training.data import Source, load_batch, prefetch
from hiwl_jax.training.step import State, compile_step, initial_state, make_batch
from watermark_common.io.files import local_path
from watermark_common.settings import refuse_changes
from watermark_common.training import checkpoints, cluster
from watermark_common.training.metrics import MetricsLog

_STEPS_PER_LOG_LINE = 50


def _resume(folder: Path, settings: dict[str, Any], fresh: State) -> tuple[int, State]:
    step = checkpoints.latest_step(folder)
    if step is None:
        return 0, fresh
    saved = checkpoints.restore_settings(folder)
    if "training" not in saved:
        raise ValueError(f"{folder} holds a finished model, not a training run; train into a new folder.")
    refuse_changes(folder, saved["network"] | saved["training"], settings["network"] | settings["training"])
    rest = checkpoints.restore_tree(folder, "trainer", fresh._replace(params=None))
    return step, rest._replace(params=checkpoints.restore_tree(folder, "params", fresh.params))


def _inherit(trained: Params, fresh: Params) -> Params:
    """The trained weights. A tiled model may drop its last carriers, which are the pilots first."""
    trained = jax.tree.map(np.asarray, trained)
    if "carriers" in trained["params"] and "carriers" in fresh["params"]:
        carriers = trained["params"]["carriers"]
        carriers["noise"] = carriers["noise"][: len(fresh["params"]["carriers"]["noise"])]
    if jax.tree.map(np.shape, trained) != jax.tree.map(np.shape, fresh):
        raise ValueError("The model to start from has weights of other shapes; expected the same network settings.")
    return trained


def train(
    network_config: NetworkConfig,
    config: TrainingConfig,
    source: Source,
    folder: str | Path,
    *,
    checkpoint_every: int = 500,
    start_from: Model | None = None,
) -> Model:
    """Runs both stages on all devices of all hosts, resuming from the last checkpoint in `folder` if it has one.

    Raises FloatingPointError on a non-finite loss, and leaves the last good checkpoint in place. On SIGTERM it saves
    one and raises SystemExit.
    """
    if config.patch_size > network_config.image_size:
        raise ValueError(
            f"patch_size is {config.patch_size}; expected at most image_size ({network_config.image_size})."
        )
    if config.group_size % network_config.views:
        raise ValueError(f"group_size is {config.group_size}; expected a multiple of views ({network_config.views}).")
    folder, network = local_path(folder), build_network(network_config)
    # Only the batches tell the stages apart, so runs that split the same steps differently compile once.
    unstaged = dataclasses.replace(config, stage1_steps=config.steps, stage2_steps=0)
    compiled = compile_step(network, unstaged, tuple(jax.devices()))
    settings = checkpoint_settings(network_config)
    settings["training"] = dataclasses.asdict(config) | {"pictures": source.count}
    state = initial_state(network, unstaged)
    if start_from is not None:
        state = state._replace(params=_inherit(start_from.params, state.params))
    first, state = _resume(folder, settings, state)
    state, lpips_params = compiled.place((state, load_lpips_params() if config.lpips_weight else None))
    load = functools.partial(load_batch, source, network_config, config, share=cluster.host_share(config.batch_size))
    recent, batches = [], prefetch(load, range(first, config.steps))
    with (
        cluster.termination() as is_ending,
        contextlib.closing(MetricsLog(folder, first)) as log,
        tqdm(batches, total=config.steps, initial=first, unit="step", mininterval=1) as progress,
    ):
        for done, crops in enumerate(progress, first + 1):
            batch = make_batch(network, config, done - 1, *crops)
            if jax.process_count() > 1:
                batch = jax.tree.map(lambda leaf: leaf[cluster.host_share(len(leaf))], batch)
            state, metrics = compiled.run(state, batch, lpips_params)
            recent.append(metrics)
            saving = (ending := is_ending(done)) or done % checkpoint_every == 0 or done == config.steps
            # Metrics are fetched only here, so that the device never waits for the host in between.
            if not (saving or done % _STEPS_PER_LOG_LINE == 0 or done == config.stage1_steps):
                continue
            means = jax.tree.map(lambda *values: float(np.mean(values)), *compiled.fetch(recent))
            snapshot = compiled.fetch(state) if saving else None
            if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((means, snapshot))):
                kept = checkpoints.latest_step(folder)
                raise FloatingPointError(
                    f"The loss became non-finite by step {done}; "
                    f"{f'step {kept} is kept' if kept else 'nothing was saved'}. Try a lower learning_rate."
                )
            stage = 1 if done <= config.stage1_steps else 2
            log.write(done, {"stage": stage} | means)
            progress.set_postfix(stage=stage, loss=f"{means['loss']:.4f}", accuracy=f"{means['accuracy']:.2%}")
            recent = []
            if snapshot is not None:
                checkpoints.save(folder, done, settings, params=snapshot.params, trainer=snapshot._replace(params=None))
            if ending:
                raise cluster.exit_as_terminated()
    return Model(network_config, compiled.fetch(state.params))
