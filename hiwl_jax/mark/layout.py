"""What a key decides: how the carriers are mixed, and the size and angle of the tile on a picture."""

import math

import numpy as np

from hiwl_jax.search.alignment import Template
from watermark_common.keys import KEY_BYTES, derive_uniform, strengthened
from watermark_common.keys import load_key as load_key  # Part of the public API.

SHORTEST_SIDE, SMALLEST_AREA, LONGEST_ASPECT = 64, 128 * 128, 20
PILOTS = 24
_FEWEST_TILES, _MOST_TILES = 30, 44
_LEAST_TILED_AREA = 290 * 290  # Smaller pictures get fewer tiles, rather than tiles so small that they alias.
_PUBLIC_KEY = bytes(KEY_BYTES)


def check_size(height: int, width: int) -> None:
    if min(height, width) < SHORTEST_SIDE or height * width < SMALLEST_AREA:
        raise ValueError(
            f"The picture is {width} x {height}, too small for a mark. "
            f"The minimum is 128 x 128, or as many pixels with no side under {SHORTEST_SIDE}."
        )
    check_aspect(height, width)


def check_aspect(height: int, width: int) -> None:
    if max(height, width) > LONGEST_ASPECT * min(height, width):
        raise ValueError(f"The picture is {width} x {height}, longer than {LONGEST_ASPECT}:1. Cut it into parts.")


def tile_period(height: int, width: int, tiles: float = (_FEWEST_TILES + _MOST_TILES) / 2) -> float:
    """The side of a tile, in the picture's pixels."""
    return math.sqrt(max(height * width, _LEAST_TILED_AREA) / tiles)


class Layout:
    """Each key has its own lattice, so that one key's mark averages away when the picture is folded for another's."""

    def __init__(self, key: bytes | None, carriers: np.ndarray) -> None:
        if key is not None and (not isinstance(key, bytes | bytearray) or not any(key)):
            kind = "an empty or all-zero key" if isinstance(key, bytes | bytearray) else f"a {type(key).__name__} key"
            raise ValueError(f"Got {kind}; expected bytes, such as hiwl_jax.load_key(FILE) returns, or None.")
        self.public = key is None
        self.key = _PUBLIC_KEY if key is None else strengthened(bytes(key))
        density, turn = derive_uniform(self.key, "hiwl-1 lattice", 2)
        self.tiles, self.angle = _FEWEST_TILES + (_MOST_TILES - _FEWEST_TILES) * density, math.radians(10 + 70 * turn)

        count = len(carriers)
        q, r = np.linalg.qr(derive_uniform(self.key, "hiwl-1 mixing", count**2).reshape(count, count) - 0.5)
        mixing = (q * np.sign(np.diag(r))).astype(np.float32)  # With R's diagonal positive, Q is unique.
        self.template = Template(np.tensordot(mixing, carriers, 1), PILOTS)

    def basis(self, height: int, width: int) -> np.ndarray:
        """The tile's two sides, as columns (x, y) in the pixels of a picture of this size."""
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        return tile_period(height, width, self.tiles) * np.array([[cos, -sin], [sin, cos]])
