"""The optimiser of a training run, and its schedule."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import optax
from optax.contrib import MuonDimensionNumbers

from hiwl_jax.training.config import TrainingConfig

_FILTER_RATE = 0.2
_ADAM_UPDATE_RMS = 0.2  # Muon's updates are scaled to this, so that one learning rate suits both.
_SMALLEST_MUON_SIDE = 24


def _schedule(config: TrainingConfig) -> optax.ScalarOrSchedule:
    if config.schedule == "cosine":
        return optax.warmup_cosine_decay_schedule(0.0, config.learning_rate, config.steps // 50, config.steps)
    if config.schedule == "trapezoid":
        corners, heights = config.steps * jnp.array([0, 0.02, 0.65, 1]), config.learning_rate * jnp.array([0, 1, 1, 0])
        return functools.partial(jnp.interp, xp=corners, fp=heights)
    return config.learning_rate


def _as_matrix(path: tuple[Any, ...], weights: Any) -> MuonDimensionNumbers | None:
    """A kernel's input and output axes. None leaves a small kernel, or any other array, to Adam."""
    if path[-1].key != "kernel":
        return None
    inputs = 1 if path[-2].key in ("query", "key", "value") else weights.ndim - 1
    if min(math.prod(weights.shape[:inputs]), math.prod(weights.shape[inputs:])) < _SMALLEST_MUON_SIDE:
        return None
    return MuonDimensionNumbers(tuple(range(inputs)), tuple(range(inputs, weights.ndim)))


def _is_filter(path: tuple[Any, ...], _: Any) -> bool:
    """The tiled decoder's linear filters have small taps, which a full step would swamp."""
    return path[-1].key in ("filters", "gathering", "predicting")


def make_optimiser(config: TrainingConfig) -> optax.GradientTransformation:
    """AdamW or Muon, on gradients that are clipped to a norm of 1."""
    if config.optimiser == "muon":
        rule = optax.contrib.muon(
            _schedule(config),
            weight_decay=config.weight_decay,
            adam_b2=0.99,
            muon_weight_dimension_numbers=functools.partial(jax.tree.map_with_path, _as_matrix),
            consistent_rms=_ADAM_UPDATE_RMS,
        )
    else:
        rule = optax.adamw(_schedule(config), b2=0.99, weight_decay=config.weight_decay)
    slower_filters = optax.masked(optax.scale(_FILTER_RATE), functools.partial(jax.tree.map_with_path, _is_filter))
    return optax.chain(optax.clip_by_global_norm(1.0), rule, slower_filters)
