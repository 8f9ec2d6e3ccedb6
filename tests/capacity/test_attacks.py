import itertools

import flax.linen as nn
import jax
import numpy as np
import pytest

from capacity_jax import AttackSettings, Classifier, EmbedSettings, Estimate, embed, estimate, keygen, verify
from capacity_jax.algorithm_1 import Curve, Point
from capacity_jax.attacks import ATTACKS
from capacity_jax.attacks.base import Attack
from capacity_jax.attacks.cheapest_bits import cheapest_answers
from capacity_jax.attacks.low_rank_refit import refitted
from capacity_jax.attacks.quantisation import quantised
from capacity_jax.attacks.weight_pruning import without_weights
from capacity_jax.estimation.report import record, table
from capacity_jax.models.neurons import Neurons
from capacity_jax.models.wiring import trace_wiring
from capacity_jax.tuning import Objective, Tuning, rates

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
    *_, tuned = Tuning(Objective(marked), digits, rates(0.001, 100), 64, np.random.default_rng(0))
    neurons = Neurons.of(marked, trace_wiring(marked, digits.sample))
    for stolen in (tuned, without_weights(marked, 0.3), neurons.prune(marked, 0.3)):
        assert verify(key, stolen, key.commitment).recovered == key.identity


@pytest.mark.parametrize("scheme", ["spread", "uchida", "content"])
def test_every_attack_runs_and_those_with_the_key_erase_the_mark(scheme, owned, clean, digits, test_digits):
    key, marked = owned(scheme)
    found = estimate(marked, key, digits, test_digits, seeds=1, learning_rates=[0.01], settings=SHORT, base=clean)
    assert found.attacks == list(ATTACKS)
    assert found.under(["cheapest-bits"]).capacity(0.02) <= 1
    assert found.under(["adversarial-overwriting"]).capacity(0.1) < 64
    permutation = found.under(["permutation"])
    assert all(point.drop == 0 for point in permutation.points)
    assert (permutation.capacity(0) == 128) == (scheme != "uchida")
    assert (found.under(["centring"]).capacity(1) < 32) == (scheme == "uchida")
    assert (found.under(["merging"]).capacity(1) == 128) == (scheme == "spread")


def test_an_attacker_who_adapts_takes_away_the_votes_gain(clean, digits, test_digits):
    """The fixed attacker stops just past the boundary, and the noise of a few rounds votes many of those bits back."""
    key = keygen(clean, digits, "Zoë", "uchida", length=128, noise=6, rounds=5, secret=bytes(32))
    marked = embed(clean, key, digits)

    def error_rate(vote, adaptive):
        settings = AttackSettings(steps=1, adaptive=adaptive)
        options = {"attacks": ["cheapest-bits"], "seeds": 1, "learning_rates": [0.001], "settings": settings}
        return estimate(marked, key, digits, test_digits, vote=vote, **options).points[-1].error_rate

    plain, fixed, adapting = error_rate("none", False), error_rate("weights", False), error_rate("weights", True)
    assert fixed < plain - 0.05
    assert fixed < 0.5 <= min(plain, adapting)  # The attack aims at half the bits. Any excess is chance.


def test_an_estimate_resumes_only_the_same_job(owned, digits, test_digits, tmp_path, monkeypatch):
    key, marked = owned("content")
    options = {"attacks": ["fine-tuning"], "learning_rates": [0.03], "folder": tmp_path, "settings": SHORT}
    first = estimate(marked, key, digits, test_digits, seeds=2, **options)
    assert first.curves[0].points != first.curves[1].points
    monkeypatch.setitem(ATTACKS, "fine-tuning", Attack(None, (1,)))
    assert estimate(marked, key, digits, test_digits, seeds=2, **options) == first
    with pytest.raises(ValueError, match="another data"):
        estimate(marked, key, test_digits, test_digits, seeds=2, **options)


def test_an_unbroken_mark_is_vouched_for_only_as_far_as_every_attack_went():
    def curve(attack, rate, drop, stop="step limit"):
        return Curve(attack, rate, rate and 0, [Point(0, 0, 0, 0), Point(1, 0, drop, 0)], stop)

    tuned = curve("fine-tuning", 0.01, 0.004), curve("fine-tuning", 0.03, 0.012)
    others = curve("weight-pruning", None, 0.7), curve("cheapest-bits", 0.01, 0.002)
    lines = table([Estimate(256, 64, (*tuned, *others, curve("permutation", None, 0, "complete")))], 0.03)
    assert lines[-2].startswith("worst without the key")
    assert [line.rpartition("δ = ")[2] for line in lines[-2:]] == ["1.20", "0.20"]
    broken = Curve("neuron-pruning", None, None, [Point(0, 0, 0, 0), Point(1, 0.5, 0.4, 0.01)], "drop limit")
    assert table([Estimate(256, 64, (*tuned, broken))], 0.03)[-1].endswith("but some were followed only to 1.20")


class Block(nn.Module):
    @nn.compact
    def __call__(self, x, _):
        return x + nn.Dense(48)(nn.relu(nn.Dense(96)(x))), None


class Stacked(nn.Module):
    @nn.compact
    def __call__(self, images):
        blocks = nn.scan(Block, variable_axes={"params": 0}, split_rngs={"params": True}, length=3)
        return nn.Dense(10)(blocks()(nn.Dense(48)(images.reshape(len(images), -1)), None)[0])


def test_layers_under_scan_are_attacked_and_an_attack_that_cannot_reach_them_counts_for_nothing(digits):
    model = Classifier(Stacked().apply, jax.jit(Stacked().init)(jax.random.key(0), digits.sample / 255))
    key = keygen(model, digits, "us", "uchida", length=64, secret=bytes(32))
    marked = embed(model, key, digits, EmbedSettings(steps=2, max_change=1))
    options = {"attacks": ["permutation", "neuron-pruning", "quantisation"], "settings": AttackSettings(drop_limit=1)}
    found = estimate(marked, key, digits, digits, **options)
    assert found.under(["permutation"]).capacity(0) < 8
    assert found.under(["neuron-pruning"]).capacity(1) < 48

    opaque = marked.replace(apply=lambda *given: jax.lax.cond(given[1].sum() > 0, *[marked.apply] * 2, *given))
    found = estimate(opaque, key, digits, digits, **options)
    assert (found.attacks, list(found.not_applied)) == (["quantisation"], ["permutation", "neuron-pruning"])
    assert "not applied: neurons could be traced through only 0%" in table([found], 0.03)[-1]
    assert list(record([found], 0.03)["estimates"][0]["summary"]) == ["quantisation", "worst of all"]


def test_an_overwriter_with_few_examples_embeds_a_shorter_mark(owned, digits):
    (key, marked), few = owned("content"), digits.take(np.arange(200))
    found = estimate(marked, key, few, few, attacks=["overwriting"], seeds=1, learning_rates=[0.01], settings=SHORT)
    assert found.points[-1].step > 1


def test_a_distilled_student_has_no_spread_mark_and_attacks_that_need_a_base_say_so(owned, digits, test_digits):
    (key, marked), settings = owned("spread"), AttackSettings(steps=100, data_share=1)
    found = estimate(marked, key, digits, test_digits, attacks=["distillation", "merging"], seeds=1, settings=settings)
    assert found.capacity(0.1) < 8
    assert "--base" in found.not_applied["merging"]


def test_a_refit_is_the_truncated_singular_value_decomposition():
    stolen, base = np.random.default_rng(0).normal(size=(2, 6, 20))
    left, values, right = np.linalg.svd(stolen - base, full_matrices=False)
    expected = base + left * np.r_[values[:2], -0.25 * values[2:]] @ right
    np.testing.assert_allclose(refitted(stolen, base, 2, against=0.25), expected, atol=1e-4)
