import itertools

import numpy as np
import pytest

from capacity_jax import AttackSettings, estimate, verify
from capacity_jax.attacks import ATTACKS
from capacity_jax.attacks.base import Attack
from capacity_jax.attacks.cheapest_bits import cheapest_answers
from capacity_jax.attacks.compression import quantised, without_weights
from capacity_jax.classifiers.pruning import Neurons
from capacity_jax.classifiers.wiring import trace_wiring
from capacity_jax.tuning import Tuner, rates

SHORT = AttackSettings(steps=60)


def test_compression_removes_what_it_says(clean, digits):
    name = "params/Dense_1/kernel"
    assert np.mean(without_weights(clean, 0.3).kernels[name] == 0) == pytest.approx(0.3, abs=1e-3)
    kernel = Neurons.of(clean, trace_wiring(clean, digits.sample)).prune(clean, 0.25).kernels[name]
    assert (kernel.any(1).sum(), kernel.any(0).sum()) == (144, 72)
    assert max(len(np.unique(column)) for column in np.array(quantised(clean, 3).kernels[name]).T) == 7


def test_the_cheapest_answers_beat_all_others_that_flip_as_many_bits(owned):
    scheme, rng = owned("content")[0].scheme.replace(length=11), np.random.default_rng(0)
    everything = np.array(list(itertools.product(range(10), repeat=4)))
    for _ in range(10):
        message = rng.random(11) < 0.5
        logits = rng.normal(size=(4, 10)) + 6 * np.eye(10)[scheme.answers(message)]
        chosen = cheapest_answers(scheme, logits, message)
        flips = np.sum(scheme.read(chosen) != message)
        rivals = everything[(scheme.read(everything) != message).sum(1) >= flips]
        assert flips >= 6
        assert logits[range(4), chosen].sum() == pytest.approx(logits[range(4), rivals].sum(1).max())


@pytest.mark.parametrize("scheme", ["uchida", "content"])
def test_an_identity_survives_fine_tuning_and_pruning(scheme, owned, digits):
    key, marked = owned(scheme, "auto")
    *_, tuned = map(Tuner(marked, digits, 64, np.random.default_rng(0)).step, rates(0.001, 100))
    neurons = Neurons.of(marked, trace_wiring(marked, digits.sample))
    for stolen in (tuned, without_weights(marked, 0.3), neurons.prune(marked, 0.3)):
        assert verify(key, stolen, key.commitment).recovered == key.identity


@pytest.mark.parametrize("scheme", ["uchida", "content"])
def test_every_attack_runs_and_those_with_the_key_erase_the_mark(scheme, owned, digits, test_digits):
    key, marked = owned(scheme)
    found = estimate(marked, key, digits, test_digits, seeds=1, learning_rates=[0.01], settings=SHORT)
    assert found.attacks == list(ATTACKS)
    assert found.under(["cheapest-bits"]).capacity(0.02) <= 1
    assert found.under(["adversarial-overwriting"]).capacity(0.1) < 64
    permutation = found.under(["permutation"])
    assert all(point.drop == 0 for point in permutation.points)
    assert (permutation.capacity(0) == 128) == key.scheme.black_box


def test_an_attacker_who_adapts_takes_away_the_votes_gain(owned, digits, test_digits):
    key, marked = owned("uchida")
    options = {"attacks": ["cheapest-bits"], "seeds": 1, "learning_rates": [0.001], "settings": SHORT}
    assert estimate(marked, key, digits, test_digits, vote="weights", **options).capacity(0.01) <= 1


def test_an_estimate_resumes_only_the_same_job(owned, digits, test_digits, tmp_path, monkeypatch):
    key, marked = owned("content")
    options = {"attacks": ["fine-tuning"], "learning_rates": [0.03], "folder": tmp_path, "settings": SHORT}
    first = estimate(marked, key, digits, test_digits, seeds=2, **options)
    low, high = first.spread(0.1).interval
    assert low <= first.spread(0.1).mean <= high
    monkeypatch.setitem(ATTACKS, "fine-tuning", Attack(None, (1,)))
    assert estimate(marked, key, digits, test_digits, seeds=2, **options) == first
    with pytest.raises(ValueError, match="another data"):
        estimate(marked, key, test_digits, test_digits, seeds=2, **options)
