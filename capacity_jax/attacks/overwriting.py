"""Overwriting, the second row of Table 1: minimise L_0 + λ L_WM for the attacker's own key and message."""

from collections.abc import Iterator

from capacity_jax.attacks.base import NotApplicableError, Situation
from capacity_jax.models.classifier import Classifier
from capacity_jax.schemes.base import Request, Scheme
from capacity_jax.sites import Site
from capacity_jax.tuning import Goal
from watermark_common.keys import KEY_BYTES


def _own_scheme(situation: Situation) -> Scheme:
    """The owner's kind of mark, in the same layers. It is shorter if the attacker has too few examples for triggers."""
    model, data, owners = situation.model, situation.data, situation.scheme
    secret, classes, kernels = situation.rng.bytes(KEY_BYTES), model.count_classes(data.sample), model.kernels
    used, length = tuple(name for name in situation.wiring.order if name in kernels), owners.length
    while True:
        blank = Site(length, classes, data.inputs.shape[1:])
        try:
            return owners.draw(Request(secret, model, data, blank, used, tuple(dict(owners.layers))))
        except ValueError as error:
            if not (length := length // 2):
                raise NotApplicableError(f"the attacker can make no key ({error})") from error


def overwrite(situation: Situation) -> Iterator[Classifier]:
    """The model after each step."""
    scheme = _own_scheme(situation)
    answers = scheme.answers(situation.rng.random(scheme.length) < 0.5)
    return situation.tune(Goal(scheme, answers, situation.settings.overwrite_weight))
