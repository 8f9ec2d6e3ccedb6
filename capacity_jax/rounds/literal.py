"""Eq. 13 as printed, for experiments. Its generator has seen the message, so no key holds one and it has no verdict."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from capacity_jax.classifiers.classifier import Classifier
from capacity_jax.rounds.generator import from_grid, grid_shape
from capacity_jax.rounds.vae import fit_decoder, generate
from capacity_jax.rounds.voting import Noise, WeightNoise, round_logits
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


def fit_literal_generator(
    scheme: Scheme, model: Classifier, message: np.ndarray, sigma: float, settings: GeneratorSettings
) -> LiteralGenerator:
    """Solves Eq. 13 for each draw by moving the key along the loss's gradient, and fits G to those moves."""
    answers = scheme.answers(message)
    logits = round_logits(scheme, model, WeightNoise(sigma), settings.samples, settings.seed)
    wanted = jax.vmap(scheme.loss, (0, None))(logits, answers)
    direction = np.asarray(jax.grad(_loss)(jnp.zeros(_whole_shape(scheme)), scheme, model, answers), float)
    direction = (direction / math.sqrt(np.mean(direction**2))).astype(np.float32)
    falling, rising = ([_loss(sign * size * direction, scheme, model, answers) for size in _SIZES] for sign in (-1, 1))
    table = np.r_[np.minimum.accumulate(falling)[::-1], np.maximum.accumulate(rising)]
    sizes = np.interp(wanted, table, np.r_[-_SIZES[::-1], _SIZES]).astype(np.float32)
    gain, rng = math.sqrt(np.mean(sizes**2)), np.random.default_rng(settings.seed)

    def next_batch() -> np.ndarray:
        return np.multiply.outer(rng.choice(sizes, _BATCH) / gain, direction)

    return LiteralGenerator(fit_decoder(next_batch, settings.steps, settings.seed, progress=False), gain)
