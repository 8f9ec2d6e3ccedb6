"""Spread-transform dither modulation (Li, Tondi and Barni): a bit is the parity of its projection's cell."""

import jax
import jax.numpy as jnp
import numpy as np

from capacity_jax.schemes.projection import ProjectionScheme

_ALPHA = 10.0
# The usual β of 10, for a mean filter of length 1/4. Projections here are divided by that length, whatever it is.
_BETA = 2.5


class Stdm(ProjectionScheme):
    name = "stdm"
    margin = 7.0

    def activate(self, projections: jax.Array) -> jax.Array:
        return _ALPHA * jnp.sin(_BETA * projections)

    def nearest(self, projections: np.ndarray, signs: np.ndarray, margin: float) -> np.ndarray:
        off_centre = np.angle(np.exp(1j * (_BETA * projections - signs * np.pi / 2)))
        reach = np.arccos(min(margin / _ALPHA, 1))
        return projections + (np.clip(off_centre, -reach, reach) - off_centre) / _BETA
