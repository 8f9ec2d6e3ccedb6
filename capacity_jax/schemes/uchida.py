"""Uchida et al.: a bit is the sign of its projection."""

import jax
import numpy as np

from capacity_jax.schemes.projection import ProjectionScheme


class Uchida(ProjectionScheme):
    name = "uchida"
    margin = 1.5

    def activate(self, projections: jax.Array) -> jax.Array:
        return projections

    def nearest(self, projections: np.ndarray, signs: np.ndarray, margin: float) -> np.ndarray:
        return signs * np.maximum(signs * projections, margin)
