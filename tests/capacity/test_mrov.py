import dataclasses

import jax
import numpy as np
import pytest
from scipy import stats

from capacity_jax import GeneratorSettings, certify, export_triggers, verify
from capacity_jax.mrov import voting
from capacity_jax.mrov.equation_13 import fit_literal_generator
from capacity_jax.mrov.generator import fit_generator
from capacity_jax.mrov.voting import WeightNoise, majority, round_logits
from capacity_jax.schemes import Scheme


def test_the_unperturbed_reading_breaks_ties():
    rounds = np.array([[1, 1, 1, -1, 0], [-1, -1, 1, -1, 0]])
    assert majority(np.array([1, -1, -1, 1, 0]), rounds).tolist() == [1, -1, 1, -1, 0]


def test_noise_on_the_mean_filter_is_the_same_as_noise_on_every_weight(owned):
    key, marked = owned("uchida")
    units, rngs = np.arange(128), jax.random.split(jax.random.key(0), 300)
    full = jax.jit(jax.vmap(lambda rng: Scheme.noisy_logits(key.scheme, marked, units, key.sigma, rng)))(rngs)
    direct = round_logits(key.scheme, marked, WeightNoise(key.sigma), 300)
    assert np.mean(direct[..., 1].std(0) / full[..., 1].std(0)) == pytest.approx(1, abs=0.03)


def test_chunks_and_vmap_change_no_round(owned, monkeypatch):
    key, marked = owned("content")
    looped = round_logits(key.scheme, marked, WeightNoise(key.sigma), 7)
    monkeypatch.setattr(voting, "_on_cpu", lambda: False)
    monkeypatch.setattr(voting, "_WEIGHTS_PER_CHUNK", 100_000)
    np.testing.assert_allclose(round_logits(key.scheme, marked, WeightNoise(key.sigma), 7), looped, atol=1e-4)


@pytest.mark.parametrize("scheme", ["stdm", "content"])
@pytest.mark.parametrize(("smooth", "vote"), [("none", "weights"), ("weights", "weights"), ("keys", "keys")])
def test_each_configuration_of_table_2_reads_its_mark(scheme, smooth, vote, owned, innocent):
    key, marked = owned(scheme, smooth)
    assert verify(key, marked, key.commitment, vote=vote).errors == 0
    assert not verify(key, innocent, key.commitment, vote=vote)


def test_theorem_5_the_vae_matches_the_exact_bias_shift(owned):
    key, marked = owned("uchida")
    generator = fit_generator(key.scheme, marked, key.sigma, GeneratorSettings(samples=2000, steps=300))
    plain = key.scheme.all_logits(marked)[:, 1]
    exact, fitted = (
        round_logits(key.scheme, marked, noise, 400)[..., 1] - plain for noise in (key.noise("weights"), generator)
    )
    np.testing.assert_allclose(fitted[::2], -fitted[1::2], atol=1e-5)
    assert stats.ks_2samp(exact.ravel(), fitted.ravel()).statistic < 0.02


def test_a_trigger_generator_moves_logits_as_much_as_weight_noise(owned, clean):
    key, _ = owned("content", "keys")
    exact, fitted = (
        key.scheme.bit_logits(round_logits(key.scheme, clean, key.noise(kind), 200, 9)) for kind in ("weights", "keys")
    )
    assert np.median(fitted.var(0).sum(-1) / exact.var(0).sum(-1)) == pytest.approx(1, abs=0.3)


def test_equation_13_as_printed_spells_the_message_on_an_innocent_model(owned, innocent):
    key, marked = owned("uchida")
    literal = fit_literal_generator(
        key.scheme, marked, key.message, 10 * key.sigma, GeneratorSettings(samples=200, steps=200)
    )
    shifts = round_logits(key.scheme, innocent, literal, 20)[..., 1] - key.scheme.all_logits(innocent)[:, 1]
    largest = shifts[np.abs(shifts).sum(1).argmax()]
    assert abs(np.mean((largest > 0) == key.message) - 0.5) > 0.35  # Chance gives 0.04.


def test_the_literal_generator_moves_the_loss_about_as_far_as_weight_noise_does(owned):
    (key, marked), settings = owned("uchida"), GeneratorSettings(samples=1000, steps=200)
    literal, answers = (
        fit_literal_generator(key.scheme, marked, key.message, key.sigma, settings, gain_draws=300),
        key.scheme.answers(key.message),
    )

    def moves(noise):
        losses = jax.vmap(key.scheme.loss, (0, None))(round_logits(key.scheme, marked, noise, 1000), answers)
        return np.median(np.abs(losses - key.scheme.loss(key.scheme.all_logits(marked), answers)))

    assert moves(literal) == pytest.approx(moves(WeightNoise(key.sigma)), rel=0.3)


def test_the_committed_generator_makes_no_false_claim(owned, innocent):
    key, _ = owned("content", "keys")
    keys = [dataclasses.replace(key, secret=number.to_bytes(32)) for number in range(1, 31)]
    errors = sum(verify(key, innocent, key.commitment, vote="keys").errors for key in keys)
    assert stats.binomtest(errors, 30 * 128).pvalue > 1e-3


def test_a_remote_suspect_votes_as_a_local_one(owned, innocent, tmp_path):
    key, _ = owned("content", "keys")
    assert export_triggers(key, tmp_path / "asked", "keys") == 21 * 43
    header, *rows = (tmp_path / "asked/labels.csv").read_text().split()
    labels = innocent.predict(np.load(tmp_path / "asked/triggers.npy"))
    (tmp_path / "labels.csv").write_text("\n".join([header, *map("{}{}".format, rows, labels)]))
    first, *others = (
        verify(key, each, key.commitment, vote="keys") for each in (innocent, innocent.predict, tmp_path / "labels.csv")
    )
    assert others == [first, first]


def test_no_bit_is_certified_beyond_its_true_distance_to_the_boundary(owned):
    key, marked = owned("uchida")
    lengths = [
        np.linalg.norm(matrix, axis=1) / np.sqrt(layer.shape[-1])
        for matrix, layer in zip(key.scheme.probes, key.site.layers, strict=True)
    ]
    distances = np.abs(key.scheme.all_logits(marked)[:, 1]) / np.concatenate(lengths)
    radii = certify(key, marked)
    assert (radii > 0).all()
    assert (radii <= distances).all()
