"""Distillation: training fresh kernels to give the stolen model's outputs. No mark in the weights survives it."""

import collections
from collections.abc import Iterator

import numpy as np

from capacity_jax.attacks.base import Situation
from capacity_jax.models.classifier import Classifier


def distil(situation: Situation) -> Iterator[Classifier]:
    """Yields only the finished student, since an untrained one is past any limit on the drop.

    The student starts from the base's kernels where there is one, and otherwise from noise of each kernel's own size.
    """
    kernels, used = situation.model.kernels, situation.wiring.order
    fresh = {
        name: situation.rng.normal(0, np.std(kernels[name]), kernels[name].shape) for name in used if name in kernels
    }
    student = situation.model.with_leaves(fresh | (situation.require_base() if situation.base else {}))
    yield collections.deque(situation.tune(start=student), 1).pop()
