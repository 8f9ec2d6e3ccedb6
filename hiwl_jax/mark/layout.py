"""What a key decides: the size and angle of the tile on a picture, and how the carriers are mixed."""

import functools
import math

import cv2
import numpy as np

from hiwl_jax.mark.payload import CODED_BITS, Message, seal
from hiwl_jax.networks.tiled_encoder import cell_interpolation
from hiwl_jax.search.alignment import Template
from hiwl_jax.search.scanner import Scanner
from watermark_common.keys import derive_uniform

SHORTEST_SIDE, SMALLEST_AREA, LONGEST_ASPECT = 64, 128 * 128, 20
TILE, CELLS = 64, 32  # A tile's side, in the mark's pixels and in cells.
PILOTS = {1: 24, 2: 32}
_FEWEST_TILES, _MOST_TILES = 30, 44
LEAST_TILED_AREA = 290 * 290  # Smaller pictures get fewer tiles, rather than tiles so small that they alias.
_CLIP_SCALE = 1.8  # A video codec drops the shortest waves of a picture's tile.
PUBLIC_KEY = bytes(32)


def check_size(height: int, width: int) -> None:
    """Raises ValueError unless a picture of this size can be marked."""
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
    return math.sqrt(max(height * width, LEAST_TILED_AREA) / tiles)


def clip_scale(height: int, width: int) -> float:
    """The size of a clip's tiles over those of a picture of this size. Every clip has the same number of them."""
    return _CLIP_SCALE * math.sqrt(min(height * width / LEAST_TILED_AREA, 1))


def format_of(bits: int) -> int | None:
    """The mark format that a model of so many bits writes, if any."""
    return next((format for format, pilots in PILOTS.items() if CODED_BITS[format] + pilots == bits), None)


class Layout:
    """One key's mark in one model's format.

    Each key has its own lattice, so that one key's mark averages away when the picture is folded for another's. The
    lattice is the same in both formats, so that one search serves both.
    """

    def __init__(self, key: bytes, scanner: Scanner) -> None:
        self.key, self.public, self.scanner = key, key == PUBLIC_KEY, scanner
        self.format = format_of(scanner.config.bits) or 0
        density, turn = derive_uniform(key, "hiwl-1 lattice", 2)
        self.tiles, self.angle = _FEWEST_TILES + (_MOST_TILES - _FEWEST_TILES) * density, math.radians(10 + 70 * turn)

    @functools.cached_property
    def template(self) -> Template:
        """The model's carriers, mixed by this key's orthogonal matrix."""
        count = self.scanner.config.bits
        uniform = derive_uniform(self.key, f"hiwl-{self.format} mixing", count**2).reshape(count, count)
        q, r = np.linalg.qr(uniform - 0.5)
        mixing = (q * np.sign(np.diag(r))).astype(np.float32)  # With R's diagonal positive, Q is unique.
        return Template(np.tensordot(mixing, self.scanner.carriers, 1), PILOTS[self.format])

    def signs(self, message: Message) -> np.ndarray:
        """Every carrier's sign: the coded bits, then the pilots."""
        return np.pad(seal(self.key, message), (0, PILOTS[self.format]), constant_values=1).astype(np.float32)

    def tile(self, message: Message, oversampling: int, emphasis: float | np.ndarray = 1) -> np.ndarray:
        """One period of a message's pattern, interpolated exactly to so many samples a cell."""
        interpolation = cell_interpolation(CELLS, oversampling)
        planes = cv2.split(self.template.draw(emphasis * self.signs(message)))
        return cv2.merge([interpolation @ plane @ interpolation.T for plane in planes])

    def basis(self, height: int, width: int) -> np.ndarray:
        """The tile's two sides, as columns (x, y) in the pixels of a picture of this size."""
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        return tile_period(height, width, self.tiles) * np.array([[cos, -sin], [sin, cos]])
