"""Training a picture model: sets up both stages as one job for the shared training loop."""

import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from hiwl_jax.metrics.lpips import load_lpips_params
from hiwl_jax.model import Model, checkpoint_settings
from hiwl_jax.networks import Network, NetworkConfig, build_network
from hiwl_jax.networks.base import Params
from hiwl_jax.training.batches import Batch, make_batch
from hiwl_jax.training.config import TrainingConfig
from hiwl_jax.training.data import Source, load_batch, prefetch
from hiwl_jax.training.resident import Resident, load_resident, locate_batch
from hiwl_jax.training.stages import Constants, State, compile_step, initial_state
from watermark_common.io.files import local_path
from watermark_common.training import cluster
from watermark_common.training.loop import Job, run_job

_STEPS_PER_LOG_LINE = 50
_STEPS_PER_CHECKPOINT = 500


def _with_parts_of(parent: NetworkConfig, config: NetworkConfig) -> NetworkConfig:
    """A network that is fine-tuned keeps the optional parts of its parent, which only the finishing presets name."""
    return dataclasses.replace(
        config,
        colour_regression=config.colour_regression or parent.colour_regression,
        wide_width=config.wide_width or parent.wide_width,
    )


def _inherit(trained: Params, fresh: Params) -> Params:
    """The trained weights, fitted to a new network.

    That may have gained parts, such as a wide front, which stay fresh. A tiled one may have dropped its pilots.
    """
    old, new = (traverse_util.flatten_dict(jax.device_get(each)) for each in (trained, fresh))
    if (carriers := ("params", "carriers", "noise")) in old.keys() & new.keys():
        old[carriers] = old[carriers][: len(new[carriers])]
    if any(path not in new or weights.shape != new[path].shape for path, weights in old.items()):
        raise ValueError("The model to start from has weights of other shapes; expected the same network settings.")
    return traverse_util.unflatten_dict(new | old)


def _batches(network: Network, config: TrainingConfig, data: Source | Resident, first: int) -> Iterator[Batch]:
    """This host's share of each batch from step `first` on."""

    def load(step: int) -> tuple[Any, np.ndarray]:
        if isinstance(data, Resident):
            return locate_batch(data, network.config, config, step), np.ones((config.batch_size, 1, 1, 1), np.float32)
        return load_batch(data, network.config, config, step, cluster.host_share(config.batch_size))

    for step, crops in enumerate(prefetch(load, range(first, config.steps)), first):
        batch = make_batch(network, config, step, *crops)
        if jax.process_count() > 1:
            batch = jax.tree.map(lambda leaf: leaf[cluster.host_share(len(leaf))], batch)
        yield batch


def prepare_job(
    network_config: NetworkConfig, config: TrainingConfig, source: Source, start_from: Model | None = None
) -> tuple[Job[State], State]:
    """Both stages as one job, and the state that it starts from."""
    if config.patch_size > network_config.image_size:
        raise ValueError(
            f"patch_size is {config.patch_size}; expected at most image_size ({network_config.image_size})."
        )
    if config.group_size % network_config.views:
        raise ValueError(f"group_size is {config.group_size}; expected a multiple of views ({network_config.views}).")
    network = build_network(network_config)
    # Only the batches tell the stages apart, so runs that split the same steps differently compile once.
    unstaged = dataclasses.replace(config, stage1_steps=config.steps, stage2_steps=0)
    compiled = compile_step(network, unstaged, tuple(jax.devices()))
    settings = checkpoint_settings(network_config)
    settings["training"] = dataclasses.asdict(config) | {"pictures": source.count}
    state = initial_state(network, unstaged)
    if start_from is not None:
        state = state._replace(params=_inherit(start_from.params, state.params))
    resident = load_resident(source, network_config, config)
    job = Job[State](
        step=compiled,
        batches=functools.partial(_batches, network, config, resident or source),
        steps=config.steps,
        settings=settings,
        defaults=dataclasses.asdict(NetworkConfig()) | dataclasses.asdict(TrainingConfig()),
        split=lambda state: (state.params, state._replace(params=None)),
        join=lambda params, rest: rest._replace(params=params),
        save_every=_STEPS_PER_CHECKPOINT,
        logs_after=lambda step: step % _STEPS_PER_LOG_LINE == 0 or step == config.stage1_steps,
        labels=lambda step: {"stage": 1 if step <= config.stage1_steps else 2},
        constants=(Constants(load_lpips_params() if config.lpips_weight else None, resident and resident.pixels),),
    )
    return job, state


def train(
    network_config: NetworkConfig,
    config: TrainingConfig,
    source: Source,
    folder: str | Path,
    *,
    checkpoint_every: int = _STEPS_PER_CHECKPOINT,
    start_from: Model | None = None,
) -> Model:
    """Trains an encoder and decoder through stage 1 (Eq. 6) and stage 2 (Eq. 9), on all devices of all hosts.

    Args:
        network_config: The networks to train.
        config: The steps, losses and distortions.
        source: The pictures to take crops from.
        folder: Gets the checkpoints and the log. If it has a checkpoint, the run resumes from there.
        checkpoint_every: Steps between checkpoints.
        start_from: A model to fine-tune, in place of random weights.

    Raises:
        FloatingPointError: The loss became non-finite. The last good checkpoint stays.
        SystemExit: A host had SIGTERM. A checkpoint is saved first.
    """
    folder = local_path(folder)
    if start_from is not None:
        network_config = _with_parts_of(start_from.config, network_config)
    job, state = prepare_job(network_config, config, source, start_from)
    job = dataclasses.replace(job, save_every=checkpoint_every)
    return Model(network_config, run_job(job, state, folder).params)
