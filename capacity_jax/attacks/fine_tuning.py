"""The three losses of Table 1."""

from collections.abc import Iterator

from capacity_jax.attacks.base import ADAPTIVE_DRAWS, Situation
from capacity_jax.classifiers.classifier import Classifier
from capacity_jax.ownership.key import keygen
from capacity_jax.tuning import Goal
from watermark_common.keys import KEY_BYTES


def fine_tune(situation: Situation) -> Iterator[Classifier]:
    return situation.tune()


def overwrite(situation: Situation) -> Iterator[Classifier]:
    """Embeds the attacker's own key, by the same scheme and in the same layers."""
    key = situation.key
    layers, secret = [layer.name for layer in key.site.layers], situation.rng.bytes(KEY_BYTES)
    own = keygen(
        situation.model, situation.data, b"\0", key.scheme_name, length=key.site.length, layers=layers, secret=secret
    )
    return situation.tune(Goal(own.scheme, own.scheme.answers(own.message), situation.settings.overwrite_weight))


def overwrite_adversarially(situation: Situation) -> Iterator[Classifier]:
    """Embeds a random message under the owner's key."""
    scheme, weight = situation.key.scheme, situation.settings.overwrite_weight
    answers = scheme.answers(situation.rng.random(scheme.length) < 0.5)
    return situation.tune(Goal(scheme, answers, weight, noise=situation.noise, draws=ADAPTIVE_DRAWS))
