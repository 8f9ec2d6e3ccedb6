"""A perceptual hash of 256 bits, which tells whether two files hold one picture although their pixels differ."""

import cv2
import numpy as np

from hiwl_jax.formats.metadata.exif import turn_upright

FINGERPRINT_BYTES = 32
ORIENTATIONS = range(1, 9)  # As EXIF numbers them.
_SIDE, _FREQUENCIES = 64, 16
_DEAD_ZONE = 0.1  # Of the picture's contrast. A smooth picture's many coefficients near zero must not flip with noise.


def fingerprints(image: np.ndarray) -> np.ndarray:
    """The hash of a uint8 RGB picture in each of `ORIENTATIONS`, as uint8 (8, 32). The first is of it as it is."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    thumbnail = cv2.resize(grey, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA).astype(np.float32)
    spectra = np.array([cv2.dct(np.ascontiguousarray(turn_upright(thumbnail, each))) for each in ORIENTATIONS])
    signs = spectra[:, :_FREQUENCIES, :_FREQUENCIES] > _DEAD_ZONE * (thumbnail.std() + 1)
    return np.packbits(signs.reshape(len(ORIENTATIONS), -1), axis=1)


def distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The number of bits in which packed codes differ, along the last axis."""
    return np.bitwise_count(first ^ second).sum(-1, dtype=np.int32)
