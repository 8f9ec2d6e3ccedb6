"""The exact binomial test of the bits that a classifier's weights or labels spell."""

from typing import Any

import numpy as np

from capacity_jax.models.classifier import Classifier
from capacity_jax.mrov.voting import WeightNoise, round_logits
from capacity_jax.ownership.classifiers.candidates import dequantise
from capacity_jax.ownership.classifiers.reading import Reader
from capacity_jax.ownership.classifiers.remote import ask, read_answers, read_labels
from capacity_jax.ownership.key import Key
from capacity_jax.ownership.verdict import Verdict, judge
from capacity_jax.settings import Rounds
from capacity_jax.theory import certified_radii, p_value
from watermark_common.io.files import local_path


def _judge_best(key: Key, readings: dict[str, np.ndarray], significance: float) -> Verdict:
    """The verdict on the best of several readings, each a sign for each bit, with Bonferroni's correction."""
    wanted = np.where(key.message, 1, -1)
    counts = {name: (int(np.sum(signs == -wanted)), int(np.count_nonzero(signs))) for name, signs in readings.items()}
    best = min(counts, key=lambda name: p_value(*counts[name]))
    if (most := max(count for _, count in counts.values())) < np.log2(len(readings)) - np.log2(significance):
        raise ValueError(
            f"The suspect gave {most} of the {len(wanted)} bits, too few for any verdict at p = {significance:g}. "
            "The rest were unanswered or NaN."
        )
    chance = min(1.0, len(readings) * p_value(*counts[best]))
    return judge(key, readings[best], chance, significance, best, len(readings))


def judge_weights(
    key: Key, suspect: Classifier, vote: Rounds, align_to: Classifier | None, significance: float
) -> Verdict:
    """The verdict on every copy of the model that `suspect` holds."""
    reader, readings = Reader(key, vote, align_to), {}
    seed = reader.seed(suspect)
    for copy in list(reader.copies(suspect)) or [reader.first_copy(suspect)]:
        name = f"the weights under /{copy.place}"
        readings[f"{name}, as stored" if name in readings else name] = reader.read(copy, seed)
    verdict, (_, unscaled) = _judge_best(key, readings, significance), dequantise(suspect.params)
    if unscaled and not verdict and align_to is None:
        raise ValueError(
            f"{unscaled[0]} is stored as integers with no scale beside it, and shows no mark as it is. "
            "Save the model as floats, or align it to the clean one."
        )
    return verdict


def judge_labels(key: Key, suspect: Any, vote: Rounds, significance: float) -> Verdict:
    """The verdict on a function that labels triggers, or on a file of its labels."""
    labels = ask(key, suspect, vote) if callable(suspect) else read_labels(key, local_path(suspect), vote)
    return _judge_best(key, read_answers(key, labels), significance)


def certify(key: Key, model: Classifier, confidence: float = 0.99) -> np.ndarray:
    """For each bit, a distance (L2, over all kernels) within which no attack can flip its vote over weight noise.

    That is σ Φ⁻¹(p), for a lower bound p on the chance that a round of Eq. 10 reads the bit rightly.

    Args:
        key: It fixes σ and the number of rounds.
        model: The marked model.
        confidence: The chance that all the bounds hold at once.
    """
    _, scheme, prepared = Reader(key).first_copy(model)
    logits = round_logits(scheme, prepared, WeightNoise(key.sigma), key.rounds, key.vote_seed(model))
    rounds = key.scheme.read(logits.argmax(-1))
    return key.sigma * certified_radii((rounds == key.message).sum(0), key.rounds, confidence)
