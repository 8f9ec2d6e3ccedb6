"""Times one training step, and its wait for data. Run it on an idle machine, once for each job.

python benchmarks/training.py --job=hiwl-128 --data=photos
python benchmarks/training.py --job=resnet50 --data=tfds:cifar10:train --steps=2 [--scheme=content]
"""

import dataclasses
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from absl import flags
from timing import peak_gigabytes

import capacity_jax
from capacity_jax.models import training as classifier_training
from capacity_jax.models.networks import NETWORKS
from capacity_jax.settings import EmbedSettings, TrainingSettings
from capacity_jax.tuning import Goal, Objective, Tuning
from experiments.launch import launch
from hiwl_jax.training import PRESETS, open_source
from hiwl_jax.training.loop import prepare_job

JOB = flags.DEFINE_enum("job", None, [*PRESETS, *NETWORKS], "A HiWL preset or a classifier.", required=True)
DATA = flags.DEFINE_string("data", None, "What its trainer takes as --data.", required=True)
STEPS = flags.DEFINE_integer("steps", 20, "Steps to time after the first. With 0, the first, which compiles.", 0)
BATCH_SIZE = flags.DEFINE_integer("batch_size", None, "For a HiWL preset: in place of its own.", 2)
SCHEME = flags.DEFINE_string("scheme", None, "For a classifier: time the step that embeds this scheme instead.")
LENGTH = flags.DEFINE_integer("length", 256, "That mark's bits.")

Job = tuple[int, Iterator[Any], Callable[[Any], Any]]  # The batch size, the batches, and a step that takes one.


def _carrying(state: Any, run: Callable[[Any, Any], Any]) -> Callable[[Any], Any]:
    def step(batch: Any) -> Any:
        nonlocal state
        state, metrics = run(state, batch)
        return state, metrics

    return step


def _hiwl() -> Job:
    network_config, config = PRESETS[JOB.value]
    config = dataclasses.replace(config, batch_size=BATCH_SIZE.value or config.batch_size)
    job, state = prepare_job(network_config, config, open_source(DATA.value))
    state, constants = job.step.place((state, job.constants))
    step = _carrying(state, lambda state, batch: job.step.run(state, batch, *constants))
    return config.batch_size, iter(job.batches(0)), step


def _classifier() -> Job:
    data, settings = capacity_jax.load_data(DATA.value), TrainingSettings()
    network = NETWORKS[JOB.value](data.count_classes())
    job, state = classifier_training.prepare_job(network, data, settings)
    if not SCHEME.value:
        state, constants = job.step.place((state, job.constants))
        step = _carrying(state, lambda state, batch: job.step.run(state, batch, *constants))
        return settings.batch_size, iter(job.batches(0)), step
    model, embedding = capacity_jax.Classifier(network.apply, state.variables), EmbedSettings()
    key = capacity_jax.keygen(model, data, "benchmark", SCHEME.value, length=LENGTH.value)
    goal = Goal(key.scheme, key.scheme.answers(key.message), embedding.weight)
    objective, schedule = Objective(model, model, goal, embedding=True), itertools.repeat(embedding.learning_rate)
    models = Tuning(objective, data, schedule, embedding.batch_size, np.random.default_rng(0))
    return embedding.batch_size, itertools.repeat(None), lambda _: next(models)


def main() -> None:
    batch_size, batches, step = _hiwl() if JOB.value in PRESETS else _classifier()
    laps = []
    for _ in range(1 + STEPS.value):
        start, batch, loaded = time.perf_counter(), jax.block_until_ready(next(batches)), time.perf_counter()
        result = jax.block_until_ready(step(batch))
        laps.append((loaded - start, time.perf_counter() - start))
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result)):
        raise FloatingPointError("The step gave NaN or infinity, so its time means nothing.")
    waiting, seconds = np.mean(laps[1:] or laps, 0)
    print(
        f"{JOB.value}: {seconds:.3f} s a step, {batch_size / seconds:.3g} images a second, "
        f"{waiting / seconds:.1%} waiting for data, {peak_gigabytes():.1f} GB at the peak"
    )


if __name__ == "__main__":
    launch(main)
