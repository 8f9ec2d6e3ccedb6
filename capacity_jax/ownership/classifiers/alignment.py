"""Undoing a thief's reordering, negating and rescaling of neurons, by matching them to the owner's clean copy."""

from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from capacity_jax.models.classifier import Classifier
from capacity_jax.models.wiring import Wiring, neuron_rows, reorder
from capacity_jax.weights.trees import named_leaves

_RESCALING_ROUNDS = 4


def _directions(kernel: Any, axis: int) -> np.ndarray:
    rows = neuron_rows(kernel, axis)
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-30)


def _rescaled(kernel: np.ndarray, clean: np.ndarray, axes: list[int]) -> np.ndarray:
    """Gives each neuron's weights the sign and length that they have in `clean`."""

    def sums(values: np.ndarray, axis: int) -> np.ndarray:
        return values.sum(tuple(other for other in range(kernel.ndim) if other != axis), keepdims=True)

    # Negation was along the axis whose neurons still match their own, up to sign.
    negated = max(axes, key=lambda axis: np.abs(sums(kernel * clean, axis)).sum())
    kernel = np.where(sums(kernel * clean, negated) < 0, -kernel, kernel)
    alive = clean**2 * (kernel != 0)
    for axis in axes * _RESCALING_ROUNDS:
        kernel = kernel * np.sqrt(sums(alive, axis) / (sums(kernel**2, axis) + 1e-30))
    return kernel


def align(suspect: Classifier, clean: Classifier, wiring: Wiring, rescale: tuple[str, ...] = ()) -> Classifier:
    """`suspect` with its neurons in the clean model's order, which changes none of its outputs.

    The kernels in `rescale` also get the clean signs and lengths. That changes outputs, so it is only for reading.
    """
    leaves, references = named_leaves(suspect.params), clean.kernels
    # In order of use, a group's first kernel has its other axes in place already.
    for group in wiring.groups:
        if found := next(((name, axis) for name, axis in group if name in references), None):
            name, axis = found
            likeness = np.abs(_directions(references[name], axis) @ _directions(leaves[name], axis).T)
            leaves = reorder(leaves, group, linear_sum_assignment(likeness, maximize=True)[1])
    for name in rescale:
        if axes := [axis for group in wiring.groups for member, axis in group if member == name]:
            leaves[name] = _rescaled(np.asarray(leaves[name], np.float32), np.asarray(references[name]), axes)
    return suspect.with_leaves({name: leaves[name] for name in wiring.order})
