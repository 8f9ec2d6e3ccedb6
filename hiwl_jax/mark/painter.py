"""A spectral encoder's limiter, mask and palette, for pictures of any size.

This is `hiwl_jax.networks.spectral_encoder.Appearance` on the host, where arithmetic on three channels is ten times as
fast as under XLA. A test holds the two equal.
"""

import cv2
import jax
import numpy as np

from hiwl_jax.masking import mask_features
from hiwl_jax.model import Model
from hiwl_jax.networks.spectral_encoder import LARGEST_LOG_GAIN


class Painter:
    """Turns a pattern's three planes into a change of colour that suits a cover."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._weights = jax.device_get(model.params["params"].get("appearance"))

    def _dense(self, name: str, features: np.ndarray) -> np.ndarray:
        return features @ self._weights[name]["kernel"] + self._weights[name]["bias"]

    def gains(self, image: np.ndarray) -> np.ndarray:
        """The mask (H, W, 3) of a uint8 RGB picture at the mark's scale."""
        features = mask_features(image)
        log_gains = self._dense("log_gains", np.maximum(self._dense("hidden", features), 0))
        gains = np.exp(LARGEST_LOG_GAIN * np.tanh(log_gains / LARGEST_LOG_GAIN))
        gains[..., 1:] *= features[0, 0, -1]  # A grey picture stays grey.
        return cv2.resize(gains, image.shape[1::-1])

    def limited(self, planes: np.ndarray) -> np.ndarray:
        """The pattern with its peaks cut."""
        loudness = cv2.transform(planes, self._weights["loudness"].T)
        squared = cv2.transform(cv2.multiply(loudness, loudness), np.ones((1, 3)))
        return cv2.multiply(planes, cv2.cvtColor(1 / np.sqrt(np.sqrt(1 + squared**2)), cv2.COLOR_GRAY2RGB))

    def coloured(self, planes: np.ndarray, strength: float | np.ndarray) -> np.ndarray:
        """The RGB residual (H, W, 3), in levels. `strength` is one factor, or one for each plane."""
        return cv2.transform(planes, self._model.scanner.palette.T * strength)
