"""Where a mark lives in a model: what KeyGen chooses, and a key records."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

SPREAD = "spread"  # The default scheme. It alone needs no code, so it is named where JAX is not loaded.


def bits_per_unit(choices: int) -> int:
    return choices.bit_length() - 1


def count_units(length: int, choices: int) -> int:
    return math.ceil(length / bits_per_unit(choices))


class Layer(NamedTuple):
    """A kernel that a scheme reads: how many bits it holds, and the size of its raw reading in the clean model.

    In a spread mark, every layer has a part in all the bits, and `scale` is the mark's strength.
    """

    name: str
    shape: tuple[int, ...]
    bits: int
    scale: float


@dataclasses.dataclass(frozen=True, eq=False)
class Site:
    """Where a mark lives: all that a verifier cannot derive from the secret."""

    length: int
    classes: int
    input_shape: tuple[int, ...]
    layers: tuple[Layer, ...] = ()
    triggers: np.ndarray | None = None

    def adds_up(self, scheme: str) -> bool:
        """Whether its layers or triggers hold `length` bits. A stranger's key file might say anything."""
        if len(dict(self.layer_shapes)) < len(self.layers):  # A layer that was named twice would be counted twice.
            return False
        if scheme == SPREAD:
            return bool(self.layers) and all(
                layer.bits == self.length and 0 < layer.scale <= 1 for layer in self.layers
            )
        if self.triggers is not None:
            return self.classes > 1 and self.triggers.shape == (
                count_units(self.length, self.classes),
                *self.input_shape,
            )
        return all(layer.bits > 0 for layer in self.layers) and sum(layer.bits for layer in self.layers) == self.length

    @property
    def blank_inputs(self) -> np.ndarray:
        """A batch of two, for tracing a model."""
        return np.zeros((2, *self.input_shape), np.float32)

    @property
    def layer_shapes(self) -> tuple[tuple[str, tuple[int, ...]], ...]:
        return tuple((layer.name, layer.shape) for layer in self.layers)
