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
from capacity_jax.models.convolutions import run_quickly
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


class _Batch(NamedTuple):
    """This host's share of a step. It has `images` only if the data is not on the device."""

    draw: _Draw
    labels: np.ndarray
    images: np.ndarray | None


def _load_share(data: Data, draw: _Draw) -> _Batch:
    draw = _Draw(*(part[cluster.host_share(len(part))] for part in draw))
    return _Batch(draw, data.labels[draw.rows], None if data.fits_on_device else data.inputs[draw.rows])


def _augment(images: jax.Array, draw: _Draw, shift: int) -> jax.Array:
    """Each picture moved, with its edges reflected, and perhaps mirrored."""

    def sources(side: int, offsets: Any) -> jax.Array:
        return jnp.asarray(np.pad(np.arange(side), shift, "reflect"))[offsets[:, None] + np.arange(side)]

    rows, columns = sources(images.shape[1], draw.down), sources(images.shape[2], draw.across)
    columns = jnp.where(draw.mirrored[:, None], columns[:, ::-1], columns)
    return jax.vmap(lambda image, rows, columns: image[rows][:, columns])(images, rows, columns)


def make_optimizer(settings: TrainingSettings, steps: int) -> optax.GradientTransformation:
    """AdamW, with a warm-up and a cosine decay over `steps`."""
    schedule = optax.warmup_cosine_decay_schedule(0, settings.learning_rate, steps // 8, steps + 1)
    kernels_only = functools.partial(jax.tree.map, lambda leaf: leaf.ndim > 1)
    return optax.adamw(schedule, b2=0.99, weight_decay=settings.weight_decay, mask=kernels_only)


def train_step(
    network: nn.Module,
    optimizer: optax.GradientTransformation,
    settings: TrainingSettings,
    state: _State,
    batch: _Batch,
    resident: jax.Array | None,
    axis: str | None = None,
) -> tuple[_State, dict[str, jax.Array]]:
    """One step. If the data is `resident` on the device, the batch's pictures are picked from there."""
    images: Any = batch.images if resident is None else resident[batch.draw.rows]
    if settings.shift or settings.mirror:
        images = _augment(images, batch.draw, settings.shift)
    labels, params = batch.labels, state.variables["params"]
    if settings.bfloat16:
        network = network.clone(dtype=jnp.bfloat16)
    if axis:
        network = network.clone(axis_name=axis)

    def loss(params: Any) -> tuple[jax.Array, tuple[dict[str, Any], jax.Array]]:
        variables = state.variables | {"params": params}
        logits, statistics = run_quickly(
            lambda: network.apply(variables, to_floats(images), train=True, mutable=["batch_stats"])
        )
        logits = jnp.asarray(logits, jnp.float32)
        targets = optax.smooth_labels(jax.nn.one_hot(labels, logits.shape[-1]), _LABEL_SMOOTHING)
        return optax.softmax_cross_entropy(logits, targets).mean(), (dict(statistics), logits.argmax(-1) == labels)

    (value, (statistics, right)), gradients = jax.value_and_grad(loss, has_aux=True)(params)
    gradients, metrics = cluster.averaged((gradients, {"loss": value, "accuracy": right.mean()}), axis)
    updates, optimizer_state = optimizer.update(gradients, state.optimizer, params)
    return _State(statistics | {"params": optax.apply_updates(params, updates)}, optimizer_state), metrics


def _load_batches(data: Data, settings: TrainingSettings, first: int = 0) -> Iterator[_Batch]:
    """This host's share of each step from `first` on. Threads load the next few, if there are pictures to load."""
    draws, load = itertools.islice(_draws(len(data), settings), first, None), functools.partial(_load_share, data)
    return map(load, draws) if data.fits_on_device else (future.result() for future in lazy_map(load, draws))


def prepare_job(network: nn.Module, data: Data, settings: TrainingSettings) -> tuple[Job[_State], _State]:
    """What `run_job` needs: the job, and the state that it starts from."""
    data.require_labels()
    settings = dataclasses.replace(settings, batch_size=min(settings.batch_size, len(data)))
    if settings.batch_size % (devices := jax.device_count()):
        raise ValueError(f"batch_size is {settings.batch_size}; expected a multiple of the {devices} devices.")
    steps = settings.epochs * (per_epoch := len(data) // settings.batch_size)
    optimizer = make_optimizer(settings, steps)
    variables = jit_for_one_run(network.init)(jax.random.key(settings.seed), to_floats(data.sample))
    record = dataclasses.asdict(settings) | {"network": type(network).__name__, "examples": len(data)}
    record["weights"] = sum(map(np.size, jax.tree.leaves(variables)))
    job = Job[_State](
        step=cluster.Replicas(functools.partial(train_step, network, optimizer, settings), jax.devices()),
        batches=functools.partial(_load_batches, data, settings),
        steps=steps,
        settings=record,
        split=lambda state: (state.variables, state.optimizer),
        join=_State,
        save_every=per_epoch,
        constants=(data.inputs if data.fits_on_device else None,),
    )
    return job, _State(variables, optimizer.init(variables["params"]))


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
    state = run_job(*prepare_job(network, data, settings), folder, progress=progress)
    return Classifier(network.apply, jax.device_put(state.variables))
