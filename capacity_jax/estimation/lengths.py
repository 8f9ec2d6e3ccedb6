"""Trial marks of several lengths, and from their curves Theorem 3's minimal length."""

import dataclasses
import functools
import hashlib
import os
from collections.abc import Sequence
from typing import Any

from capacity_jax.algorithm_1 import paired_drop
from capacity_jax.embedding import embed_bits
from capacity_jax.estimation.capacity import Estimate
from capacity_jax.estimation.running import estimate
from capacity_jax.models.classifier import Classifier, Kernels
from capacity_jax.models.data import Data
from capacity_jax.ownership.key import Key, keygen
from capacity_jax.ownership.marking import embed
from capacity_jax.settings import EmbedSettings, GeneratorSettings, Rounds
from capacity_jax.sites import SPREAD
from capacity_jax.theory import minimal_length
from watermark_common.io.files import local_path
from watermark_common.resuming import claim_folder
from watermark_common.training.checkpoints import kept_arrays


def estimate_lengths(
    model: Classifier,
    data: Data,
    test_data: Data,
    scheme: str | None,
    lengths: Sequence[int],
    identity_bits: int,
    *,
    embedding: EmbedSettings | None = None,
    generator: GeneratorSettings | None = None,
    vote: Rounds = "none",
    folder: str | os.PathLike[str] | None = None,
    progress: bool = False,
    **options: Any,
) -> list[Estimate]:
    """Marks the clean `model` at each length under a throwaway key, and passes `options` to `estimate`.

    The verifier aligns white-box suspects to the clean model. `identity_bits` is J, `embedding` and `generator` say how
    each mark is made, and the other arguments are `estimate`'s. Returns an estimate for each length, with its F(L).
    """
    embedding, estimates = embedding or EmbedSettings(), []
    if not 1 <= identity_bits <= max(lengths):
        raise ValueError(f"identity_bits is {identity_bits}; expected 1 to the longest length, {max(lengths)}.")
    right = test_data.right(model)
    generator = (generator or GeneratorSettings()) if "keys" in (vote, embedding.smooth) else None
    scheme = scheme or ("uchida" if generator else SPREAD)

    def marked_kernels(key: Key) -> Kernels:
        if key.is_spread:
            return embed(model, key).kernels
        noise = key.noise(embedding.rounds)
        return embed_bits(model, key.scheme, key.message, data, embedding, noise, progress=progress).model.kernels

    # All keys are tried first, so that a length that cannot fit is refused before any long work.
    for length in lengths:
        keygen(model, data, b"\0", scheme, length=length)
    for length in sorted(set(lengths)):
        secret = hashlib.sha256(f"trial {scheme} {length} {embedding.seed}".encode()).digest()
        key = keygen(model, data, b"\0", scheme, length=length, generator=generator, secret=secret, progress=progress)
        place = None if folder is None else local_path(folder) / f"length-{length}"
        if place:
            claim_folder(place / "marked", {"key": key.commitment} | dataclasses.asdict(embedding))
        marked = model.with_leaves(kept_arrays(place and place / "marked", functools.partial(marked_kernels, key)))
        clean = None if key.scheme.black_box else model
        found = estimate(
            marked, key, data, test_data, vote=vote, align_to=clean, folder=place, progress=progress, **options
        )
        fidelity = paired_drop(right, test_data.right(marked))[0] if clean is None else found.fidelity
        estimates.append(dataclasses.replace(found, identity_bits=identity_bits, fidelity=fidelity))
    return estimates


def necessary_length(estimates: Sequence[Estimate], max_drop: float, step: int = 50) -> tuple[int, float] | None:
    """Theorem 3 from measured curves: the minimal L and its F(L), or None if no length in their range will do.

    Args:
        estimates: One for each length, from `estimate_lengths`.
        max_drop: Δ of Eq. 9, as a fraction.
        step: The lengths between the measured ones that are tried are multiples of this.
    """
    lengths, costs = [each.length for each in estimates], [each.fidelity or 0 for each in estimates]
    robustness = [each.robustness for each in estimates]
    return minimal_length(lengths, costs, robustness, estimates[0].identity_bits, max_drop, step)
