"""Judging a claim: the commitment first, then an exact test of the bits."""

import dataclasses
import hmac
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from capacity_jax.models.classifier import Classifier
from capacity_jax.mrov.voting import WeightNoise, round_logits
from capacity_jax.ownership.candidates import dequantise
from capacity_jax.ownership.identity import as_identity, decode_identity, show
from capacity_jax.ownership.key import Key
from capacity_jax.ownership.key_file import parse_commitment
from capacity_jax.ownership.reading import Reader
from capacity_jax.ownership.remote import ask, read_answers, read_labels
from capacity_jax.settings import SIGNIFICANCE, WEAKEST_SIGNIFICANCE, Rounds
from capacity_jax.theory import certified_radii, p_value
from watermark_common.io.files import local_path

Suspect = Classifier | Callable[[np.ndarray], Any] | str | os.PathLike[str]
CONDITION = (
    "This counts only if an outside timestamp dates the commitment before the claimant could see the suspect, "
    "or the model that it was tuned from: trying N secrets yields a p-value near 1/N."
)


@dataclasses.dataclass(frozen=True)
class Verdict:
    """True if the suspect carries the mark.

    `p_value` bounds the chance of so few `errors` among `length` answered bits in a model made without the key. It
    allows for all the `readings` that were tried, of which `reading` was the best. `recovered` is the identity decoded
    from the suspect alone, if it is marked. A mark can be proven and yet too worn to decode.
    """

    marked: bool
    p_value: float
    errors: int
    length: int
    identity: bytes
    recovered: bytes | None
    reading: str = dataclasses.field(default="", compare=False)
    readings: int = 1
    unanswered: int = 0

    def __bool__(self) -> bool:
        return self.marked

    def __str__(self) -> str:
        evidence = f"{self.errors} of {self.length} bits differ, p = {self.p_value:.2g}"
        evidence += f", leaving out {self.unanswered} bits with no answer" * bool(self.unanswered)
        evidence += f", in the best of {self.readings} readings ({self.reading})" * (self.readings > 1)
        if not self.marked:
            return f"No mark of {show(self.identity)!r} was shown: {evidence}."
        decoded = "decodes exactly" if self.recovered == self.identity else "is too worn to decode"
        return f"Marked by {show(self.identity)!r}: {evidence}. The identity {decoded}.\n{CONDITION}"


def _judge(key: Key, readings: dict[str, np.ndarray], significance: float) -> Verdict:
    """The verdict on the best of several readings, each a sign for each bit, with Bonferroni's correction."""
    wanted = np.where(key.message, 1, -1)
    counts = {name: (int(np.sum(signs == -wanted)), int(np.count_nonzero(signs))) for name, signs in readings.items()}
    best = min(counts, key=lambda name: p_value(*counts[name]))
    errors, answered = counts[best]
    if (most := max(count for _, count in counts.values())) < np.log2(len(readings)) - np.log2(significance):
        raise ValueError(
            f"The suspect gave {most} of the {len(wanted)} bits, too few for any verdict at p = {significance:g}. "
            "The rest were unanswered or NaN."
        )
    chance = min(1.0, len(readings) * p_value(errors, answered))
    unmasked = np.where(key.mask, -readings[best], readings[best])
    recovered = decode_identity(unmasked, len(key.identity)) if chance <= significance else None
    return Verdict(
        recovered is not None,
        chance,
        errors,
        answered,
        key.identity,
        recovered,
        best,
        len(readings),
        len(wanted) - answered,
    )


def verify(
    key: Key,
    suspect: Suspect,
    commitment: str,
    *,
    identity: str | bytes | None = None,
    vote: Rounds = "none",
    align_to: Classifier | None = None,
    significance: float = SIGNIFICANCE,
) -> Verdict:
    """Tests a suspect: a `Classifier`, a function from uint8 triggers to labels or scores, or a CSV file of labels.

    Raises ValueError unless the key, and the `identity` if one is named, match the published `commitment`.
    `vote` reads by majority over noise on the "weights" (MROV) or on the "keys" (MROV-V). `align_to` is the clean model
    for which the key was made, and undoes a reordering of neurons.
    """
    if not 0 < significance <= WEAKEST_SIGNIFICANCE:
        raise ValueError(f"significance is {significance}; expected above 0 and at most {WEAKEST_SIGNIFICANCE}.")
    if not hmac.compare_digest(parse_commitment(commitment), key.commitment):
        raise ValueError("This key does not match the commitment: it is another key, or its claim was changed.")
    if identity is not None and as_identity(identity) != key.identity:
        raise ValueError(
            f"The commitment is to the identity {show(key.identity)!r}, not {show(as_identity(identity))!r}."
        )
    reader = Reader(key, vote, align_to)
    if isinstance(suspect, Classifier):
        copies = list(reader.copies(suspect)) or [reader.first_copy(suspect)]
        readings = {f"{at + 1}: weights at /{copy.place}": reader.read(copy) for at, copy in enumerate(copies)}
        verdict, (_, unscaled) = _judge(key, readings, significance), dequantise(suspect.params)
        if unscaled and not verdict and align_to is None:
            raise ValueError(
                f"{unscaled[0]} is stored as integers with no scale beside it, and shows no mark as it is. "
                "Save the model as floats, or align it to the clean one."
            )
        return verdict
    if not callable(suspect) and not isinstance(suspect, str | os.PathLike):
        raise ValueError(f"The suspect is a {type(suspect).__name__}; expected a Classifier, a function or a CSV path.")
    labels = ask(key, suspect, vote) if callable(suspect) else read_labels(key, local_path(suspect), vote)
    return _judge(key, read_answers(key, labels), significance)


def certify(key: Key, model: Classifier, confidence: float = 0.99) -> np.ndarray:
    """For each bit, a distance (L2, over all kernels) within which no attack can flip its vote over weight noise."""
    _, scheme, prepared = Reader(key).first_copy(model)
    logits = round_logits(scheme, prepared, WeightNoise(key.sigma), key.rounds)
    rounds = key.scheme.read(logits.argmax(-1))
    return key.sigma * certified_radii((rounds == key.message).sum(0), key.rounds, confidence)
