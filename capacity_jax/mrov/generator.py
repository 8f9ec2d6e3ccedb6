"""MROV-V: a generator of key perturbations that move a mark's logits as noise on the weights does.

Eq. 13 matches one scalar loss, which contains the message. Here each bit's own logit is matched, and the message is
never seen. One small decoder serves all triggers, or all blocks of bits.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from capacity_jax.models.classifier import Classifier
from capacity_jax.mrov.vae import GRID, fit_decoder, generate
from capacity_jax.mrov.voting import Noise, WeightNoise, round_logits
from capacity_jax.schemes import Scheme
from capacity_jax.schemes.projection import ProjectionScheme
from capacity_jax.schemes.triggers import picture_shape
from capacity_jax.settings import GeneratorSettings
from watermark_common.batching import in_batches

_BLOCK = 32  # Bits in one sample of the MLP, and triggers that share one draw of weight noise.
_BATCH = 64
_SPREAD_DRAWS = 4096
_CALIBRATION_DRAWS, _CALIBRATIONS = 48, 3
_FIRST_SIZE, _MOST_SIZE = 0.03, 0.25  # Root-mean-square shifts of a trigger, whose range is 1.


def sample_shape(scheme: Scheme) -> tuple[int, ...]:
    """The shape that the decoder draws: one trigger's shift, or those of a block of bits."""
    return (GRID, GRID, picture_shape(scheme.shift_shape)[2]) if scheme.runs_model else (_BLOCK,)


def _from_grid(scheme: Scheme, shifts: jax.Array) -> jax.Array:
    resized = jax.image.resize(shifts, (len(shifts), *picture_shape(scheme.shift_shape)), "linear")
    return resized.reshape(-1, *scheme.shift_shape)


def generate_row(params: Any, count: int, rng: jax.Array) -> jax.Array:
    """`count` numbers from an MLP decoder, a block at a time."""
    return generate(params, (_BLOCK,), jax.random.split(rng, math.ceil(count / _BLOCK))).ravel()[:count]


def fit_rows(rows: np.ndarray, settings: GeneratorSettings, progress: bool = False) -> tuple[Any, np.ndarray]:
    """An MLP decoder for `rows` (Q, count) of mean 0, and the gains that give `generate_row` their spreads."""
    spreads, count, rng = np.sqrt(np.mean(rows**2, 0)) + 1e-20, rows.shape[1], np.random.default_rng(settings.seed)

    def next_batch() -> np.ndarray:
        columns = (rng.integers(count, size=(4 * _BATCH, 1)) + np.arange(_BLOCK)) % count
        return rows[rng.integers(len(rows), size=(4 * _BATCH, 1)), columns] / spreads[columns]

    params = fit_decoder(next_batch, settings.steps, settings.seed, progress)
    generated = np.asarray(generate(params, (_BLOCK,), jax.random.split(jax.random.key(0), _SPREAD_DRAWS)))
    # What a decoder adds to every draw would tilt every vote alike, so it is taken out of the last bias.
    last = params["params"]["Dense_3"]
    last["bias"] -= generated.mean(0)
    return params, spreads / np.resize(generated.std(0), count)


class KeyGenerator(Noise):
    """G, as the decoder's `params` and a gain for each unit."""

    params: Any
    gains: jax.Array | np.ndarray

    def shifts(self, scheme: Scheme, units: jax.Array, rng: jax.Array, draw: jax.Array) -> jax.Array:
        """κ for `units`, in round number `draw`. Rounds are independent."""
        rng, gains = jax.random.fold_in(rng, draw), self.gains[units]
        if not scheme.runs_model:
            return gains * generate_row(self.params, scheme.units, rng)[units]
        pictures = generate(self.params, sample_shape(scheme), jax.vmap(jax.random.fold_in, (None, 0))(rng, units))
        return _from_grid(scheme, gains[:, None, None, None] * pictures)

    def logits(self, scheme: Scheme, model: Classifier, units: jax.Array, rng: jax.Array, draw: jax.Array) -> jax.Array:
        return scheme.logits(model, units, self.shifts(scheme, units, rng, draw))


@jax.jit
def _noise_shifts(scheme: ProjectionScheme, sigma: float, seed: int, draws: jax.Array) -> jax.Array:
    return jax.vmap(lambda draw: scheme.noise_shift(sigma, jax.random.fold_in(jax.random.key(seed), draw)))(draws)


def _fit_projections(
    scheme: ProjectionScheme, sigma: float, settings: GeneratorSettings, progress: bool
) -> KeyGenerator:
    """Shifting the bias by Xμ is exactly the same as adding μ to the weights."""
    shifts = in_batches(lambda draws: _noise_shifts(scheme, sigma, settings.seed, draws), settings.samples, 500)
    return KeyGenerator(*fit_rows(shifts, settings, progress))


@jax.jit
def _least_shifts(scheme: Scheme, model: Classifier, units: jax.Array) -> jax.Array:
    """For each trigger and bit, the smallest shift that raises that bit's logit alone by 1, to first order."""

    def bit_logits(shifts: jax.Array) -> jax.Array:
        return scheme.bit_logits(scheme.logits(model, units, _from_grid(scheme, shifts))).sum(0)

    slopes = jax.jacrev(bit_logits)(jnp.zeros((len(units), *sample_shape(scheme)))).swapaxes(0, 1)
    return jnp.linalg.pinv(slopes.reshape(*slopes.shape[:2], -1), rtol=1e-2).swapaxes(1, 2)


def _fit_triggers(
    scheme: Scheme,
    model: Classifier,
    sigma: float,
    settings: GeneratorSettings,
    progress: bool,
) -> KeyGenerator:
    plain = scheme.bit_logits(scheme.all_logits(model))

    def moves(noise: Noise, draws: int, seed: int, units: np.ndarray) -> np.ndarray:
        return np.asarray(scheme.bit_logits(round_logits(scheme, model, noise, draws, seed, units)) - plain[units])

    # Each draw of weight noise is measured on one block of triggers, and only the logits' moves are kept.
    blocks = np.arange(math.ceil(scheme.units / _BLOCK) * _BLOCK).reshape(-1, _BLOCK) % scheme.units
    draws = max(settings.samples // len(blocks), 2)
    measuring = enumerate(tqdm(blocks, "sampling weight noise", unit="block", disable=not progress))
    wanted = np.hstack(
        [moves(WeightNoise(sigma), draws, settings.seed * len(blocks) + at, each) for at, each in measuring]
    )
    wanted = wanted[:, : scheme.units]
    power, wanted = np.mean(wanted**2, (0, 2)), wanted - wanted.mean(0)
    least, rng = (
        in_batches(lambda units: _least_shifts(scheme, model, units), scheme.units, 8),
        np.random.default_rng(settings.seed),
    )

    def next_batch() -> np.ndarray:
        units = rng.integers(scheme.units, size=_BATCH)
        shifts = np.einsum("ub,ubp->up", wanted[rng.integers(draws, size=_BATCH), units], least[units])
        return (shifts / (shifts.std(1, keepdims=True) + 1e-20)).reshape(-1, *sample_shape(scheme))

    params = fit_decoder(next_batch, settings.steps, settings.seed, progress)
    size = float(generate(params, sample_shape(scheme), jax.random.split(jax.random.key(0), _BATCH)).std())
    generator = KeyGenerator(params, jnp.full(scheme.units, _FIRST_SIZE / size))
    # The decoder knows no trigger's own directions, so each gain is set by what its shifts really do.
    for calibration in range(_CALIBRATIONS):
        got = moves(generator, _CALIBRATION_DRAWS, calibration, np.arange(scheme.units))
        ratios = np.sqrt(power / (np.mean(got**2, (0, 2)) + 1e-20))
        generator = generator.replace(gains=np.minimum(generator.gains * np.clip(ratios, 0.2, 5), _MOST_SIZE / size))
    return generator


def fit_generator(
    scheme: Scheme, model: Classifier, sigma: float, settings: GeneratorSettings, *, progress: bool = False
) -> KeyGenerator:
    """G for weight noise of size `sigma` around `model`."""
    if isinstance(scheme, ProjectionScheme):
        return _fit_projections(scheme, sigma, settings, progress)
    return _fit_triggers(scheme, jax.device_put(model), sigma, settings, progress)
