"""Running Algorithm 1 for sets of attacks, learning rates and seeds. Each finished curve is kept."""

import dataclasses
import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from capacity_jax.algorithm_1 import Curve, Trial, paired_drop
from capacity_jax.attacks import ATTACKS, find_attack
from capacity_jax.estimation.capacity import Estimate
from capacity_jax.models import convolutions
from capacity_jax.models.classifier import Classifier
from capacity_jax.models.data import Data
from capacity_jax.ownership.classifiers.reading import Reader
from capacity_jax.ownership.clean_copy import as_clean
from capacity_jax.ownership.key import Key
from capacity_jax.settings import SIGNIFICANCE, AttackSettings, Rounds
from capacity_jax.spread.reading import read_mark
from capacity_jax.weights.tensors import in_memory
from watermark_common.io.files import local_path
from watermark_common.resuming import claim_folder, kept

Run = tuple[str, float | None, int | None]  # An attack, its learning rate and its seed.
_MOST_WEIGHTS_TOGETHER = 1 << 22  # A larger model keeps an accelerator busy alone.
_MOST_TOGETHER = 16


def plan_runs(attacks: Sequence[str], seeds: Sequence[int], rates: Sequence[float]) -> list[Run]:
    """A run for each seed and rate of an attack that trains, and one for each other attack.

    >>> plan_runs(["quantisation", "fine-tuning"], seeds=[0, 1], rates=[0.01])
    [('quantisation', None, None), ('fine-tuning', 0.01, 0), ('fine-tuning', 0.01, 1)]
    """
    if not seeds or not attacks or not all(0 < rate < np.inf for rate in rates):
        raise ValueError("Expected at least one attack and one seed, and learning rates above 0.")
    runs: list[Run] = []
    for name in dict.fromkeys(attacks):
        usual = find_attack(name).learning_rates
        runs += [(name, rate, seed) for seed in seeds for rate in rates or usual] if usual else [(name, None, None)]
    return runs


def count_together(model: Classifier) -> int:
    """How many attackers share a step. On a CPU that gains nothing, and none could stop early."""
    weights = sum(kernel.size for kernel in model.kernels.values())
    return 1 if convolutions.on_cpu() else int(np.clip(_MOST_WEIGHTS_TOGETHER // weights, 1, _MOST_TOGETHER))


def follow_runs(trial: Trial, runs: list[Run], folder: Path | None = None, progress: bool = False) -> tuple[Curve, ...]:
    """The curve of each run. One that `folder` has is not measured again."""
    suffix = "" if trial.base is None else f"-base-{trial.base.fingerprint()[:12]}"
    together, fresh = count_together(trial.model), dict[Run, Curve]()

    def path(name: str, rate: float | None, seed: int | None) -> Path | None:
        stem = name.replace(":", "-") + (f"-{rate}-{seed}" if rate else "-untrained") + suffix
        return folder and folder / f"{stem}.json"

    def measure(run: Run) -> dict[str, Any]:
        if run not in fresh:
            later = (each for each in runs[runs.index(run) :] if each[0] == run[0])
            group = [each for each in later if not ((file := path(*each)) and file.exists())][:together]
            curves = trial.follow(run[0], find_attack(run[0]), [each[1:] for each in group])
            fresh.update(zip(group, curves, strict=True))
        return fresh[run].to_json()

    shown = tqdm(runs, f"attacking {trial.scheme.length} bits", unit="curve", disable=not progress)
    return tuple(Curve.from_json(kept(path(*run), functools.partial(measure, run))) for run in shown)


def _spread_reader(key: Key, model: Classifier) -> Callable[[Classifier], np.ndarray]:
    """Reads a spread mark as `verify` does, by matching each suspect to the clean model."""
    cleans, shapes = key.clean_tensors(), {name: kernel.shape for name, kernel in model.kernels.items()}
    if missing := [name for name, shape in key.site.layer_shapes if shapes.get(name) != shape]:
        raise ValueError(f"The model has another architecture: it lacks {missing[0]}, which the key marks.")

    def read(suspect: Classifier) -> np.ndarray:
        return np.sign(read_mark(key.mark, cleans, in_memory(suspect.kernels).values(), SIGNIFICANCE).scores)

    return read


def estimate(
    model: Classifier,
    key: Key,
    data: Data,
    test_data: Data,
    *,
    attacks: Sequence[str] = tuple(ATTACKS),
    seeds: int = 3,
    learning_rates: Sequence[float] = (),
    settings: AttackSettings | None = None,
    vote: Rounds = "none",
    align_to: Classifier | None = None,
    base: Classifier | None = None,
    folder: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> Estimate:
    """Estimates how many bits of a mark survive, by Algorithm 1 for each attack, learning rate and seed.

    Args:
        model: The marked model.
        key: Its key.
        data: Labelled data, of which each attacker holds a share.
        test_data: Labelled data on which drops in accuracy are measured.
        attacks: Their names, or `module:name` of your own.
        seeds: How many attackers try each attack that trains.
        learning_rates: In place of each attack's own sweep.
        settings: The attackers' budget.
        vote: How the verifier reads, as in `verify`.
        align_to: The clean model, as in `verify`. It also gives the mark's cost, F(L).
        base: Another model of the same architecture that the attacker has, such as the one it was tuned from.
        folder: Keeps each finished curve, so that a second call resumes.
        progress: Whether to show a progress bar.
    """
    settings, place = settings or AttackSettings(), None if folder is None else local_path(folder)
    runs = plan_runs(attacks, range(seeds), learning_rates)
    if key.is_spread:
        key = key if align_to is None else dataclasses.replace(key, clean=as_clean(align_to))
        read = _spread_reader(key, model)
    else:
        read = reader = Reader(key, vote, align_to)
        reader.first_copy(model)  # It refuses a model that the key does not fit, before any long work.
    data.require_labels(model.count_classes(data.sample))
    trial = Trial(model, key.scheme, key.message, data, test_data, settings, read, key.noise(vote), key.rounds, base)
    if place:
        inputs = {"model": model.fingerprint(), "key": key.commitment, "vote": vote, "alignment": bool(align_to)}
        claim_folder(place, inputs | {"data": [data.fingerprint(), test_data.fingerprint()]} | vars(settings))
    curves = follow_runs(trial, runs, place, progress)
    fidelity = None if align_to is None else paired_drop(test_data.right(align_to), trial.right)[0]
    return Estimate(key.site.length, 8 * len(key.identity), curves, fidelity)
