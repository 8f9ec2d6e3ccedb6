"""Eq. 13 as printed, for experiments. Its generator has seen the message, so no key holds one and it has no verdict.

Eq. 13 is one equation for a whole key, and the paper does not say which of its solutions to take. Here every unit's own
loss is matched, by a move along that unit's own gradient. So the solutions have as many dimensions as there are units,
and for Uchida they are the exact shifts Xμ. The VAE learns the sizes of the moves, and G keeps their directions whole.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from capacity_jax.models.classifier import Classifier
from capacity_jax.mrov.generator import fit_rows, generate_row
from capacity_jax.mrov.voting import Noise, WeightNoise, round_logits
from capacity_jax.schemes import Scheme
from capacity_jax.settings import GeneratorSettings
from watermark_common.batching import in_batches

_SIZES = np.geomspace(1e-4, 3, 32, dtype=np.float32)  # Root-mean-square shifts at which each loss is tabulated.


def _scaled(sizes: jax.Array, directions: jax.Array) -> jax.Array:
    return jax.vmap(jnp.multiply)(sizes, directions)


class LiteralGenerator(Noise):
    """G, as an MLP decoder, the mean and gain of each unit's move, and the direction in which it moves."""

    params: Any
    means: Any
    gains: Any
    directions: Any

    def logits(self, scheme: Scheme, model: Classifier, units: jax.Array, rng: jax.Array, draw: jax.Array) -> jax.Array:
        sizes = self.means + self.gains * generate_row(self.params, scheme.units, jax.random.fold_in(rng, draw))
        return scheme.logits(model, units, _scaled(sizes[units], self.directions[units]))


@jax.jit
def _odds(logits: Any, answers: Any) -> jax.Array:
    """The log-odds of each unit's answer. They fix its loss, and unlike that do not vanish in float32."""
    chosen = answers[:, None] == np.arange(logits.shape[-1])
    return jnp.sum(logits, -1, where=chosen) - jax.nn.logsumexp(logits, -1, where=~chosen)


@jax.jit
def _directions(scheme: Scheme, model: Classifier, answers: jax.Array, units: jax.Array) -> jax.Array:
    """Each unit's shift, of root mean square 1, along which its odds rise fastest."""
    still = jnp.zeros((len(units), *scheme.shift_shape))
    slopes = jax.grad(lambda shifts: _odds(scheme.logits(model, units, shifts), answers[units]).sum())(still)
    return jax.vmap(lambda slope: slope * jax.lax.rsqrt(jnp.mean(slope**2) + 1e-30))(slopes)


@jax.jit
def _shifted_logits(scheme: Scheme, model: Classifier, shifts: jax.Array, units: jax.Array) -> jax.Array:
    return scheme.logits(model, units, shifts[units])


def solve_equation_13(
    scheme: Scheme, model: Classifier, answers: np.ndarray, noisy_logits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The κ of each of the `noisy_logits` (Q, units, choices), as sizes (Q, units) along each unit's direction."""
    batching = scheme.units, scheme.units_per_batch
    directions = in_batches(lambda units: _directions(scheme, model, answers, units), *batching)

    def odds_at(size: float) -> jax.Array:
        shifts = size * directions
        return _odds(in_batches(lambda units: _shifted_logits(scheme, model, shifts, units), *batching), answers)

    falling, rising = (np.stack([odds_at(sign * size) for size in _SIZES.tolist()]) for sign in (-1, 1))
    tables = np.r_[np.minimum.accumulate(falling)[::-1], np.maximum.accumulate(rising)].T
    sizes, wanted = np.r_[-_SIZES[::-1], _SIZES], np.asarray(_odds(noisy_logits, answers)).T

    def solve(odds: np.ndarray, table: np.ndarray) -> np.ndarray:
        """Odds that no shift reaches get the smallest shift that comes nearest."""
        return np.interp(odds, table, sizes).clip(sizes[table == table[0]].max(), sizes[table == table[-1]].min())

    return np.array(list(map(solve, wanted, tables, strict=False)), np.float32).T, directions


def fit_literal_generator(
    scheme: Scheme, model: Classifier, message: np.ndarray, sigma: float, settings: GeneratorSettings
) -> LiteralGenerator:
    """Solves Eq. 13 for Q draws of weight noise of size `sigma` around the marked `model`, and fits G to those."""
    noisy_logits = round_logits(scheme, model, WeightNoise(sigma), settings.samples, settings.seed)
    sizes, directions = solve_equation_13(scheme, model, scheme.answers(message), noisy_logits)
    params, gains = fit_rows(sizes - sizes.mean(0), settings)
    return LiteralGenerator(params, sizes.mean(0), gains, directions)
