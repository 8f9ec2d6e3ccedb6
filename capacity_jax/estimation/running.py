"""Running sets of attacks on a marked model. Each finished curve is kept."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from capacity_jax.attacks import ATTACKS
from capacity_jax.attacks.base import NotApplicableError, Situation
from capacity_jax.classifiers.classifier import Classifier
from capacity_jax.classifiers.data import Data
from capacity_jax.classifiers.wiring import trace_wiring
from capacity_jax.estimation.curves import Curve, Estimate, paired_drop, run_algorithm_1
from capacity_jax.ownership.key import Key
from capacity_jax.ownership.reading import Reader
from capacity_jax.settings import AttackSettings, Rounds
from watermark_common.io.files import local_path
from watermark_common.resuming import claim_folder, kept

Run = tuple[str, float | None, int | None]  # An attack, its learning rate and its seed.


def plan_runs(attacks: Sequence[str], seeds: Sequence[int], rates: Sequence[float]) -> list[Run]:
    if not seeds or not attacks or not all(0 < rate < np.inf for rate in rates):
        raise ValueError("Expected at least one attack and one seed, and learning rates above 0.")
    runs: list[Run] = []
    for name in dict.fromkeys(attacks):
        if name not in ATTACKS:
            raise ValueError(f"There is no attack {name!r}; expected one of {', '.join(ATTACKS)}.")
        usual = ATTACKS[name].learning_rates
        runs += [(name, rate, seed) for seed in seeds for rate in rates or usual] if usual else [(name, None, None)]
    return runs


class Trial:
    """A marked model that is about to be attacked. The arguments are `estimate`'s."""

    def __init__(
        self,
        model: Classifier,
        key: Key,
        data: Data,
        test_data: Data,
        settings: AttackSettings,
        vote: Rounds = "none",
        align_to: Classifier | None = None,
    ) -> None:
        self._read = Reader(key, vote, align_to)
        self._read.first_copy(model)
        data.require_labels(model.count_classes(data.sample))
        self._model, self._key, self._data, self._test, self._settings = model, key, data, test_data, settings
        self._noise = key.noise(vote) if settings.adaptive else None
        self._wiring, self.right = trace_wiring(model, data.sample), test_data.right(model)

    def error_rate(self, suspect: Classifier) -> float:
        return float(np.mean(self._read(suspect) != np.where(self._key.message, 1, -1)))

    def _drop(self, suspect: Classifier) -> tuple[float, float]:
        return paired_drop(self.right, self._test.right(suspect))

    def _follow(self, name: str, rate: float | None, seed: int | None) -> dict[str, Any]:
        rng, settings, length = np.random.default_rng(seed or 0), self._settings, self._key.site.length
        held = self._data.draw(max(1, round(settings.data_share * len(self._data))), rng)
        key, attack = self._key, ATTACKS[name]
        situation = Situation(
            self._model, key.scheme, key.message, held, self._wiring, settings, rng, rate or 0, self._noise, key.rounds
        )
        try:
            models = attack.run(situation)
            points, stop = run_algorithm_1(
                self._model, models, self.error_rate, self._drop, length, settings, bool(rate)
            )
        except NotApplicableError as error:
            return Curve(name, rate, seed, [], "not applied", str(error)).to_json()
        return Curve(name, rate, seed, points, stop if attack.has_degrees else "complete").to_json()

    def curves(self, runs: list[Run], folder: Path | None = None, progress: bool = False) -> tuple[Curve, ...]:
        def curve(name: str, rate: float | None, seed: int | None) -> Curve:
            path = folder and folder / (f"{name}-{rate}-{seed}.json" if rate else f"{name}-untrained.json")
            return Curve.from_json(kept(path, lambda: self._follow(name, rate, seed)))

        label = f"attacking {self._key.site.length} bits"
        return tuple(curve(*run) for run in tqdm(runs, label, unit="curve", disable=not progress))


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
    folder: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> Estimate:
    """Algorithm 1 on a marked `model`, for each attack, learning rate and seed.

    The attacker holds a share of `data`, and drops are measured on `test_data`. `vote` and `align_to` are the
    verifier's, as in `verify`. With a `folder`, a second call resumes.
    """
    settings, place = settings or AttackSettings(), None if folder is None else local_path(folder)
    runs = plan_runs(attacks, range(seeds), learning_rates)
    trial = Trial(model, key, data, test_data, settings, vote, align_to)
    if place:
        inputs = {"model": model.fingerprint(), "key": key.commitment, "vote": vote, "alignment": bool(align_to)}
        claim_folder(place, inputs | {"data": [data.fingerprint(), test_data.fingerprint()]} | vars(settings))
    curves = trial.curves(runs, place, progress)
    fidelity = None if align_to is None else paired_drop(test_data.right(align_to), trial.right)[0]
    return Estimate(key.site.length, 8 * len(key.identity), curves, fidelity)
