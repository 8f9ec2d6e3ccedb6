"""Writing a message into a trained model (Eq. 2), at the least change to its outputs."""

import collections
import math
from typing import NamedTuple

import jax
import numpy as np
import optax
from tqdm import tqdm

from capacity_jax import tuning
from capacity_jax.models.classifier import Classifier
from capacity_jax.models.data import Data
from capacity_jax.models.neurons import Neurons
from capacity_jax.models.wiring import trace_wiring
from capacity_jax.mrov.voting import ModelNoise, Noise
from capacity_jax.schemes.base import Scheme, margins
from capacity_jax.settings import EmbedSettings
from capacity_jax.tuning import Goal, Objective, rates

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


def embedding_goal(
    model: Classifier, scheme: Scheme, answers: np.ndarray, data: Data, settings: EmbedSettings, noise: Noise | None
) -> Goal:
    """λ L_WM, under `noise`, or under pruning where the settings or the scheme ask for that."""
    aim = scheme.margin + _HEADROOM
    goal = Goal(scheme, answers, settings.weight, aim, scheme.sharpness, noise=noise, draws=settings.draws)
    if settings.smooth == "pruning" or (settings.smooth == "auto" and scheme.hardened):
        return goal.replace(noise=_Pruning(Neurons.of(model, trace_wiring(model, data.sample))), draws=2)
    return goal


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
    """Embeds `message` in `model` by minimising L_0 + λ L_WM (Eq. 2), in closed form where that is harmless.

    L_0 is the distance from the clean model's outputs on `data`, so no labels are needed, and no extra training hides
    F(L). With `noise`, L_WM is averaged over its draws (Eq. 11 and 15).
    """
    answers, steps = scheme.answers(message), settings.steps or scheme.steps
    goal = embedding_goal(model, scheme, answers, data, settings, noise)
    start = scheme.solve(model, answers, np.arange(scheme.units), goal.margin)
    probes = data.inputs[np.random.default_rng(0).integers(len(data), size=2 * settings.batch_size)]
    clean = jax.nn.log_softmax(model.logits(probes))

    def harm(changed: Classifier) -> float:
        """The mean Kullback-Leibler divergence of its outputs from the clean model's."""
        return float((np.exp(clean) * (clean - jax.nn.log_softmax(changed.logits(probes)))).sum(-1).mean())

    def judged(marked: Classifier, scheme: Scheme) -> Embedded:
        return Embedded(marked, scheme, int(np.sum(~(margins(scheme.all_logits(marked), answers) >= scheme.margin))))

    solved, start_harm = judged(start, scheme), harm(start)
    solved_harm = start_harm if goal.noise is None and not solved.short else math.inf
    if solved_harm < _NEGLIGIBLE_HARM:
        return solved
    # Some models, such as wide pretrained ones, change far more than others for a step of the same share.
    objective, pace = Objective(start, model, goal, embedding=True), scheme.pace
    for _ in range(_MOST_HALVINGS):
        rng = np.random.default_rng(settings.seed)
        (probed,) = tuning.Tuning(objective, data, [_PROBING_RATE * pace], settings.batch_size, rng)
        if harm(probed) - start_harm <= _MOST_STEP_HARM * scheme.pace**2:
            break
        pace /= 2

    state, rng = tuning.init(objective), np.random.default_rng(settings.seed)
    for attempt in range(settings.attempts):
        objective = objective.replace(goal=goal.replace(weight=settings.weight * _WEIGHT_GROWTH**attempt))
        schedule = rates(settings.learning_rate * pace, steps, _WARM_UP)
        shown = tqdm(schedule, f"embedding, attempt {attempt + 1}", steps, unit="step", disable=not progress)
        state, marked = collections.deque(tuning.run(objective, state, data, shown, settings.batch_size, rng), 1).pop()
        if not (tuned := judged(marked, scheme.to_deployed(state.trained)[0])).short:
            break
    return solved if solved_harm < (math.inf if tuned.short else harm(tuned.model)) else tuned
