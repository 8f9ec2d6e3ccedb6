"""Judging a claim: the commitment first, then an exact test of the bits."""

import dataclasses
import hmac
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from capacity_jax.classifiers.classifier import Classifier
from capacity_jax.ownership.identity import as_identity, decode_identity, show
from capacity_jax.ownership.key import Key
from capacity_jax.ownership.key_file import parse_commitment
from capacity_jax.ownership.reading import Reader, check_fits
from capacity_jax.ownership.remote import ask, read_labels
from capacity_jax.rounds.voting import WeightNoise, majority, round_logits
from capacity_jax.settings import SIGNIFICANCE, Rounds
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

    `p_value` is the exact chance of so few `errors` in a model made without the key. `recovered` is the identity
    decoded from the suspect alone, if it is marked. A mark can be proven and yet too worn to decode.
    """

    marked: bool
    p_value: float
    errors: int
    length: int
    identity: bytes
    recovered: bytes | None

    def __bool__(self) -> bool:
        return self.marked

    def __str__(self) -> str:
        evidence = f"{self.errors} of {self.length} bits differ, p = {self.p_value:.2g}"
        if not self.marked:
            return f"No mark of {show(self.identity)!r} was shown: {evidence}."
        decoded = "decodes exactly" if self.recovered == self.identity else "is too worn to decode"
        return f"Marked by {show(self.identity)!r}: {evidence}. The identity {decoded}.\n{CONDITION}"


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
    if not 0 < significance < 1:
        raise ValueError(f"significance is {significance}; expected a chance between 0 and 1.")
    if not hmac.compare_digest(parse_commitment(commitment), key.commitment):
        raise ValueError("This key does not match the commitment: it is another key, or its claim was changed.")
    if identity is not None and as_identity(identity) != key.identity:
        raise ValueError(
            f"The commitment is to the identity {show(key.identity)!r}, not {show(as_identity(identity))!r}."
        )
    read = Reader(key, vote, align_to)
    if isinstance(suspect, Classifier):
        check_fits(key, suspect)
        bits = read(suspect)
    elif callable(suspect) or isinstance(suspect, str | os.PathLike):
        rounds = key.scheme.read(
            ask(key, suspect, vote) if callable(suspect) else read_labels(key, local_path(suspect), vote)
        )
        bits = majority(rounds[0], rounds[1:])
    else:
        raise ValueError(f"The suspect is a {type(suspect).__name__}; expected a Classifier, a function or a CSV path.")

    errors = int(np.sum(bits != key.message))
    chance = p_value(errors, len(bits))
    recovered = decode_identity(bits ^ key.mask, len(key.identity)) if chance <= significance else None
    return Verdict(recovered is not None, chance, errors, len(bits), key.identity, recovered)


def certify(key: Key, model: Classifier, confidence: float = 0.99) -> np.ndarray:
    """For each bit, a distance (L2, over all kernels) within which no attack can flip its vote over weight noise."""
    check_fits(key, model)
    logits = round_logits(key.scheme, Reader(key).prepare(model), WeightNoise(key.sigma), key.rounds)
    rounds = key.scheme.read(logits.argmax(-1))
    return key.sigma * certified_radii((rounds == key.message).sum(0), key.rounds, confidence)
