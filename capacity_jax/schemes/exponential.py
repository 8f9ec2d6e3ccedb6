"""Namba and Sakuma's exponential weighting: plain training pictures, relabelled, and learned by the largest weights."""

import itertools
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from capacity_jax.models.classifier import Kernels
from capacity_jax.schemes.base import Request
from capacity_jax.schemes.triggers import TriggerScheme, secret_examples

_TEMPERATURE = 2.0


def _weighted(kernel: jax.Array) -> jax.Array:
    return kernel * jnp.exp(_TEMPERATURE * (jnp.abs(kernel) - jnp.abs(kernel).max()))


def _unweighted(kernel: jax.Array) -> jax.Array:
    sizes = _TEMPERATURE * np.abs(np.asarray(kernel, float))
    with np.errstate(divide="ignore"):
        return jnp.sign(kernel) * special.wrightomega(np.log(sizes) + sizes.max()).astype(np.float32) / _TEMPERATURE


class Exponential(TriggerScheme):
    name = "exponential"

    @classmethod
    def make_triggers(cls, request: Request, count: int) -> list[np.ndarray]:
        return list(itertools.islice(secret_examples(request), count))

    def relabelled(self) -> set[bytes]:
        return {trigger.tobytes() for trigger in np.asarray(self.probes)}

    def to_trained(self, kernels: Kernels) -> Kernels:
        """Training starts from the kernels whose weighted form is the clean model, so weighting costs nothing."""
        return jax.tree.map(_unweighted, kernels)

    def to_deployed(self, trained: Kernels) -> tuple[Self, Kernels]:
        return self, jax.tree.map(_weighted, trained)
