"""The quick search, for weights that kept their order: renamed, transposed, stacked, fused, split, or with rows added.

It compares the signs of a thousand weights of each block, which neither scaling nor rounding changes.
"""

import collections
import itertools
from collections.abc import Iterator

import numpy as np

from capacity_jax.matching.blocks import Block, Match, stacked_layers
from capacity_jax.weights.tensors import Tensor, as_floats

_SAMPLED_SIDE = 32
_LEAST_AGREEMENT, _LEAST_DEVIATIONS = 0.4, 6  # Agreement is from -1 to 1, and chance leaves it at 0 ± 1/√n.
_CLOSE_AGREEMENT = 0.8
_MOST_TILES = 512
Shape = tuple[int, int]


def _sampled_signs(block: Block) -> np.ndarray:
    height, width = block.shape
    rows = min(height, _SAMPLED_SIDE**2 // min(width, _SAMPLED_SIDE))
    columns = min(width, _SAMPLED_SIDE**2 // rows)
    # The middles of equal steps would all fall on the first rows of attention heads, so each is moved along its step.
    grid = [
        ((np.arange(count) + np.arange(count) * 0.618 % 1) * side / count).astype(int)
        for side, count in ((height, rows), (width, columns))
    ]
    return np.sign(as_floats(block.read()[np.ix_(*grid)])).ravel()


class _Comparer:
    def __init__(self) -> None:
        self._signs: dict[Block, np.ndarray] = {}

    def _stack(self, blocks: list[Block]) -> np.ndarray:
        self._signs |= {block: _sampled_signs(block) for block in blocks if block not in self._signs}
        return np.stack([self._signs[block] for block in blocks])

    def alike(self, cleans: list[Block], suspects: list[Block]) -> Iterator[tuple[Block, Block, bool]]:
        """Each pair of one of `cleans` and one of `suspects` that agree, and whether they do so closely."""
        ours = self._stack(cleans)
        known = np.abs(ours)
        for suspect, signs in zip(suspects, self._stack(suspects), strict=True):
            agreement, count = ours @ signs, known @ np.abs(signs)
            passing = agreement > np.maximum(_LEAST_AGREEMENT * count, _LEAST_DEVIATIONS * np.sqrt(count))
            # Averaged weights in the clean model, which have coins of their own, agree nearly as well as the best.
            for at in np.flatnonzero(passing & (agreement >= 0.8 * agreement.max())):
                yield cleans[at], suspect, agreement[at] > _CLOSE_AGREEMENT * count[at]


def _by_shape(blocks: list[Block]) -> dict[Shape, list[Block]]:
    groups = collections.defaultdict(list)
    for block in blocks:
        groups[block.shape].append(block)
    return groups


def _tiles(blocks: list[Block], shape: Shape) -> list[Block]:
    """Each block cut into parts of `shape`, or if that does not come out even, its first such part."""
    tops, lefts = [
        range(0, side, step) if side % step == 0 and side <= _MOST_TILES * step else range(1)
        for side, step in zip(blocks[0].shape, shape, strict=True)
    ]
    return [
        block.part(slice(top, top + shape[0]), slice(left, left + shape[1]))
        for block, top, left in itertools.product(blocks, tops, lefts)
    ]


def _both_ways(blocks: list[Block]) -> list[Block]:
    return [*blocks, *(block.transpose() for block in blocks)]


def match_in_order(cleans: list[Tensor], suspects: list[Tensor]) -> list[Match]:
    """Matches whole tensors, and then parts, of the suspect's tensors that are left."""
    comparer, matches = _Comparer(), list[Match]()
    ours, theirs = _by_shape([*map(Block.whole, cleans)]), _by_shape(_both_ways([*map(Block.whole, suspects)]))
    for shape in ours.keys() & theirs.keys():
        for clean, suspect, close in comparer.alike(ours[shape], theirs[shape]):
            matches.append(Match.of_blocks(clean, suspect, close, "transposed" if suspect.transposed else "in order"))

    def layers(tensors: list[Tensor]) -> list[Block]:
        return [block for tensor in tensors for block in stacked_layers(tensor) or [Block.whole(tensor)]]

    found = {match.source for match in matches}
    ours, theirs = (
        _by_shape(layers(cleans)),
        _by_shape(_both_ways(layers([x for x in suspects if x.name not in found]))),
    )
    for our_shape, their_shape in itertools.product(ours, theirs):
        if our_shape[0] == their_shape[0] or our_shape[1] == their_shape[1]:
            shape = min(our_shape, their_shape)
            pairs = comparer.alike(_tiles(ours[our_shape], shape), _tiles(theirs[their_shape], shape))
            matches += [Match.of_blocks(*pair, "in parts") for pair in pairs]
    return matches
