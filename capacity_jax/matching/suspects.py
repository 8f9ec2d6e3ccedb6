"""Matching a whole suspect to a clean model: the quick search, and the slow one for what that leaves."""

import collections
import dataclasses
import functools
from collections.abc import Iterable, Iterator

import numpy as np

from capacity_jax.matching.blocks import Match
from capacity_jax.matching.disguised import DisguiseSolver
from capacity_jax.matching.in_order import match_in_order
from capacity_jax.weights.tensors import Tensor, has_both_signs, is_large_matrix

_MOST_SOLVED = 200_000_000  # Weights. So many are evidence enough, and each takes about a microsecond to solve.


@functools.lru_cache(maxsize=2)
def _centred(tensor: Tensor) -> np.ndarray:
    """Unsigned integers lie about a zero point, which each row or column may have for itself."""
    values = tensor.matrix().astype(np.float32)
    values -= values.mean(0)
    values -= values.mean(1, keepdims=True)
    return values


def _candidates(suspects: Iterable[Tensor]) -> Iterator[Tensor]:
    """The tensors that may be weights. Signed integers need no scale, since reading fits one to each row and column."""
    for tensor in filter(is_large_matrix, suspects):
        if tensor.dtype == np.uint8:
            yield dataclasses.replace(tensor, read=functools.partial(_centred, tensor))
        elif tensor.is_float or tensor.dtype in (np.int8, np.int16):
            yield tensor


def match_suspect(cleans: list[Tensor], suspects: Iterable[Tensor]) -> Iterator[tuple[Tensor, list[Match]]]:
    """Each clean tensor, with the places where the suspect has it or a part of it."""
    candidates, matches = list(_candidates(suspects)), collections.defaultdict(list)
    matched = collections.Counter[str]()
    for match in match_in_order(cleans, candidates):
        matches[match.clean.tensor].append(match)
        matched[match.source] += match.clean.size
    solver = DisguiseSolver([x for x in candidates if matched[x.name] < 0.75 * x.size and has_both_signs(x)])
    solved = 0
    # Tensors with no match come first, since they are the likeliest to use up what is left of the suspect.
    for tensor in sorted(cleans, key=lambda tensor: tensor in matches):
        more = solver.match(tensor) if solved < _MOST_SOLVED else []
        solved += sum(match.clean.size for match in more)
        yield tensor, matches.get(tensor, []) + more
