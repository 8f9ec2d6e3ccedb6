"""Training a Flax classifier from scratch, on all devices of all hosts."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from capacity_jax.models.classifier import Classifier, to_floats
from capacity_jax.models.data import Data
from capacity_jax.settings import TrainingSettings
from watermark_common.threads import lazy_map
from watermark_common.training import cluster
from watermark_common.training.compiling import jit_for_one_run
from watermark_common.training.loop import Job, run_job

_LABEL_SMOOTHING = 0.1


class _State(NamedTuple):
    variables: dict[str, Any]
    optimizer: optax.OptState


class _Draw(NamedTuple):
    """All that is random in a step, for each example."""

    rows: np.ndarray
    down: np.ndarray
    across: np.ndarray
    mirrored: np.ndarray


def _draws(count: int, settings: TrainingSettings) -> Iterator[_Draw]:
    batch_size = settings.batch_size
    for epoch in range(settings.epochs):
        rng = np.random.default_rng([settings.seed, epoch])
        for rows in rng.permutation(count)[: count - count % batch_size].reshape(-1, batch_size):
            down, across = rng.integers(2 * settings.shift + 1, size=(2, batch_size))
            yield _Draw(rows, down, across, settings.mirror & (rng.random(batch_size) < 0.5))


def _load_share(data: Data, shift: int, draw: _Draw) -> tuple[np.ndarray, np.ndarray]:
    rows, down, across, mirrored = (part[cluster.host_share(len(part))] for part in draw)
    images = data.inputs[rows]
    if shift:
        padded = np.pad(images, ((0, 0), (shift, shift), (shift, shift), (0, 0)), "reflect")
        windows = np.lib.stride_tricks.sliding_window_view(padded, images.shape[1:], (1, 2, 3))
        images = windows[np.arange(len(images)), down, across, 0]
    if mirrored.any():
        images[mirrored] = images[mirrored, :, ::-1]
    return images, data.labels[rows]


def _optimizer(settings: TrainingSettings, steps: int) -> optax.GradientTransformation:
    schedule = optax.warmup_cosine_decay_schedule(0, settings.learning_rate, steps // 8, steps + 1)
    kernels_only = functools.partial(jax.tree.map, lambda leaf: leaf.ndim > 1)
    return optax.adamw(schedule, b2=0.99, weight_decay=settings.weight_decay, mask=kernels_only)


def _step(
    network: nn.Module,
    optimizer: optax.GradientTransformation,
    bfloat16: bool,
    state: _State,
    batch: tuple[jax.Array, jax.Array],
    axis: str | None,
) -> tuple[_State, dict[str, jax.Array]]:
    (images, labels), params = batch, state.variables["params"]
    if bfloat16:
        network = network.clone(dtype=jnp.bfloat16)
    if axis:
        network = network.clone(axis_name=axis)

    def loss(params: Any) -> tuple[jax.Array, tuple[dict[str, Any], jax.Array]]:
        variables = state.variables | {"params": params}
        logits, statistics = network.apply(variables, to_floats(images), train=True, mutable=["batch_stats"])
        logits = jnp.asarray(logits, jnp.float32)
        targets = optax.smooth_labels(jax.nn.one_hot(labels, logits.shape[-1]), _LABEL_SMOOTHING)
        return optax.softmax_cross_entropy(logits, targets).mean(), (dict(statistics), logits.argmax(-1) == labels)

    (value, (statistics, right)), gradients = jax.value_and_grad(loss, has_aux=True)(params)
    gradients, metrics = cluster.averaged((gradients, {"loss": value, "accuracy": right.mean()}), axis)
    updates, optimizer_state = optimizer.update(gradients, state.optimizer, params)
    return _State(statistics | {"params": optax.apply_updates(params, updates)}, optimizer_state), metrics


def prepare(network: nn.Module, data: Data, settings: TrainingSettings, steps: int) -> tuple[cluster.Replicas, _State]:
    """The compiled step, and the state that it starts from."""
    optimizer = _optimizer(settings, steps)
    variables = jit_for_one_run(network.init)(jax.random.key(settings.seed), to_floats(data.sample))
    replicas = cluster.Replicas(functools.partial(_step, network, optimizer, settings.bfloat16), jax.devices())
    return replicas, _State(variables, optimizer.init(variables["params"]))


def load_batches(data: Data, settings: TrainingSettings, first: int = 0) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """This host's share of each step from `first` on, while threads load the next few."""
    draws = itertools.islice(_draws(len(data), settings), first, None)
    return (future.result() for future in lazy_map(functools.partial(_load_share, data, settings.shift), draws))


def train_classifier(
    network: nn.Module,
    data: Data,
    settings: TrainingSettings,
    folder: Path | None = None,
    *,
    progress: bool = False,
) -> Classifier:
    """Trains `network`. With a `folder`, it saves after each epoch and on SIGTERM, and resumes from there.

    For bfloat16 or several devices, the network needs the `dtype` and `axis_name` of a `ReferenceNetwork`.
    """
    data.require_labels()
    settings = dataclasses.replace(settings, batch_size=min(settings.batch_size, len(data)))
    if settings.batch_size % (devices := jax.device_count()):
        raise ValueError(f"batch_size is {settings.batch_size}; expected a multiple of the {devices} devices.")
    steps = settings.epochs * (per_epoch := len(data) // settings.batch_size)
    replicas, state = prepare(network, data, settings, steps)
    record = dataclasses.asdict(settings) | {"network": type(network).__name__, "examples": len(data)}
    record["weights"] = sum(map(np.size, jax.tree.leaves(state.variables)))
    job = Job[_State](
        step=replicas,
        batches=functools.partial(load_batches, data, settings),
        steps=steps,
        settings=record,
        split=lambda state: (state.variables, state.optimizer),
        join=_State,
        save_every=per_epoch,
    )
    return Classifier(network.apply, jax.device_put(run_job(job, state, folder, progress=progress).variables))
