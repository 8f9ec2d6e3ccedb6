"""Eq. 13 as printed, for experiments. Its generator has seen the message, so no key holds one and it has no verdict."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from capacity_jax.models.classifier import Classifier
from capacity_jax.mrov.generator import from_grid, grid_shape
from capacity_jax.mrov.vae import fit_decoder, generate
from capacity_jax.mrov.voting import Noise, WeightNoise, round_logits
from capacity_jax.schemes import Scheme
from capacity_jax.settings import GeneratorSettings

_BATCH = 8
_SIZES = np.geomspace(1e-4, 3, 32)  # Root-mean-square shifts along which the loss is tabulated.


def _whole_shape(scheme: Scheme) -> tuple[int, ...]:
    """A whole key is one sample, with the units side by side as channels."""
    *sides, channels = grid_shape(scheme) or (1,)
    return (*sides, scheme.units * channels)


def _per_unit(scheme: Scheme, whole: jax.Array, units: jax.Array) -> jax.Array:
    split = whole.reshape(*whole.shape[:-1], scheme.units, -1)
    return from_grid(scheme, jnp.moveaxis(split, -2, 0)[units].reshape(len(units), *grid_shape(scheme)))


class LiteralGenerator(Noise):
    params: Any
    gain: float

    def logits(self, scheme: Scheme, model: Classifier, units: jax.Array, rng: jax.Array, draw: jax.Array) -> jax.Array:
        (whole,) = generate(self.params, _whole_shape(scheme), jax.random.fold_in(rng, draw)[None])
        return scheme.logits(model, units, _per_unit(scheme, self.gain * whole, units))


@jax.jit
def _loss(whole: jax.Array, scheme: Scheme, model: Classifier, answers: jax.Array) -> jax.Array:
    units = jnp.arange(scheme.units)
    return scheme.loss(scheme.logits(model, units, _per_unit(scheme, whole, units)), answers)


def _matching_gain(
    params: Any, loss: Callable[[jax.Array], jax.Array], scheme: Scheme, wanted: jax.Array, draws: int
) -> float:
    """A small VAE draws only a fraction of such moves. This gain moves the loss as far as weight noise does."""
    wholes = generate(params, _whole_shape(scheme), jax.random.split(jax.random.key(0), draws))
    gains, plain = _SIZES / math.sqrt(jnp.mean(wholes**2)), loss(jnp.zeros_like(wholes[0]))
    moves = [np.median([abs(loss(gain * whole) - plain) for whole in wholes]) for gain in gains]
    return float(np.interp(np.median(abs(wanted - plain)), np.maximum.accumulate(moves), gains))


def fit_literal_generator(
    scheme: Scheme,
    model: Classifier,
    message: np.ndarray,
    sigma: float,
    settings: GeneratorSettings,
    gain_draws: int = 8,
) -> LiteralGenerator:
    """Solves Eq. 13 for each draw by moving the key along the loss's gradient, and fits G to those moves.

    G's gain is then set from `gain_draws` of its own draws, each of which costs 32 readings.
    """
    answers = scheme.answers(message)
    logits = round_logits(scheme, model, WeightNoise(sigma), settings.samples, settings.seed)
    wanted = jax.vmap(scheme.loss, (0, None))(logits, answers)
    loss = functools.partial(_loss, scheme=scheme, model=model, answers=answers)
    direction = np.asarray(jax.grad(loss)(jnp.zeros(_whole_shape(scheme))), float)
    direction = (direction / math.sqrt(np.mean(direction**2))).astype(np.float32)
    falling, rising = ([loss(sign * size * direction) for size in _SIZES] for sign in (-1, 1))
    table = np.r_[np.minimum.accumulate(falling)[::-1], np.maximum.accumulate(rising)]
    sizes = np.interp(wanted, table, np.r_[-_SIZES[::-1], _SIZES]).astype(np.float32)
    typical, rng = math.sqrt(np.mean(sizes**2)), np.random.default_rng(settings.seed)

    def next_batch() -> np.ndarray:
        return np.multiply.outer(rng.choice(sizes, _BATCH) / typical, direction)

    params = fit_decoder(next_batch, settings.steps, settings.seed, progress=False)
    return LiteralGenerator(params, _matching_gain(params, loss, scheme, wanted, gain_draws))
