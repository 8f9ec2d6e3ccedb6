"""What a mark adds to each weight: strength x the weight's scale x its coin x the sign of the bit that it carries."""

import dataclasses
import functools
import statistics

import numpy as np

from watermark_common.keys import derive

_DEAD = 1e-10  # A row or column with less than this share of the largest power carries no mark.


@functools.cache
def _normal_quantiles() -> np.ndarray:
    """The middles of 256 equal steps. Their tails are lighter than a normal's, so its bound holds for their sums."""
    return np.array([statistics.NormalDist().inv_cdf((step + 0.5) / 256) for step in range(256)], np.float32)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Mark:
    """The `seed` of the coins, the `message` that they carry, and the strength in each tensor."""

    seed: bytes
    message: np.ndarray
    strengths: dict[str, float]

    @functools.cached_property
    def signs(self) -> np.ndarray:
        return np.where(self.message, np.float32(1), np.float32(-1))

    def coins(self, name: str, band: int, count: int) -> np.ndarray:
        """A band's coins, in the order of its weights. Coin number i carries bit number i mod L.

        They are Gaussian and not ±1, since a vote among three releases would cancel coins of one size.
        """
        stream = derive(self.seed, "capacity coins", count, f"{band} {name}".encode())
        return _normal_quantiles().take(np.frombuffer(stream, np.uint8), mode="wrap")


def scales(power: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Factors for a band's rows and columns, from its squared weights. Their product is each weight's scale.

    It follows both the row and the column, so that nearly dead filters, which a norm layer magnifies, stay so.
    """
    height, width = power.shape
    rows, columns = power @ np.ones(width, np.float32) / width, np.ones(height, np.float32) @ power / height
    columns = columns / max(columns.mean(), np.finfo(np.float32).tiny)
    return np.sqrt(rows * (rows > _DEAD * rows.max())), np.sqrt(columns * (columns > _DEAD * columns.max()))


def sum_by_bit(values: np.ndarray, length: int) -> np.ndarray:
    """For each of `length` bits, the sum of a band's flat `values` at the coins that carry it."""
    whole = len(values) - len(values) % length
    rows: np.ndarray = values[:whole].reshape(-1, length)
    ones: np.ndarray = np.ones(len(rows), np.float32)
    sums: np.ndarray = (ones @ rows).astype(float)
    sums[: len(values) - whole] += values[whole:]
    return sums
