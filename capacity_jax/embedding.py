"""Writing a message into a trained model (Eq. 2), at the least change to its outputs."""

import math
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
_NEGLIGIBLE_HARM = 1e-3  # Nats. Fine-tuning has little to mend below this, and is slow on a large model.
_PROBING_RATE, _MOST_STEP_HARM, _MOST_HALVINGS = 0.01, 0.5, 8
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
    probes = data.inputs[np.random.default_rng(0).integers(len(data), size=2 * settings.batch_size)]
    clean = jax.nn.log_softmax(model.logits(probes))

    def harm(changed: Classifier) -> float:
        """The mean Kullback-Leibler divergence of its outputs from the clean model's."""
        return float((np.exp(clean) * (clean - jax.nn.log_softmax(changed.logits(probes)))).sum(-1).mean())

    def judged(marked: Classifier, scheme: Scheme) -> Embedded:
        return Embedded(marked, scheme, int(np.sum(~(margins(scheme.all_logits(marked), answers) >= scheme.margin))))

    def new_tuner() -> Tuner:
        rng = np.random.default_rng(settings.seed)
        return Tuner(start, data, settings.batch_size, rng, teacher=model, goal=goal, embedding=True)

    solved, start_harm = judged(start, scheme), harm(start)
    solved_harm = start_harm if goal.noise is None and not solved.short else math.inf
    if solved_harm < _NEGLIGIBLE_HARM:
        return solved
    # Some models, such as wide pretrained ones, change far more than others for a step of the same share.
    pace = scheme.pace
    for _ in range(_MOST_HALVINGS):
        if harm(new_tuner().step(_PROBING_RATE * pace)) - start_harm <= _MOST_STEP_HARM * scheme.pace**2:
            break
        pace /= 2

    tuner = new_tuner()
    for attempt in range(settings.attempts):
        tuner.goal = goal.replace(weight=settings.weight * _WEIGHT_GROWTH**attempt)
        schedule = rates(settings.learning_rate * pace, steps, _WARM_UP)
        for rate in tqdm(schedule, f"embedding, attempt {attempt + 1}", steps, unit="step", disable=not progress):
            tuner.step(rate)
        if not (tuned := judged(tuner.model, tuner.scheme)).short:
            break
    return solved if solved_harm < (math.inf if tuned.short else harm(tuned.model)) else tuned
