"""Fine-tuning, the first row of Table 1: minimise L_0 on the attacker's labelled data."""

from collections.abc import Iterator

from capacity_jax.attacks.base import Situation
from capacity_jax.models.classifier import Classifier


def fine_tune(situation: Situation) -> Iterator[Classifier]:
    """The model after each step."""
    return situation.tune()
