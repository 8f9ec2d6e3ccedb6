"""What a 256-bit mark costs, what it survives, and how it behaves under noise and under the two keyed attacks."""

import collections
import dataclasses
import hashlib
from pathlib import Path
from typing import Any

import jax
import numpy as np
from scipy import stats

from capacity_jax.algorithm_1 import paired_drop
from capacity_jax.attacks.quantisation import quantised
from capacity_jax.attacks.weight_pruning import without_weights
from capacity_jax.estimation.capacity import Estimate
from capacity_jax.estimation.running import estimate
from capacity_jax.models.classifier import Classifier
from capacity_jax.models.data import Data
from capacity_jax.models.neurons import Neurons
from capacity_jax.models.wiring import trace_wiring
from capacity_jax.mrov.generator import fit_generator
from capacity_jax.mrov.voting import Noise, WeightNoise, round_logits
from capacity_jax.ownership.key import Key, keygen
from capacity_jax.ownership.marking import embed
from capacity_jax.ownership.verification import verify
from capacity_jax.settings import AttackSettings, GeneratorSettings
from capacity_jax.theory import capacity_bound
from capacity_jax.tuning import Objective, Tuning, rates
from watermark_common.resuming import claim_folder
from watermark_common.training.checkpoints import kept_arrays

_IDENTITY = "our team"  # 64 bits.
_PRUNED_SHARE, _TUNING_RATE, _INT4_LEVELS = 0.3, 0.01, 7
_COMPARED_DROP = 0.005
_LOSS_DRAWS = 200


@dataclasses.dataclass(frozen=True)
class Subject:
    """One scheme's mark on a clean model, under a throwaway key. `folder` keeps it for later checks."""

    clean: Classifier
    data: Data
    test: Data
    scheme: str
    folder: Path
    seeds: int = 1

    def mark(self) -> tuple[Key, Classifier]:
        secret = hashlib.sha256(f"check {self.scheme}".encode()).digest()
        key = keygen(self.clean, self.data, _IDENTITY, self.scheme, secret=secret)
        claim_folder(self.folder, {"model": key.clean_model, "data": self.data.fingerprint()})
        kernels = kept_arrays(self.folder / "marked", lambda: embed(self.clean, key, self.data, progress=True).kernels)
        return key, jax.device_put(self.clean.with_leaves(kernels))


def survival(subject: Subject) -> dict[str, Any]:
    """The mark's cost, and the verdict after each ordinary change."""
    (key, marked), settings, rng = subject.mark(), AttackSettings(), np.random.default_rng(0)
    held = subject.data.draw(round(settings.data_share * len(subject.data)), rng)

    def tuned(model: Classifier) -> Classifier:
        steps = Tuning(Objective(model), held, rates(_TUNING_RATE, settings.steps), settings.batch_size, rng)
        return collections.deque(steps, 1).pop()

    pruned = Neurons.of(marked, trace_wiring(marked, held.sample)).prune(marked, _PRUNED_SHARE)
    suspects = {
        "unchanged": marked,
        "fine-tuned": tuned(marked),
        "int4": quantised(marked, _INT4_LEVELS),
        "weights pruned": without_weights(marked, _PRUNED_SHARE),
        "neurons pruned": pruned,
        "neurons pruned and fine-tuned": tuned(pruned),
    }
    clean = subject.test.right(subject.clean)
    record: dict[str, Any] = {"clean accuracy": clean.mean(), "cost": paired_drop(clean, subject.test.right(marked))}
    for name, suspect in suspects.items():
        verdict = verify(key, suspect, key.commitment)
        outcome = {"errors": verdict.errors, "marked": verdict.marked, "decoded": verdict.recovered == key.identity}
        record[name] = outcome | {"accuracy": subject.test.right(suspect).mean()}
    return record


def _tightness(found: Estimate) -> dict[str, Any]:
    floor = AttackSettings().capacity_floor
    cheap = [point for point in found.points if point.drop <= _COMPARED_DROP]
    steps = [point.step for point in cheap if capacity_bound(point.error_rate, found.length) <= floor]
    return {"capacity": found.capacity(_COMPARED_DROP), "steps to zero": min(steps, default=None)}


def keyed_attacks(subject: Subject) -> dict[str, Any]:
    """The paper's attack beside ours, each at its best learning rate, at a drop of up to half a point."""
    key, marked = subject.mark()
    attacks, folder = ("adversarial-overwriting", "cheapest-bits"), subject.folder / "curves"
    found = estimate(
        marked, key, subject.data, subject.test, attacks=attacks, seeds=subject.seeds, folder=folder, progress=True
    )
    return {
        attack: [
            _tightness(
                dataclasses.replace(found, curves=tuple(c for c in found.under([attack]).curves if c.seed == seed))
            )
            for seed in range(subject.seeds)
        ]
        for attack in attacks
    }


def theorem_5(subject: Subject) -> dict[str, Any]:
    """The marked model's L_WM under weight noise, and under G fitted to it or, as keys hold it, to the clean model."""
    key, marked = subject.mark()
    scheme, answers = key.scheme, key.scheme.answers(key.message)
    plain = scheme.all_logits(marked)

    def measure(noise: Noise) -> tuple[np.ndarray, float]:
        logits = round_logits(scheme, marked, noise, _LOSS_DRAWS, seed=2**20)
        losses = np.asarray(jax.vmap(scheme.loss, (0, None))(logits, answers))
        return losses, float(np.sqrt(np.mean((scheme.bit_logits(logits) - scheme.bit_logits(plain)) ** 2)))

    noises: dict[str, Noise] = {"weight noise": WeightNoise(key.sigma)}
    for name, model in (("G of the marked model", marked), ("G of the clean model", subject.clean)):
        noises[name] = fit_generator(scheme, model, key.sigma, GeneratorSettings(), progress=True)
    measured = {name: measure(noise) for name, noise in noises.items()}
    return {"unperturbed loss": float(scheme.loss(plain, answers))} | {
        name: {
            "loss at 5, 50 and 95%": np.percentile(losses, [5, 50, 95]).tolist(),
            "Kolmogorov-Smirnov distance": float(stats.ks_2samp(losses, measured["weight noise"][0]).statistic),
            "RMS move of a bit's logit": move,
        }
        for name, (losses, move) in measured.items()
    }
