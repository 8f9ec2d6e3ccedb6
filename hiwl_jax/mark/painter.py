"""A spectral encoder's limiter, mask and palette, run on pictures of any size with one compilation each."""

import functools
from collections.abc import Callable

import cv2
import jax
import numpy as np

from hiwl_jax.masking import mask_features
from hiwl_jax.model import Model
from hiwl_jax.networks import SpectralNetwork
from hiwl_jax.networks.base import Params

_BLOCKS_PER_CALL, _PIXELS_PER_CALL = 4096, 32768


@functools.partial(jax.jit, static_argnums=0)
def _gains(network: SpectralNetwork, params: Params, features: jax.Array) -> jax.Array:
    return network.bind(params).appearance.gains(features)


@functools.partial(jax.jit, static_argnums=0)
def _paint(
    network: SpectralNetwork, params: Params, strengths: jax.Array, planes: jax.Array, gains: jax.Array
) -> jax.Array:
    appearance = network.bind(params).appearance
    return appearance.coloured(appearance.limited(planes) * gains * strengths)


def _pointwise(function: Callable[..., jax.Array], count: int, *maps: np.ndarray) -> np.ndarray:
    """Applies a function to maps (H, W, C), `count` points at a time, and returns a map (H, W, 3)."""
    rows = [each.reshape(-1, each.shape[-1]) for each in maps]
    total = len(rows[0])
    if total < count:
        rows = [np.pad(each, ((0, count - total), (0, 0))) for each in rows]
    result = np.empty((len(rows[0]), 3), np.float32)
    for start in range(0, total, count):
        part = np.s_[min(start, len(result) - count) : start + count]  # The last call overlaps the one before.
        result[part] = function(*(each[part] for each in rows))
    return result[:total].reshape(*maps[0].shape[:2], 3)


class Painter:
    """Turns a pattern's three planes into a change of colour that suits a cover."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def gains(self, image: np.ndarray) -> np.ndarray:
        """The mask (H, W, 3) of a uint8 RGB picture at the mark's scale."""
        function = functools.partial(_gains, self._model.network, self._model.params)
        return cv2.resize(_pointwise(function, _BLOCKS_PER_CALL, mask_features(image)), image.shape[1::-1])

    def paint(self, planes: np.ndarray, gains: np.ndarray, strengths: np.ndarray) -> np.ndarray:
        """The RGB residual (H, W, 3), in levels."""
        function = functools.partial(_paint, self._model.network, self._model.params, strengths)
        return _pointwise(function, _PIXELS_PER_CALL, planes, gains)
