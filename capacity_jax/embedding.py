"""Writing a message into a trained model (Eq. 2), at the least change to its outputs."""

from typing import NamedTuple

import jax
import numpy as np
import optax
from tqdm import tqdm

from capacity_jax.classifiers.classifier import Classifier
from capacity_jax.classifiers.data import Data
from capacity_jax.classifiers.pruning import Neurons
from capacity_jax.classifiers.wiring import trace_wiring
from capacity_jax.rounds.voting import ModelNoise, Noise
from capacity_jax.schemes.base import Scheme, margins
from capacity_jax.settings import EmbedSettings
from capacity_jax.tuning import Goal, Tuner, rates

_WARM_UP = 10
_HEADROOM = 1.0  # The loss aims this far past the margin, since it only ever approaches its aim.
_WEIGHT_GROWTH = 3
_PRUNED_SHARES = 0.1, 0.4
_RANK_JITTER = 0.2  # A thief may rank neurons otherwise.


class _Pruning(ModelNoise):
    """Every second draw lacks some of the model's weaker neurons."""

    neurons: Neurons

    def logits(self, scheme: Scheme, model: Classifier, units: jax.Array, rng: jax.Array, draw: jax.Array) -> jax.Array:
        rank_rng, share_rng = jax.random.split(rng)
        jittered = optax.tree.add_scale(self.neurons, _RANK_JITTER, optax.tree.random_like(rank_rng, self.neurons))
        share = draw % 2 * jax.random.uniform(share_rng, (), float, *_PRUNED_SHARES)
        return scheme.logits(jittered.prune(model, share), units)


class Embedded(NamedTuple):
    model: Classifier
    scheme: Scheme
    short: int  # Units that lack their margin.


def embed_bits(
    model: Classifier,
    scheme: Scheme,
    message: np.ndarray,
    data: Data,
    settings: EmbedSettings,
    noise: Noise | None = None,
    *,
    progress: bool = False,
) -> Embedded:
    """L_0 is the distance from the clean model's outputs, so no labels are needed, and no extra training hides F(L)."""
    answers, steps = scheme.answers(message), settings.steps or scheme.steps
    aim = scheme.margin + _HEADROOM
    goal = Goal(scheme, answers, settings.weight, aim, scheme.sharpness, noise=noise, draws=settings.draws)
    if settings.smooth == "pruning" or (settings.smooth == "auto" and scheme.hardened):
        goal = goal.replace(noise=_Pruning(Neurons.of(model, trace_wiring(model, data.sample))), draws=2)
    start = scheme.solve(model, answers, np.arange(scheme.units), aim)
    rng = np.random.default_rng(settings.seed)
    tuner = Tuner(start, data, settings.batch_size, rng, teacher=model, goal=goal, embedding=True)
    for attempt in range(settings.attempts):
        tuner.goal = goal.replace(weight=settings.weight * _WEIGHT_GROWTH**attempt)
        schedule = rates(settings.learning_rate * scheme.pace, steps, _WARM_UP)
        for rate in tqdm(schedule, f"embedding, attempt {attempt + 1}", steps, unit="step", disable=not progress):
            tuner.step(rate)
        short = int(np.sum(~(margins(tuner.scheme.all_logits(tuner.model), answers) >= scheme.margin)))
        if not short:
            break
    return Embedded(tuner.model, tuner.scheme, short)
