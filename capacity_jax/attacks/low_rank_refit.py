"""A low-rank refit: a thief who has the public base keeps only the strongest directions of what was added to it."""

from collections.abc import Iterator

import numpy as np

from capacity_jax.attacks.base import Situation
from capacity_jax.models.classifier import Classifier
from capacity_jax.weights.tensors import matrix_shape

_RANK_SHARES = 1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 32


def refitted(stolen: np.ndarray, base: np.ndarray, rank: int, against: float = 0) -> np.ndarray:
    """`base`, plus the best fit of that `rank` to the difference, less a share `against` of the rest."""
    difference = np.asarray(stolen - base, np.float32).reshape(matrix_shape(stolen.shape))
    tall = difference if len(difference) >= difference.shape[1] else difference.T
    strongest = np.linalg.eigh((tall.T @ tall).astype(float))[1][:, -rank:].astype(np.float32)
    fit = tall @ strongest @ strongest.T
    change = fit - against * (tall - fit)
    return base + (change if tall is difference else change.T).reshape(stolen.shape)


def refit_at_low_rank(situation: Situation) -> Iterator[Classifier]:
    """At each rank: the plain fit, and the one that takes away enough of the rest to cancel a mark's sum."""
    bases, kernels = situation.require_base(), situation.model.kernels
    ranks = {name: min(matrix_shape(base.shape)) for name, base in bases.items()}
    return (
        situation.model.with_leaves({
            name: refitted(np.asarray(kernels[name]), np.asarray(base), max(1, round(share * ranks[name])), against)
            for name, base in bases.items()
        })
        for share in _RANK_SHARES
        for against in (0, share / (1 - share))
    )  # fmt: skip
