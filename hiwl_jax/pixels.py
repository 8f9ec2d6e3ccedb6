"""Checking and cropping uint8 images, and adding a residual to them."""

from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageOps

_PIXELS_PER_CALL = 1 << 18  # Small enough to stay in cache between the addition and the subtraction.


def describe(array: np.ndarray) -> str:
    """An array's type and shape, for an error message."""
    return f"{array.dtype} of shape {array.shape}"


def at_least(image: np.ndarray, size: int) -> np.ndarray:
    """The image, or an enlarged square of it if it is too small for a crop of `size`."""
    return image if min(image.shape[:2]) >= size else np.asarray(ImageOps.fit(Image.fromarray(image), (size, size)))


def crop_corner(shape: Iterable[int], size: int, position: tuple[float, float]) -> list[int]:
    """The top and left of a square crop at a `position` (down, across) from 0 to 1."""
    return [int(share * (extent - size)) for share, extent in zip(position, shape, strict=False)]


def crop(image: np.ndarray, size: int, position: tuple[float, float] = (0.5, 0.5)) -> np.ndarray:
    """A square crop at a `position` (down, across) from 0 to 1. An image too small for it is enlarged first."""
    image = at_least(image, size)
    top, left = crop_corner(image.shape, size, position)
    return image[top : top + size, left : left + size]


def as_images(images: Any, size: tuple[int, ...] | None = None) -> np.ndarray:
    """Returns a uint8 array (N, H, W, 3), of the given (H, W) if there is one, or raises ValueError."""
    expected = f"uint8 of shape (N, {f'{size[0]}, {size[1]}' if size else 'H, W'}, 3)"
    try:
        array = np.asarray(images)
    except ValueError as error:
        raise ValueError(f"Got images of different shapes; expected {expected}.") from error
    if array.dtype != np.uint8 or array.ndim != 4 or array.shape[3] != 3 or (size and array.shape[1:3] != size):
        hint = " For one image, pass image[None]." if array.ndim == 3 and array.shape[2] == 3 else ""
        raise ValueError(f"Got images as {describe(array)}; expected {expected}.{hint}")
    return array


def split_residual(residual: Any) -> tuple[np.ndarray, np.ndarray]:
    """What a rounded residual adds and what it takes away, as uint8.

    OpenCV's saturating arithmetic is vectorised, and one sign at a time needs no wider type.
    """
    residual = np.asarray(residual)
    if residual.ndim != 3 or residual.shape[2] != 3 or residual.dtype.kind not in "fi" or not residual.size:
        raise ValueError(f"Got a residual as {describe(residual)}; expected floats of shape (H, W, 3).")
    if not np.isfinite(residual).all():
        raise ValueError("Got a residual with NaN or infinity; expected finite values.")
    steps = np.rint(residual.astype(np.float32))
    return np.clip(steps, 0, 255).astype(np.uint8), np.clip(-steps, 0, 255).astype(np.uint8)


def add_split(pixels: np.ndarray, raised: np.ndarray, lowered: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Adds a residual that `split_residual` has divided, saturating at 0 and 255."""
    out = cv2.add(pixels, raised, dst=out)
    return cv2.subtract(out, lowered, dst=out)


def add_residual(images: Any, residual: Any) -> np.ndarray:
    """Marks images with one residual (Eq. 8). No network runs, so this is nearly as fast as copying them.

    Args:
        images: uint8 (N, H, W, 3).
        residual: Floats (H, W, 3) in levels out of 255, as `Model.residual` returns. They are rounded.

    Returns:
        The marked images, saturating at 0 and 255.

    >>> add_residual(np.full((1, 1, 1, 3), 250, np.uint8), [[[-1.6, 0.4, 9.0]]])
    array([[[[248, 250, 255]]]], dtype=uint8)
    """
    parts = split_residual(residual)
    images, size = as_images(images, parts[0].shape[:2]), parts[0].size
    marked = np.empty(images.shape, np.uint8)
    count = max(1, min(_PIXELS_PER_CALL // size, len(images)))
    raised, lowered = (part.reshape(1, -1).repeat(count, 0) for part in parts)
    for start in range(0, len(images), count):
        source, target = (array[start : start + count].reshape(-1, size) for array in (images, marked))
        add_split(source, raised[: len(source)], lowered[: len(source)], target)
    return marked
