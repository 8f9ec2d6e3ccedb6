"""Parts of a tensor's matrix, and what it is to have found one in a suspect."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from capacity_jax.weights.tensors import Tensor, matrix_shape


@dataclasses.dataclass(frozen=True)
class Block:
    """Some `rows` and `columns` of a tensor's matrix. If `transposed`, the block has them the other way round."""

    tensor: Tensor
    rows: range
    columns: range
    transposed: bool = False

    @classmethod
    def whole(cls, tensor: Tensor) -> Self:
        rows, columns = matrix_shape(tensor.shape)
        return cls(tensor, range(rows), range(columns))

    @property
    def shape(self) -> tuple[int, int]:
        return (len(self.columns), len(self.rows)) if self.transposed else (len(self.rows), len(self.columns))

    @property
    def size(self) -> int:
        return len(self.rows) * len(self.columns)

    def transpose(self) -> Self:
        return dataclasses.replace(self, transposed=not self.transposed)

    def part(self, rows: slice, columns: slice = slice(None)) -> Self:
        rows, columns = (columns, rows) if self.transposed else (rows, columns)
        return dataclasses.replace(self, rows=self.rows[rows], columns=self.columns[columns])

    def read(self) -> np.ndarray:
        values = self.tensor.matrix()[self.rows.start : self.rows.stop, self.columns.start : self.columns.stop]
        return values.T if self.transposed else values


def stacked_layers(tensor: Tensor) -> list[Block]:
    """Each layer of what may be a stack, as `nn.scan` makes. A convolution that begins with its window is none."""
    whole, (count, second, *rest) = Block.whole(tensor), tensor.shape
    height = len(whole.rows) // count
    if not rest or count == 1 or height < 2 or (len(rest) == 2 and count == second):
        return []
    return [whole.part(slice(at * height, (at + 1) * height)) for at in range(count)]


class Match(NamedTuple):
    """A block of the `clean` model, found in the suspect's tensor `source` in the way that `how` says.

    `read` gives the suspect's values for some of the block's rows, in the clean order, and 0 for those not found.
    Rows and columns may still have scales of their own. A match is `close` if nearly all of its signs agree.
    """

    clean: Block
    source: str
    how: str
    read: Callable[[slice], np.ndarray]
    close: bool = True

    @classmethod
    def of_blocks(cls, clean: Block, suspect: Block, close: bool, how: str) -> Self:
        return cls(clean, suspect.tensor.name, how, functools.partial(_rows_of, suspect), close)


def _rows_of(block: Block, rows: slice) -> np.ndarray:
    return block.part(rows).read()
