"""Ways to write bits into a model. Importing a scheme registers it."""

from capacity_jax.schemes import content, exponential, frontier, mtlsign, stdm, uchida
from capacity_jax.schemes.base import SCHEMES, Scheme

__all__ = ["SCHEMES", "Scheme", "content", "exponential", "frontier", "mtlsign", "stdm", "uchida"]
