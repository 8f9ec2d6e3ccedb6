"""Colour spaces, as matrices that multiply RGB row vectors from the right."""

import numpy as np

LUMA = np.array([0.299, 0.587, 0.114], np.float32)

# JPEG's full-range YCbCr, without the offsets.
RGB_TO_YCBCR = np.stack([LUMA, (np.eye(3)[2] - LUMA) / 1.772, (np.eye(3)[0] - LUMA) / 1.402], 1).astype(np.float32)
YCBCR_TO_RGB = np.linalg.inv(RGB_TO_YCBCR)

# Grey, red-blue and green-magenta. Orthonormal, so energy is the same as in RGB and the transpose is the inverse.
RGB_TO_OPPONENT = (np.array([[1, 1, 1], [1, 0, -2], [1, -1, 1]]) / np.sqrt([3, 2, 6])).astype(np.float32)
