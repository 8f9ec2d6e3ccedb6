"""Training a reference network from scratch, on all local devices."""

import dataclasses
import functools
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
import optax
from tqdm import trange

from capacity_jax.classifiers.classifier import Classifier, to_floats
from capacity_jax.classifiers.data import Data
from capacity_jax.settings import TrainingSettings
from watermark_common import checkpoints

_LABEL_SMOOTHING = 0.1


class _State(NamedTuple):
    variables: dict[str, Any]
    optimizer: optax.OptState


def _augment(images: np.ndarray, settings: TrainingSettings, rng: np.random.Generator) -> np.ndarray:
    if settings.shift:
        padded = np.pad(images, ((0, 0), (settings.shift,) * 2, (settings.shift,) * 2, (0, 0)), "reflect")
        windows = np.lib.stride_tricks.sliding_window_view(padded, images.shape[1:], (1, 2, 3))
        down, across = rng.integers(2 * settings.shift + 1, size=(2, len(images)))
        images = windows[np.arange(len(images)), down, across, 0]
    return np.where(settings.mirror & (rng.random((len(images), 1, 1, 1)) < 0.5), images[:, :, ::-1], images)


def _optimizer(settings: TrainingSettings, steps: int) -> optax.GradientTransformation:
    schedule = optax.warmup_cosine_decay_schedule(0, settings.learning_rate, steps // 8, steps + 1)
    kernels_only = functools.partial(jax.tree.map, lambda leaf: leaf.ndim > 1)
    return optax.adamw(schedule, b2=0.99, weight_decay=settings.weight_decay, mask=kernels_only)


def _step(
    network: nn.Module, optimizer: optax.GradientTransformation, state: _State, images: jax.Array, labels: jax.Array
) -> _State:
    def loss(params: Any) -> tuple[jax.Array, dict[str, Any]]:
        variables = state.variables | {"params": params}
        logits, statistics = network.apply(variables, to_floats(images), train=True, mutable=["batch_stats"])
        targets = optax.smooth_labels(jax.nn.one_hot(labels, logits.shape[-1]), _LABEL_SMOOTHING)
        return optax.softmax_cross_entropy(logits, targets).mean(), dict(statistics)

    params = state.variables["params"]
    gradients, statistics = jax.grad(loss, has_aux=True)(params)
    updates, optimizer_state = optimizer.update(gradients, state.optimizer, params)
    return _State(statistics | {"params": optax.apply_updates(params, updates)}, optimizer_state)


def train_classifier(
    network: nn.Module, data: Data, settings: TrainingSettings, folder: Path | None = None, *, progress: bool = False
) -> Classifier:
    """Trains `network`. With a `folder`, it saves after each epoch and resumes from there."""
    labels, batch_size = data.require_labels(), min(settings.batch_size, len(data))
    batches = len(data) // batch_size
    optimizer = _optimizer(settings, settings.epochs * batches)
    variables = jax.jit(network.init)(jax.random.key(settings.seed), to_floats(data.inputs[np.arange(1)]))
    state, first = _State(variables, optimizer.init(variables["params"])), 0
    record = dataclasses.asdict(settings) | {"network": " ".join(repr(network).split()), "examples": len(data)}
    if folder and (first := checkpoints.latest_step(folder) or 0):
        if checkpoints.restore_settings(folder) != record:
            raise ValueError(f"{folder} holds a run with other settings; resume with those, or use a new folder.")
        state = _State(
            *(checkpoints.restore_tree(folder, *item) for item in zip(("params", "trainer"), state, strict=True))
        )

    step = jax.jit(functools.partial(_step, network, optimizer))
    for epoch in trange(first, settings.epochs, unit="epoch", desc="training", disable=not progress):
        rng = np.random.default_rng([settings.seed, epoch])
        for rows in rng.permutation(len(data))[: batches * batch_size].reshape(batches, -1):
            state = step(state, _augment(data.inputs[rows], settings, rng), labels[rows])
        if folder:
            checkpoints.save(folder, epoch + 1, record, params=state.variables, trainer=state.optimizer)
    return Classifier(network.apply, state.variables)
