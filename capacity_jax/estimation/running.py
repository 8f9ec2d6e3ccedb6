"""Running sets of attacks on a marked model, and on trial marks of several lengths. Each finished curve is kept."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from capacity_jax.attacks import ATTACKS
from capacity_jax.attacks.base import Situation
from capacity_jax.classifiers.classifier import Classifier
from capacity_jax.classifiers.data import Data
from capacity_jax.classifiers.wiring import trace_wiring
from capacity_jax.embedding import embed_bits
from capacity_jax.estimation.curves import Curve, Estimate, paired_drop, run_algorithm_1
from capacity_jax.ownership.key import Key, keygen
from capacity_jax.ownership.reading import Reader, check_fits
from capacity_jax.settings import AttackSettings, EmbedSettings, GeneratorSettings, Rounds
from capacity_jax.theory import minimal_length
from watermark_common import checkpoints
from watermark_common.files import write_new


def _summary(data: Data) -> str:
    """Tells data sets apart without reading all of one."""
    rows = np.linspace(0, len(data) - 1, 64).astype(int)
    return hashlib.sha256(data.inputs[rows].tobytes() + data.require_labels().tobytes()).hexdigest()


def _claim_folder(folder: Path, record: dict[str, Any]) -> None:
    """Kept curves count only for the very same job."""
    path = folder / "settings.json"
    if not path.exists():
        write_new(path, json.dumps(record, indent=1).encode())
    kept = json.loads(path.read_bytes())
    if changed := [name for name, value in json.loads(json.dumps(record)).items() if kept.get(name) != value]:
        raise ValueError(f"{folder} holds an estimate with another {changed[0]}; use a new folder.")


def _runs(attacks: Sequence[str], seeds: int, rates: Sequence[float]) -> Iterator[tuple[str, float | None, int | None]]:
    if seeds < 1 or not attacks or not all(0 < rate < np.inf for rate in rates):
        raise ValueError("Expected at least one attack and one seed, and learning rates above 0.")
    for name in dict.fromkeys(attacks):
        if name not in ATTACKS:
            raise ValueError(f"There is no attack {name!r}; expected one of {', '.join(ATTACKS)}.")
        if usual := ATTACKS[name].learning_rates:
            yield from ((name, rate, seed) for seed in range(seeds) for rate in rates or usual)
        else:
            yield name, None, None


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
    settings, runs = settings or AttackSettings(), list(_runs(attacks, seeds, learning_rates))
    read = Reader(key, vote, align_to)
    check_fits(key, model)
    data.require_labels(model.count_classes(data.sample))
    labels = test_data.require_labels(model.count_classes(test_data.sample))
    if folder is not None:
        inputs = {"model": model.fingerprint(), "key": key.commitment, "data": [_summary(data), _summary(test_data)]}
        _claim_folder(Path(folder), inputs | {"vote": vote, "alignment": bool(align_to)} | dataclasses.asdict(settings))
    wiring, right = trace_wiring(model, data.sample), model.predict(test_data.inputs) == labels

    def error_rate(attacked: Classifier) -> float:
        return float(np.mean(read(attacked) != key.message))

    def drop(attacked: Classifier) -> tuple[float, float]:
        return paired_drop(right, attacked.predict(test_data.inputs) == labels)

    def run(name: str, rate: float | None, seed: int | None) -> Curve:
        path = None if folder is None else Path(folder, f"{name}-{rate}-{seed}.json" if rate else f"{name}.json")
        if path and path.exists():
            return Curve.from_json(json.loads(path.read_bytes()))
        rng = np.random.default_rng(seed or 0)
        held = data.draw(max(1, round(settings.data_share * len(data))), rng)
        noise = key.noise(vote) if settings.adaptive else None
        models = ATTACKS[name].run(Situation(model, key, held, wiring, settings, rng, rate or 0, noise))
        points, stop = run_algorithm_1(model, models, error_rate, drop, key.site.length, settings, spaced=bool(rate))
        curve = Curve(name, rate, seed, points, stop)
        if path:
            write_new(path, json.dumps(curve.to_json()).encode(), overwrite=True)
        return curve

    curves = [
        run(*each) for each in tqdm(runs, f"attacking {key.site.length} bits", unit="curve", disable=not progress)
    ]
    fidelity = None if align_to is None else paired_drop(align_to.predict(test_data.inputs) == labels, right)[0]
    return Estimate(key.site.length, 8 * len(key.identity), tuple(curves), fidelity)


def estimate_lengths(
    model: Classifier,
    data: Data,
    test_data: Data,
    scheme: str,
    lengths: Sequence[int],
    identity_bits: int,
    *,
    embedding: EmbedSettings | None = None,
    generator: GeneratorSettings | None = None,
    vote: Rounds = "none",
    folder: str | os.PathLike[str] | None = None,
    progress: bool = False,
    **options: Any,
) -> list[Estimate]:
    """Marks the clean `model` at each length under a throwaway key, and passes `options` to `estimate`.

    The verifier aligns white-box suspects to the clean model.
    """
    embedding, estimates = embedding or EmbedSettings(), []
    if not 1 <= identity_bits <= max(lengths):
        raise ValueError(f"identity_bits is {identity_bits}; expected 1 to the longest length, {max(lengths)}.")
    labels = test_data.require_labels(model.count_classes(test_data.sample))
    right = model.predict(test_data.inputs) == labels
    generator = (generator or GeneratorSettings()) if "keys" in (vote, embedding.smooth) else None
    # All keys are tried first, so that a length that cannot fit is refused before any long work.
    for length in lengths:
        keygen(model, data, b"\0", scheme, length=length)
    for length in sorted(set(lengths)):
        secret = hashlib.sha256(f"trial {scheme} {length} {embedding.seed}".encode()).digest()
        key = keygen(model, data, b"\0", scheme, length=length, generator=generator, secret=secret, progress=progress)
        place = None if folder is None else Path(folder, f"length-{length}")
        if place:
            _claim_folder(place / "marked", {"key": key.commitment} | dataclasses.asdict(embedding))
        if place and checkpoints.latest_step(place / "marked") is not None:
            marked = model.with_leaves(checkpoints.restore_tree(place / "marked", "kernels"))
        else:
            noise = key.noise(embedding.rounds)
            marked = embed_bits(model, key.scheme, key.message, data, embedding, noise, progress=progress).model
            if place:
                checkpoints.save(place / "marked", 0, {}, kernels=marked.kernels)
        clean = None if key.scheme.black_box else model
        found = estimate(
            marked, key, data, test_data, vote=vote, align_to=clean, folder=place, progress=progress, **options
        )
        fidelity, _ = paired_drop(right, marked.predict(test_data.inputs) == labels)
        estimates.append(dataclasses.replace(found, identity_bits=identity_bits, fidelity=fidelity))
    return estimates


def necessary_length(estimates: Sequence[Estimate], max_drop: float) -> tuple[int, float] | None:
    """Theorem 3 from measured curves: the minimal L and its F(L), or None if no length in their range will do."""
    lengths, costs = [each.length for each in estimates], [each.fidelity or 0 for each in estimates]
    return minimal_length(lengths, costs, [each.robustness for each in estimates], estimates[0].identity_bits, max_drop)
