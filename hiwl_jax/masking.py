"""Where a picture can hide a mark."""

import cv2
import numpy as np

_FLAT_GAIN, _BUSY_GAIN = 0.45, 1.6
_HALFWAY_ACTIVITY = 2.5  # Levels.
BLOCK = 4
_COMPRESSED_DETAIL = np.minimum(64 * np.sqrt(np.arange(256)), 255).astype(np.uint8)


def texture_mask(samples: np.ndarray) -> np.ndarray:
    """A gain (H, W), low on sky, skin and paper and high on texture, from point samples (H, W, 3) of a picture.

    Only changes in both directions count, and only where most samples have them. So edges and lines of text do not
    raise the gain on the plain ground beside them.
    """
    grey = cv2.copyMakeBorder(cv2.cvtColor(samples, cv2.COLOR_RGB2GRAY), 1, 0, 1, 0, cv2.BORDER_REFLECT_101)
    change = cv2.min(cv2.absdiff(grey[1:, 1:], grey[:-1, 1:]), cv2.absdiff(grey[1:, 1:], grey[1:, :-1]))
    busyness = np.arange(256.0) ** 2 / (np.arange(256.0) ** 2 + _HALFWAY_ACTIVITY**2)
    gains = (_FLAT_GAIN + (_BUSY_GAIN - _FLAT_GAIN) * busyness).astype(np.float32)
    return cv2.blur(cv2.LUT(cv2.medianBlur(change, 5), gains), (7, 7))


def mask_features(image: np.ndarray) -> np.ndarray:
    """What the learned mask knows of a uint8 RGB picture at the mark's scale: six values for each 4 x 4 block.

    They are the block's colour, its texture, the least texture near it, and 1 unless the whole picture is grey.
    """
    height, width, _ = image.shape
    halves, blocks = (width // 2, height // 2), (width // BLOCK, height // BLOCK)
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    detail = cv2.LUT(cv2.absdiff(grey, cv2.GaussianBlur(grey, (5, 5), 1)), _COMPRESSED_DETAIL)
    texture = cv2.resize(detail, halves, interpolation=cv2.INTER_LINEAR)
    least = cv2.erode(cv2.blur(texture, (2, 2), anchor=(0, 0)), np.ones((2, 2), np.uint8))
    colour = cv2.resize(image, halves, interpolation=cv2.INTER_LINEAR)
    planes = [cv2.resize(each, blocks, interpolation=cv2.INTER_LINEAR) for each in (colour, texture, least)]
    coloured = np.full(blocks[::-1], 128 if is_grey(image) else 192, np.uint8)
    return np.dstack([*planes, coloured]) / np.float32(64) - 2


def is_grey(image: np.ndarray) -> bool:
    """Whether the first three channels are equal. A sample settles it quickly for a picture in colour."""
    return all(
        (each[..., 0] == each[..., 1]).all() and (each[..., 1] == each[..., 2]).all()
        for each in (image[::16, ::16], image)
    )
