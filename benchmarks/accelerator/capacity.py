"""The model side's workloads: training a classifier, embedding, Algorithm 1's attackers, MROV and MROV-V."""

import functools
from collections.abc import Iterator

import numpy as np

from benchmarks.accelerator.workload import Workload
from capacity_jax import tuning
from capacity_jax.embedding import embedding_goal
from capacity_jax.models.classifier import Classifier
from capacity_jax.models.data import Data
from capacity_jax.models.networks import NETWORKS
from capacity_jax.models.training import make_optimizer, prepare_job, train_step
from capacity_jax.mrov import vae
from capacity_jax.mrov.generator import KeyGenerator, sample_shape
from capacity_jax.mrov.voting import Noise, WeightNoise, chunk_logits
from capacity_jax.schemes import SCHEMES
from capacity_jax.schemes.base import Request, Scheme
from capacity_jax.settings import AttackSettings, EmbedSettings, TrainingSettings
from capacity_jax.sites import SPREAD, Site
from capacity_jax.tuning import Goal, Objective

_CLASSES, _SIGMA, _GAIN, _RATE = 10, 0.003, 0.03, 0.003


class _Bench:
    """An untrained network and pictures of noise, from which each workload is made as the product makes it."""

    def __init__(self, name: str, small: bool) -> None:
        count, side = (32, 8) if small else (1024, 32)
        pictures = np.random.default_rng(0).integers(256, size=(count, side, side, 3), dtype=np.uint8)
        self.name, self.network = name, NETWORKS[name](_CLASSES)
        self.data = Data(pictures, np.arange(count) % _CLASSES)
        self.length, self.rounds, self.batch_size = (24, 3, 8) if small else (1024, 100, EmbedSettings.batch_size)
        self.embedding = EmbedSettings(draws=2) if small else EmbedSettings()
        self.job, self.state = prepare_job(self.network, self.data, TrainingSettings(batch_size=2 * self.batch_size))
        self.model = Classifier(self.network.apply, self.state.variables)
        self.scheme = functools.cache(self._scheme)

    def _scheme(self, name: str) -> Scheme:
        site = Site(self.length, _CLASSES, self.data.inputs.shape[1:])
        return SCHEMES[name].draw(Request(bytes(32), self.model, self.data, site, tuple(self.model.kernels)))

    def _answers(self, scheme: Scheme, seed: int = 0) -> np.ndarray:
        return scheme.answers(np.random.default_rng(seed).random(self.length) < 0.5)

    def _batch(self, objective: Objective, seed: int = 0) -> tuning.Batch:
        return next(tuning.batches(objective, self.data, self.batch_size, np.random.default_rng(seed)))

    def _samples(self, name: str) -> np.ndarray:
        return np.random.default_rng(0).standard_normal((self.batch_size, *sample_shape(self.scheme(name))), np.float32)

    def generator(self, name: str) -> KeyGenerator:
        params, _ = vae.init(self._samples(name), 0)
        return KeyGenerator(vae.decoder_of(params), np.full(self.scheme(name).units, _GAIN, np.float32))

    def training_step(self, bfloat16: bool) -> Workload:
        settings = TrainingSettings(bfloat16=bfloat16)
        step = functools.partial(train_step, self.network, make_optimizer(settings, self.job.steps), settings)
        arguments = self.state, next(iter(self.job.batches(0))), *self.job.constants
        label = f"Classifier step, `{self.name}`, {'bfloat16' if bfloat16 else 'float32'}"
        return Workload(label, step, arguments, 2 * self.batch_size, exact=False)

    def embedding_step(self, name: str, noise: Noise | None = None, under: str = "") -> Workload:
        scheme, model = self.scheme(name), self.model
        settings = self.embedding if noise is None else EmbedSettings(smooth="none", draws=self.embedding.draws)
        goal = embedding_goal(model, scheme, self._answers(scheme), self.data, settings, noise)
        objective = Objective(model, model, goal, embedding=True)
        arguments = objective, tuning.init(objective), self._batch(objective), _RATE
        label = f"Embedding step, `{self.name}`, {name}{under}"
        return Workload(label, tuning.step, arguments, self.batch_size, exact=False)

    def attack_step(self, attackers: int) -> Workload:
        """Adversarial overwriting of `content`, by several seeds and rates under `vmap`."""
        scheme, seeds = self.scheme("content"), range(attackers)
        goals = [Goal(scheme, self._answers(scheme, seed), AttackSettings.overwrite_weight) for seed in seeds]
        objective, rates = Objective(self.model, goal=goals[0]), np.geomspace(_RATE, 0.01, attackers, dtype=np.float32)
        state, batches = tuning.init(objective), [self._batch(objective, seed) for seed in seeds]
        label, items = f"Algorithm 1 step, `{self.name}`, {attackers} at a time", attackers * self.batch_size
        if attackers == 1:
            return Workload(label, tuning.step, (objective, state, *batches, _RATE), items, exact=False)
        arguments = objective, tuning.stacked(goals), tuning.stacked([state] * attackers), batches, rates
        return Workload(label, tuning.step_each, arguments, items, exact=False)

    def reading(self, name: str) -> Workload:
        scheme = self.scheme(name)
        # The model is scaled, since a spread mark reads the clean one as all zeros.
        arguments = scheme, self.model.with_leaves({at: 1.01 * each for at, each in self.model.kernels.items()})
        label, units = f"Reading, `{self.name}`, {name}", np.arange(scheme.units)
        return Workload(label, type(scheme).logits, (*arguments, units), 1, exact=not scheme.runs_model)

    def vote(self, name: str, noise: Noise) -> Workload:
        """As many rounds as a verifier takes in one call."""
        scheme, is_mrov = self.scheme(name), isinstance(noise, WeightNoise)
        rounds = min(self.rounds, noise.draws_per_chunk(scheme, self.model, scheme.units_per_batch))
        arguments = noise, scheme, self.model, np.arange(scheme.units_per_batch), 0, np.arange(rounds)
        label = f"{'MROV' if is_mrov else 'MROV-V'} rounds, `{self.name}`, {name}"
        return Workload(label, chunk_logits, arguments, rounds, exact=is_mrov and not scheme.runs_model)

    def generator_step(self, name: str) -> Workload:
        samples = self._samples(name)
        arguments = *vae.init(samples, 0), samples, 0, 1e-3
        return Workload(f"MROV-V's VAE step, {name}", vae.step, arguments, len(samples), exact=False)


def _workloads(small: bool) -> Iterator[Workload]:
    bench = _Bench("tiny" if small else "resnet50", small)
    generators = {name: bench.generator(name) for name in ("uchida", "content")}
    yield from map(bench.training_step, (False, True))
    yield from map(bench.embedding_step, ("uchida", "content"))
    yield bench.embedding_step("content", generators["content"], ", MROV-V-2")
    yield bench.attack_step(1)
    yield bench.attack_step(2) if small else _Bench("small", small).attack_step(12)
    for name, generator in generators.items():
        yield from (bench.vote(name, WeightNoise(_SIGMA)), bench.vote(name, generator), bench.generator_step(name))
    if small:  # These differ only in ways that are worth comparing, and ResNet-50 is slow to compile.
        yield from map(bench.reading, (SPREAD, "uchida", "stdm"))
        yield from map(bench.embedding_step, ("stdm", "mtlsign", "exponential"))
        yield bench.embedding_step("content", WeightNoise(_SIGMA), ", certified")


def workloads(small: bool) -> list[Workload]:
    """On a tiny network, or else on ResNet-50 at the paper's sizes. None needs a data set."""
    return list(_workloads(small))
