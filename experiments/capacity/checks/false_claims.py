"""Counting small p-values over many pairs of a random secret and an innocent model, on the handwritten digits."""

from typing import Any

import numpy as np
from tqdm import trange

from capacity_jax.demo import load_digits, train_on_digits
from capacity_jax.models.classifier import Classifier
from capacity_jax.models.data import Data
from capacity_jax.ownership.key import keygen
from capacity_jax.ownership.verification import verify
from capacity_jax.settings import GeneratorSettings
from capacity_jax.sites import SPREAD
from capacity_jax.tuning import Objective, Tuning, rates

_INNOCENT_MODELS = 10
_PAIRS_PER_VOTE = 10  # Only one pair in so many fits a generator, which takes far longer.
_SMALL_GENERATOR = GeneratorSettings(samples=32, steps=10)
_LEVELS = 0.001, 0.01, 0.05, 0.25


def _fine_tuned(model: Classifier, data: Data, seed: int) -> Classifier:
    *_, tuned = Tuning(Objective(model), data, rates(0.01, 30), 64, np.random.default_rng(seed))
    return tuned


def count_false_claims(schemes: list[str], pairs: int) -> dict[str, Any]:
    """For each scheme and way of reading: how many p-values were at or under each level, and the smallest."""
    data, _ = load_digits()
    clean = train_on_digits(data, seed=0)
    innocents = [train_on_digits(data, 1 + seed) for seed in range(_INNOCENT_MODELS)] if set(schemes) - {SPREAD} else []
    # A spread mark is sought only in weights that match the clean ones, so its innocents are fine-tuned siblings.
    siblings = [_fine_tuned(clean, data, seed) for seed in range(_INNOCENT_MODELS)] if SPREAD in schemes else []
    rng, record = np.random.default_rng(0), {}
    for scheme in schemes:
        found: dict[str, list[float]] = {}
        for pair in trange(pairs, desc=scheme, unit="pair"):
            generator = _SMALL_GENERATOR if pair < pairs // _PAIRS_PER_VOTE and scheme != SPREAD else None
            key = keygen(clean, data, "our team", scheme, generator=generator, rounds=20, secret=rng.bytes(32))
            readings: dict[str, dict[str, Any]] = {"plain": {}}
            readings |= {} if key.is_spread or key.scheme.black_box else {"aligned": {"align_to": clean}}
            readings |= {"MROV-V": {"vote": "keys"}} if generator else {}
            for name, options in readings.items():
                verdict = verify(
                    key, (siblings if key.is_spread else innocents)[pair % _INNOCENT_MODELS], key.commitment, **options
                )
                found.setdefault(name, []).append(verdict.p_value)
        record[scheme] = {
            name: {"pairs": len(values), "smallest": min(values)}
            | {f"at most {level}": sum(value <= level for value in values) for level in _LEVELS}
            for name, values in found.items()
        }
    return record
