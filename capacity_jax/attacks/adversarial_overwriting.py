"""Adversarial overwriting, the last row of Table 1: minimise L_0 + λ L_WM for the owner's key and a random message."""

from collections.abc import Iterator

from capacity_jax.attacks.base import ADAPTIVE_DRAWS, Situation
from capacity_jax.models.classifier import Classifier
from capacity_jax.tuning import Goal


def overwrite_adversarially(situation: Situation) -> Iterator[Classifier]:
    """The model after each step."""
    scheme, weight = situation.scheme, situation.settings.overwrite_weight
    answers = scheme.answers(situation.rng.random(scheme.length) < 0.5)
    return situation.tune(Goal(scheme, answers, weight, noise=situation.noise, draws=ADAPTIVE_DRAWS))
