"""A spectral encoder's limiter, mask and palette, for pictures of any size.

This is `hiwl_jax.networks.spectral_encoder.Appearance` on the host, where arithmetic on three channels is ten times as
fast as under XLA. A test holds the two equal.
"""

from typing import NamedTuple

import cv2
import jax
import numpy as np

from hiwl_jax.masking import mask_features
from hiwl_jax.model import Model
from hiwl_jax.networks.spectral_encoder import LARGEST_LOG_GAIN

# Training trades a faint pattern in a clear sky for robustness. The ceiling takes that trade back.
_FLAT_CEILING, _FLAT_TEXTURE, _CEILING_SLOPE = 0.55, 0.1, 2.0
_PLANE_CEILINGS = np.array([1, 1.6, 1.6], np.float32)
_HALO_LIMIT = 8
_WHITE, _PAPER_STRENGTHS, _PAPER_HEADROOM = 250, (2, 3), (1, 2.1)


class Mask(NamedTuple):
    """Each plane's learned gain for each block of a picture, and the most that it may become there."""

    gains: np.ndarray
    ceilings: np.ndarray
    white: np.ndarray  # True for blocks of white paper.
    size: tuple[int, int]  # The picture's width and height.

    def at(self, strength: float | np.ndarray) -> np.ndarray:
        """The gains (H, W, 3) for one strength, or for one in each plane."""
        # White clips half of the pattern away. A page has little else to carry it, so there the ceiling gives way.
        headroom = np.interp(np.max(strength), _PAPER_STRENGTHS, _PAPER_HEADROOM).astype(np.float32)
        ceilings = self.ceilings * np.where(self.white, headroom, 1)
        return cv2.resize(np.minimum(self.gains * np.float32(strength), ceilings), self.size)


class Painter:
    """Turns a pattern's three planes into a change of colour that suits a cover."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._weights = jax.device_get(model.params["params"].get("appearance"))

    def _dense(self, name: str, features: np.ndarray) -> np.ndarray:
        return features @ self._weights[name]["kernel"] + self._weights[name]["bias"]

    def mask(self, image: np.ndarray) -> Mask:
        """The mask of a uint8 RGB picture at the mark's scale."""
        features = mask_features(image)
        log_gains = self._dense("log_gains", np.maximum(self._dense("hidden", features), 0))
        gains = np.exp(LARGEST_LOG_GAIN * np.tanh(log_gains / LARGEST_LOG_GAIN))
        gains[..., 1:] *= features[0, 0, -1]  # A grey picture stays grey.
        least = features[..., 4] + 2
        # An edge must not lend its contrast to plain ground beside it, where the mark would show as a halo.
        texture = np.minimum(cv2.blur(least, (3, 3)), _HALO_LIMIT * cv2.erode(least, np.ones((3, 3), np.uint8)))
        ceiling = _FLAT_CEILING + _CEILING_SLOPE * np.maximum(texture - _FLAT_TEXTURE, 0)
        white = features[..., :3].min(-1, keepdims=True) > _WHITE / 64 - 2
        return Mask(gains, ceiling[..., None] * _PLANE_CEILINGS, white, (image.shape[1], image.shape[0]))

    def limited(self, planes: np.ndarray) -> np.ndarray:
        """The pattern with its peaks cut."""
        loudness = cv2.transform(planes, self._weights["loudness"].T)
        squared = cv2.transform(cv2.multiply(loudness, loudness), np.ones((1, 3)))
        return cv2.multiply(planes, cv2.cvtColor(1 / np.sqrt(np.sqrt(1 + squared**2)), cv2.COLOR_GRAY2RGB))

    def coloured(self, planes: np.ndarray) -> np.ndarray:
        """The RGB residual (H, W, 3), in levels."""
        return cv2.transform(planes, self._model.scanner.palette.T)
