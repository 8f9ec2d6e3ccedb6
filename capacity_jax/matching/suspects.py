"""Matching a whole suspect to a clean model: the quick search, and the slow one for what that leaves."""

import collections
import dataclasses
import functools
from collections.abc import Iterable, Iterator

import numpy as np

from capacity_jax.matching.blocks import Match
from capacity_jax.matching.disguised import DisguiseSolver
from capacity_jax.matching.in_order import match_in_order
from capacity_jax.weights.tensors import Tensor, as_floats, has_both_signs, is_large_matrix, matrix_shape

_MOST_SOLVED = 200_000_000  # Weights. So many are evidence enough, and each takes about a microsecond to solve.
_SAMPLED_SIDE, _OFFSET_SHARE, _MOST_OFFSETS, _POWER_ITERATIONS = 128, 0.15, 3, 8


@functools.lru_cache(maxsize=2)
def _centred(tensor: Tensor) -> np.ndarray:
    """Unsigned integers lie about a zero point, which each row or column may have for itself."""
    values = tensor.matrix().astype(np.float32)
    values -= values.mean(0)
    values -= values.mean(1, keepdims=True)
    return values


def _count_offsets(tensor: Tensor) -> int:
    """How many directions stand far above the rest, in a sample of the matrix."""
    rows, columns = matrix_shape(tensor.shape)
    sample = as_floats(tensor.matrix()[:: max(1, rows // _SAMPLED_SIDE), :: max(1, columns // _SAMPLED_SIDE)])
    powers = np.linalg.svd(sample, compute_uv=False).astype(float) ** 2
    outstanding = powers > max(_OFFSET_SHARE, 8 / len(powers)) * np.cumsum(powers[::-1])[::-1]
    return int(np.cumprod(outstanding[:_MOST_OFFSETS]).sum())


@functools.lru_cache(maxsize=2)
def _without_offsets(tensor: Tensor, count: int) -> np.ndarray:
    """A norm layer discards one direction, so a thief can bury a matrix under any amount of it at no cost."""
    values = as_floats(tensor.matrix())
    directions = np.random.default_rng(0).standard_normal((values.shape[1], count), np.float32)
    for _ in range(_POWER_ITERATIONS):
        directions = np.linalg.qr(values.T @ np.linalg.qr(values @ directions)[0])[0]
    return values - values @ directions @ directions.T


def _candidates(suspects: Iterable[Tensor]) -> Iterator[Tensor]:
    """The tensors that may be weights. Signed integers need no scale, since reading fits one to each row and column."""
    for tensor in suspects:
        if tensor.dtype == np.uint8 and is_large_matrix(tensor):
            yield dataclasses.replace(tensor, read=functools.partial(_centred, tensor))
        elif tensor.is_float or tensor.dtype in (np.int8, np.int16):
            yield tensor


def _other_views(tensor: Tensor, shapes: dict[int, set[tuple[int, int]]]) -> Iterator[Tensor]:
    """The tensor folded to each clean shape of its size, and with its offsets taken out if it has any."""
    for shape in sorted(shapes.get(tensor.size, ())):
        if sorted(shape) != sorted(matrix_shape(tensor.shape)):
            yield dataclasses.replace(tensor, shape=shape)
    if is_large_matrix(tensor) and (count := _count_offsets(tensor)):
        yield dataclasses.replace(tensor, read=functools.partial(_without_offsets, tensor, count))


def _not_explained(tensors: list[Tensor], matches: Iterable[Match]) -> list[Tensor]:
    matched = collections.Counter[str]()
    for match in matches:
        matched[match.source] += match.clean.size
    return [tensor for tensor in tensors if matched[tensor.name] < 0.75 * tensor.size]


def match_suspect(cleans: list[Tensor], suspects: Iterable[Tensor]) -> Iterator[tuple[Tensor, list[Match]]]:
    """Each clean tensor, with the places where the suspect has it or a part of it."""
    candidates, shapes = list(_candidates(suspects)), collections.defaultdict(set)
    for tensor in cleans:
        shapes[tensor.size].add(matrix_shape(tensor.shape))
    found = match_in_order(cleans, list(filter(is_large_matrix, candidates)))
    doubtful = _not_explained(candidates, (match for match in found if match.close))
    if views := [view for tensor in doubtful for view in _other_views(tensor, shapes)]:
        found += match_in_order(cleans, views)
    # A tensor in another shape is sought only in order. Its rows would otherwise be tried in every shape of its size.
    own_shapes = {tensor.name: tensor.shape for tensor in doubtful}
    left = [x for x in _not_explained([*doubtful, *views], found) if x.shape == own_shapes[x.name]]
    solver = DisguiseSolver([tensor for tensor in left if is_large_matrix(tensor) and has_both_signs(tensor)])

    matches, solved = collections.defaultdict(list), 0
    for match in found:
        matches[match.clean.tensor].append(match)
    # Tensors with no match come first, since they are the likeliest to use up what is left of the suspect.
    for tensor in sorted(cleans, key=lambda tensor: tensor in matches):
        more = solver.match(tensor) if solved < _MOST_SOLVED else []
        solved += sum(match.clean.size for match in more)
        yield tensor, matches.get(tensor, []) + more
