"""Keeping a lossless file of a chart, poster or screenshot small.

Flat ground costs such a file next to nothing, until the mark gives each pixel a value of its own. The mark has no
detail finer than its cells, so there it can hold one value across a block of pixels, whose rows and runs then repeat.
"""

import cv2
import numpy as np

from hiwl_jax.mark.layout import TILE, tile_period

_LEAST_FLAT_SHARE = 0.25  # With fewer flat blocks, the rest decides the file's size.


def hold_in_blocks(change: np.ndarray, pixels: np.ndarray) -> None:
    """Makes a change, as uint8 about 128, constant over each block in which the pixels are of one colour."""
    height, width, _ = pixels.shape
    if (side := round(tile_period(height, width) * 1.5 / TILE)) < 2:
        return
    rows, columns = height // side, width // side
    whole = np.s_[: rows * side, : columns * side]
    pixels, change = pixels[whole], change[whole]
    corners = pixels[::side, ::side]
    if (corners == pixels[side - 1 :: side, side - 1 :: side]).all(-1).mean() < _LEAST_FLAT_SHARE:
        return
    spread = cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, np.ones((side, side), np.uint8), anchor=(0, 0))
    flat = ~np.atleast_3d(spread)[::side, ::side].any(-1)
    middles = cv2.resize(change, (columns, rows))
    held, where = (
        cv2.resize(each, change.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        for each in (middles, flat.view(np.uint8))
    )
    cv2.copyTo(held, where, change)
