"""A verdict, and how it is put in words."""

import dataclasses

import numpy as np

from capacity_jax.ownership.identity import decode_identity, show
from capacity_jax.ownership.key import Key
from capacity_jax.spread import reading as spread

CONDITION = (
    "This counts only if an outside timestamp dates the commitment before the claimant could see the suspect, "
    "or the model that it was tuned from: trying N secrets yields a p-value near 1/N."
)
_CARRIERS_SHOWN = 3


@dataclasses.dataclass(frozen=True)
class Verdict:
    """True if the suspect carries the mark.

    Attributes:
        marked: Whether `p_value` is within the significance.
        p_value: A bound on the chance of such evidence in a model made without the key, over all the `readings`.
        errors: The wrong bits, among the `length` that the suspect gave. It gave none for `unanswered` more.
        identity: The one that the key claims.
        recovered: The identity decoded from the suspect alone, if it is marked. It may be too worn to come out right.
        reading: The way of reading that gave the strongest evidence.
        z: For a spread mark, the correlation with its coins, in standard deviations.
        found: The share of the marked weights that the suspect has.
        remaining: The share of the mark's amplitude in those: 1 in a copy, and 0.5 in an even merge.
        carriers: The tensors that were found, strongest evidence first.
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
    z: float | None = None
    found: float | None = None
    remaining: float | None = None
    carriers: tuple[spread.Carrier, ...] = dataclasses.field(default=(), repr=False)

    def __bool__(self) -> bool:
        return self.marked

    def _evidence(self) -> str:
        chance = "p < 1e-300" if self.p_value < 1e-300 else f"p = {self.p_value:.2g}"
        if self.z is not None:
            found = f"z = {self.z:.1f}, {chance}, in the {self.found:.1%} of the marked weights that it has"
            return found if self.carriers else "it has none of the clean model's weights"
        evidence = f"{self.errors} of {self.length} bits differ, {chance}"
        evidence += f", leaving out {self.unanswered} bits with no answer" * bool(self.unanswered)
        return evidence + f", in the best of {self.readings} readings ({self.reading})" * (self.readings > 1)

    def __str__(self) -> str:
        if not self.marked:
            return f"No mark of {show(self.identity)!r} was shown: {self._evidence()}."
        decoded = "decodes exactly" if self.recovered == self.identity else "is too worn to decode"
        lines = [f"Marked by {show(self.identity)!r}: {self._evidence()}. The identity {decoded}."]
        if self.carriers:
            where = "" if self.reading == spread.WHOLE else f" It shows in {self.reading}."
            lines.append(f"{self.remaining:.0%} of the mark's amplitude remains there.{where}")
            lines.append(f"The strongest evidence, of {len(self.carriers)} tensors that were found:")
            for tensor, found_in, how, z in self.carriers[:_CARRIERS_SHOWN]:
                places = ", ".join(found_in[:_CARRIERS_SHOWN]) + ", …" * (len(found_in) > _CARRIERS_SHOWN)
                lines.append(f"  z = {z:.1f}: {tensor}, found in {places} ({how})")
        return "\n".join([*lines, CONDITION])


def judge(key: Key, scores: np.ndarray, p_value: float, significance: float, reading: str, readings: int) -> Verdict:
    """The verdict for a `p_value`, and the bits' `scores`: positive for a 1, negative for a 0, and 0 for no answer."""
    errors, answered = int(np.sum(np.where(key.message, scores < 0, scores > 0))), int(np.count_nonzero(scores))
    marked, unanswered = p_value <= significance, len(scores) - answered
    unmasked = np.where(key.mask, -scores, scores) / (np.abs(scores).max() or 1)
    recovered = decode_identity(unmasked, len(key.identity)) if marked else None
    return Verdict(marked, p_value, errors, answered, key.identity, recovered, reading, readings, unanswered)


def judge_spread(key: Key, reading: spread.Reading, significance: float) -> Verdict:
    """The verdict on a spread mark. One that a thief has negated shows as well as one that is left."""
    name, z, scores, found, remaining, carriers = reading
    verdict = judge(key, -scores if z < 0 else scores, spread.p_value(z), significance, name, spread.TESTS)
    return dataclasses.replace(verdict, z=z, found=found, remaining=remaining, carriers=carriers)
