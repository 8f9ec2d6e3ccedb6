"""Where a picture can hide a mark."""

import cv2
import numpy as np

_FLAT_GAIN, _BUSY_GAIN = 0.45, 1.6
_HALFWAY_ACTIVITY = 2.5  # Levels.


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
