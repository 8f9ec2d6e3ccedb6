"""The strongest attack with the key: flip only the cheapest half of the bits, only just, and hold all else still.

A random message wastes effort: half of it reinforces the owner's bits, and the rest is driven far past the boundary.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from capacity_jax.attacks.base import ADAPTIVE_DRAWS, Situation
from capacity_jax.models.classifier import Classifier
from capacity_jax.mrov.voting import round_logits
from capacity_jax.schemes.base import Scheme, margins
from capacity_jax.tuning import Goal

_MARGIN, _SHARPNESS, _WEIGHT = 0.5, 4.0, 0.05
_PROBING_ROUNDS = 16
_BISECTIONS = 50


def cheapest_answers(scheme: Scheme, logits: np.ndarray, message: np.ndarray) -> np.ndarray:
    """Answers that get half of the message wrong, for the least total change of logits."""
    spelled, wanted = scheme.spell(np.arange(scheme.choices)), scheme.spell(scheme.answers(message))
    counted = np.arange(wanted.size).reshape(wanted.shape) < scheme.length
    flips = ((spelled != wanted[:, None]) & counted[:, None]).sum(-1)

    def answers_at(price: float) -> np.ndarray:
        return (logits + price * flips).argmax(-1)

    low, high = 0.0, float(np.ptp(logits)) + 1
    for _ in range(_BISECTIONS):
        price = (low + high) / 2
        enough = 2 * flips[np.arange(scheme.units), answers_at(price)].sum() >= scheme.length
        low, high = (low, price) if enough else (price, high)
    return answers_at(high)


def flip_cheapest_bits(situation: Situation) -> Iterator[Classifier]:
    model, scheme, noise, margin = situation.model, situation.scheme, situation.noise, _MARGIN
    logits = scheme.all_logits(model)
    if noise is not None:
        rounds = round_logits(scheme, model, noise, _PROBING_ROUNDS, seed=1)
        # A vote of R rounds is off by about 1.25 σ/√R, so the aim lies well beyond that.
        margin += 4 * float(np.ptp(rounds - logits, axis=-1).mean()) / math.sqrt(situation.rounds)
        logits = rounds.mean(0)
    # Noise breaks ties between equally cheap bits, which STDM's all are.
    answers = cheapest_answers(scheme, logits + 1e-4 * situation.rng.random(logits.shape), situation.message)
    wanted = margins(logits, answers) < 0
    if not wanted.any():
        return iter(())
    start = scheme.solve(model, answers, np.flatnonzero(wanted), margin)
    steps = situation.tune(Goal(scheme, answers, _WEIGHT, margin, _SHARPNESS, wanted, noise, ADAPTIVE_DRAWS), start)
    return steps if start is model else itertools.chain([start], steps)
