"""Reading a mark by majority over many perturbed rounds (Eq. 10 and 14)."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from capacity_jax.models import convolutions
from capacity_jax.models.classifier import Classifier, batch_size_for
from capacity_jax.schemes.base import Scheme, top_answers
from watermark_common.batching import in_batches

_WEIGHTS_PER_CHUNK = 1 << 24


class Noise(struct.PyTreeNode):
    """A way to perturb a reading."""

    def logits(self, scheme: Scheme, model: Classifier, units: jax.Array, rng: jax.Array, draw: jax.Array) -> jax.Array:
        """The units' logits in round number `draw`."""
        raise NotImplementedError

    def draws_per_chunk(self, scheme: Scheme, model: Classifier, units: int) -> int:
        """How many rounds fit in memory at once."""
        return max(1, 4 * batch_size_for(scheme.shift_shape) // units) if scheme.runs_model else 1000

    def over_draws(
        self, scheme: Scheme, model: Classifier, units: jax.Array, rng: jax.Array, draws: jax.Array
    ) -> jax.Array:
        return jax.vmap(lambda draw: self.logits(scheme, model, units, rng, draw))(draws)


class ModelNoise(Noise):
    """Noise that makes a new copy of the model for each round.

    A CPU takes such rounds one by one: `vmap` makes grouped convolutions, which it runs 4 to 20 times slower.
    """

    def draws_per_chunk(self, scheme: Scheme, model: Classifier, units: int) -> int:
        most = super().draws_per_chunk(scheme, model, units)
        if not scheme.runs_model:
            return most
        copies = _WEIGHTS_PER_CHUNK // sum(map(np.size, jax.tree.leaves(model)))
        return 1 if convolutions.on_cpu() else min(most, max(1, copies))

    def over_draws(
        self, scheme: Scheme, model: Classifier, units: jax.Array, rng: jax.Array, draws: jax.Array
    ) -> jax.Array:
        if scheme.runs_model and convolutions.on_cpu():
            return jnp.stack([self.logits(scheme, model, units, rng, draw) for draw in draws])
        return super().over_draws(scheme, model, units, rng, draws)


class WeightNoise(ModelNoise):
    """MROV: independent N(0, sigma²) noise on every kernel."""

    sigma: float

    def logits(self, scheme: Scheme, model: Classifier, units: jax.Array, rng: jax.Array, draw: jax.Array) -> jax.Array:
        return scheme.noisy_logits(model, units, self.sigma, jax.random.fold_in(rng, draw))


@jax.jit
def chunk_logits(noise: Noise, scheme: Scheme, model: Classifier, units: Any, seed: int, draws: Any) -> jax.Array:
    """Logits (draws, units, choices) of some rounds of a vote."""
    return noise.over_draws(scheme, model, units, jax.random.key(seed), draws)


def round_logits(
    scheme: Scheme, model: Classifier, noise: Noise, rounds: int, seed: int = 0, units: np.ndarray | None = None
) -> np.ndarray:
    """Logits (rounds, units, choices), made in chunks of bounded memory."""
    chosen = np.arange(scheme.units) if units is None else units
    batch = math.ceil(len(chosen) / math.ceil(len(chosen) / scheme.units_per_batch))

    def for_units(rows: np.ndarray) -> np.ndarray:
        chunk = noise.draws_per_chunk(scheme, model, batch)
        return in_batches(
            lambda draws: chunk_logits(noise, scheme, model, chosen[rows], seed, draws), rounds, chunk
        ).swapaxes(0, 1)

    return in_batches(for_units, len(chosen), batch).swapaxes(0, 1)


def majority(plain: np.ndarray, rounds: np.ndarray) -> np.ndarray:
    """Each bit's majority over `rounds` (R, length) of signs. The unperturbed reading breaks ties.

    >>> majority(np.array([1, 1]), np.array([[-1, 1], [-1, -1]])).tolist()
    [-1, 1]
    """
    return np.sign(2 * rounds.sum(0) + plain)


def read_signs(
    scheme: Scheme, model: Classifier, noise: Noise | None = None, rounds: int = 100, seed: int = 0
) -> np.ndarray:
    """Verify (Eq. 3), or with `noise`, its vote (Eq. 10 and 14): +1 for a 1, -1 for a 0, and 0 for no answer.

    `seed` draws the rounds. A verifier takes it from `Key.vote_seed`.
    """
    plain = scheme.signs(top_answers(scheme.all_logits(model)))
    if noise is None:
        return plain
    return majority(plain, scheme.signs(top_answers(round_logits(scheme, model, noise, rounds, seed))))
