"""The clean model: which of its tensors carry a mark, how strongly, and the hash that binds a key to them."""

import collections
import hashlib
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from tqdm import tqdm

from capacity_jax.matching.in_order import match_in_order
from capacity_jax.weights.tensors import (
    Tensor,
    Tensors,
    as_floats,
    bands,
    has_both_signs,
    is_large_matrix,
    matrix_shape,
)
from watermark_common.threads import lazy_map

_MARKED_TYPES = "float16", "bfloat16", "float32", "float64"
_OPTIMISER = re.compile(r"(^|[/.])(opt_?state|optimi[sz]er|mu|nu|exp_avg(_sq)?|momentum_buffer)([/.]|$)")
# Noise of s times the weights leaves z = strength x √N / s. So this keeps z = 50 under noise of 20%, within the limits.
_STRENGTH_TIMES_ROOT_SIZE, _WEAKEST, _STRONGEST = 10, 0.001, 0.04
_FULL_SIZE, _FULL_SHARE, _FAINTEST = 1 << 20, 1 / 16, 1 / 8


def progress_bar(total: int, description: str, shown: bool) -> tqdm:
    """A bar that counts weights, and appears only for a job that takes a while."""
    return tqdm(desc=description, total=total, unit=" weights", unit_scale=True, delay=2, disable=not shown or None)


def over_bands[Result](
    work: Callable[[Tensor, int, slice], Result], tensors: Sequence[Tensor], description: str, progress: bool
) -> Iterator[Result]:
    """`work(tensor, band number, rows)` for each band of each tensor, in order, on all cores."""
    jobs = [(tensor, number, rows) for tensor in tensors for number, rows in enumerate(bands(tensor.shape))]
    with progress_bar(sum(tensor.size for tensor in tensors), description, progress) as bar:
        for (tensor, _, rows), future in zip(jobs, lazy_map(lambda job: work(*job), jobs), strict=True):
            yield future.result()
            bar.update((rows.stop - rows.start) * matrix_shape(tensor.shape)[1])


def fingerprint(tensors: Sequence[Tensor], progress: bool = False) -> str:
    """SHA-256 of each band's name, type and SHA-256."""

    def digest(tensor: Tensor, _: int, rows: slice) -> bytes:
        stored = tensor.matrix()[rows].view(np.uint8)
        return f"{tensor.name}\0{tensor.dtype.name}\0".encode() + hashlib.sha256(stored.data).digest()

    return hashlib.sha256(b"".join(over_bands(digest, tensors, "hashing the clean model", progress))).hexdigest()


def find_ties(tensors: Iterable[Tensor]) -> dict[str, tuple[str, bool]]:
    """For each tensor that repeats an earlier one, that one's name, and whether it is transposed."""
    ties, by_corner = {}, collections.defaultdict[tuple[int, bytes], list[Tensor]](list)
    for tensor in filter(is_large_matrix, tensors):
        earlier = by_corner[tensor.size, tensor.matrix()[:4, :4].diagonal().tobytes()]
        for other, transposed in ((other, transposed) for other in earlier for transposed in (False, True)):
            if tensor.shape == (other.shape[::-1] if transposed else other.shape) and all(
                np.array_equal(tensor.matrix()[rows], (other.matrix().T if transposed else other.matrix())[rows])
                for rows in bands(tensor.shape)
            ):
                ties[tensor.name] = other.name, transposed
                break
        else:
            earlier.append(tensor)
    return ties


def choose_tensors(tensors: Tensors, named: Sequence[str] = ()) -> tuple[list[Tensor], float]:
    """The tensors to mark, in order of name, and their RMS: those `named`, or all matrices of weights."""
    ordered = [tensors[name] for name in sorted(tensors)]
    usable = [x for x in ordered if x.dtype.name in _MARKED_TYPES and is_large_matrix(x) and has_both_signs(x)]
    ties = find_ties(usable)
    for name in named:
        if name not in (names := [tensor.name for tensor in usable]):
            listed = ", ".join(names[:40]) + ", …" * (len(names) > 40)
            raise ValueError(f"The model has no kernel {name!r}; expected one of {listed}.")
    if not (wanted := {ties.get(name, (name,))[0] for name in named}):
        distinct = [tensor for tensor in usable if tensor.name not in ties]
        weights, state = ([x for x in distinct if bool(_OPTIMISER.search(x.name)) == is_state] for is_state in (0, 1))
        # An optimiser may keep averaged weights beside its moments. Unmarked, they would give away the clean model.
        averages = [match.source for match in match_in_order(weights, state)] if state else []
        wanted = {*(tensor.name for tensor in weights), *averages}
    chosen = [tensor for tensor in usable if tensor.name in wanted]

    def power(tensor: Tensor, _: int, rows: slice) -> float:
        values = as_floats(tensor.matrix()[rows])
        return float(np.vdot(values, values))

    size = sum(tensor.size for tensor in chosen)
    return chosen, math.sqrt(sum(over_bands(power, chosen, "", False)) / max(size, 1))


def strengths(sizes: dict[str, int], strength: float | None = None) -> dict[str, float]:
    """The mark's strength in each tensor of these `sizes`. Large ones get `strength`, by default 10/√N in all.

    A small tensor moves a model's outputs as much as a large one and gives little evidence, so it gets less.

    >>> strengths({"stem": 262_144, "body": 24_737_856})
    {'stem': 0.001, 'body': 0.002}
    """
    total = sum(sizes.values())
    strength = strength or min(max(_STRENGTH_TIMES_ROOT_SIZE / math.sqrt(total), _WEAKEST), _STRONGEST)
    full = min(_FULL_SIZE, _FULL_SHARE * total)
    return {name: round(strength * min(max(math.sqrt(size / full), _FAINTEST), 1), 6) for name, size in sizes.items()}
