"""The slow search, for weights whose neurons were reordered, rescaled or mixed. It pairs rows, then solves columns."""

import collections
import functools
from collections.abc import Callable, Iterator

import numpy as np

from capacity_jax.matching.blocks import Block, Match, stacked_layers
from capacity_jax.matching.columns import LEAST_TALLNESS, solve_columns
from capacity_jax.matching.rows import balanced, pair_rows, signatures, unlikeness, whitened
from capacity_jax.weights.tensors import Tensor, as_floats

_SHORTEST_SIDE, _LONGEST_SIDE = 8, 1 << 14
_MOST_VALUES = 1 << 26  # In any one matrix that is held.
_COMPARED_ROWS, _COMPARED_COLUMNS, _LEAST_LIKENESS = 96, 4096, 0.2
_MOST_TRIES_IN_ORDER, _MOST_TRIES_BY_SIGNATURE = 5, 2
Form = Callable[[np.ndarray], np.ndarray]
Pairing = tuple[Block, Block, np.ndarray | slice, np.ndarray | slice]  # Our block and theirs, and their paired rows.


def _pieces(tensor: Tensor) -> list[Block]:
    return [block for block in (*stacked_layers(tensor), Block.whole(tensor)) if min(block.shape) >= _SHORTEST_SIDE]


def _floats(block: Block) -> np.ndarray:
    return as_floats(block.read())


def _first_products(block: Block) -> np.ndarray:
    """The sizes of the inner products among a block's first rows, as a unit vector with a mean of 0."""
    rows = balanced(_floats(block.part(slice(_COMPARED_ROWS), slice(_COMPARED_COLUMNS))))
    products = np.abs(rows @ rows.T)[np.triu_indices(len(rows), 1)]
    products -= products.mean()
    return products / (np.linalg.norm(products) + 1e-30)


def _have_same_rows(ours: Block, theirs: Block) -> bool:
    """Whether two blocks may have rows in one order. A vocabulary may have been resized."""
    (rows, columns), (their_rows, their_columns) = ours.shape, theirs.shape
    return rows == their_rows or (
        columns == their_columns and min(rows, their_rows) >= max(4 * columns, _COMPARED_ROWS)
    )


class DisguiseSolver:
    """Seeks each clean tensor among the `suspects` that nothing has matched yet."""

    def __init__(self, suspects: list[Tensor]) -> None:
        self._left = [block for tensor in suspects for block in _pieces(tensor)]
        self._explained = collections.Counter[Block]()
        self._first_products = functools.cache(_first_products)
        self._signatures = functools.cache(lambda block, form: signatures(form(_floats(block))))

    def _views(self) -> list[Block]:
        return [view for block in self._left for view in (block, block.transpose())]

    def _rows_in_order(self, clean: Block) -> Iterator[Pairing]:
        likenesses = {
            (ours, theirs): float(self._first_products(ours) @ self._first_products(theirs))
            for ours in (clean, clean.transpose())
            for theirs in self._views()
            if _have_same_rows(ours, theirs)
        }
        for ours, theirs in sorted(likenesses, key=lambda pair: -likenesses[pair])[:_MOST_TRIES_IN_ORDER]:
            if likenesses[ours, theirs] > max(_LEAST_LIKENESS, 0.5 * max(likenesses.values())):
                rows = slice(min(ours.shape[0], theirs.shape[0], _LONGEST_SIDE))
                yield ours.part(rows), theirs.part(rows), rows, rows

    def _rows_by_signature(self, ours: Block, form: Form) -> Iterator[Pairing]:
        candidates = [view for view in self._views() if view.shape == ours.shape]
        if not candidates or ours.size > _MOST_VALUES or ours.shape[0] > _LONGEST_SIDE:
            return
        our_signatures, our_rows = self._signatures(ours, form), None
        candidates.sort(key=lambda view: unlikeness(our_signatures, self._signatures(view, form)))
        for theirs in candidates[:_MOST_TRIES_BY_SIGNATURE]:
            our_rows = form(_floats(ours)) if our_rows is None else our_rows
            if pairs := pair_rows(our_rows, form(_floats(theirs)), our_signatures, self._signatures(theirs, form)):
                yield ours, theirs, *pairs

    def _pairings(self, clean: Block) -> Iterator[Pairing]:
        """Ways to pair rows, the cheapest first."""
        wide = clean if clean.shape[0] <= clean.shape[1] else clean.transpose()
        yield from self._rows_in_order(clean)
        yield from self._rows_by_signature(wide, balanced)
        if wide.shape[1] >= LEAST_TALLNESS * wide.shape[0]:
            yield from self._rows_by_signature(wide.transpose(), whitened)

    def _use_up(self, theirs: Block, count: int) -> None:
        """A fused tensor stays in the search until nearly all of it is explained."""
        for block in list(self._left):
            if block.tensor.name == theirs.tensor.name and theirs.rows.start in block.rows:
                self._explained[block] += count
                if self._explained[block] > 0.9 * block.size:
                    self._left.remove(block)

    def _match_block(self, clean: Block) -> Iterator[Match]:
        found = 0
        for ours, whole, our_rows, their_rows in self._pairings(clean):
            theirs = whole.part(slice(None), slice(_MOST_VALUES // whole.shape[0]))
            ours = ours.part(slice(None), slice(_MOST_VALUES // max(theirs.shape)))
            if solved := solve_columns(_floats(ours)[our_rows], _floats(theirs)[their_rows]):
                values = np.zeros(ours.shape, np.float32)
                values[our_rows], how = solved
                block, upright = (ours.transpose(), values.T) if ours.transposed else (ours, values)
                yield Match(block, theirs.tensor.name, how, upright.__getitem__)
                self._use_up(theirs, count := int(np.count_nonzero(values)))
                if (found := found + count) > 0.75 * clean.size or theirs.size >= ours.size:
                    return

    def match(self, tensor: Tensor) -> list[Match]:
        """The matches of each stacked layer of a clean tensor, or else of the whole."""
        matches = list[Match]()
        for block in _pieces(tensor) if self._left else ():
            if not (matches and block.size == tensor.size):
                matches += self._match_block(block)
        return matches
