import dataclasses

import jax
import numpy as np
import pytest
from scipy import stats

from capacity_jax import GeneratorSettings, certify, export_triggers, verify
from capacity_jax.models import convolutions
from capacity_jax.mrov import voting
from capacity_jax.mrov.equation_13 import fit_literal_generator, solve_equation_13
from capacity_jax.mrov.generator import fit_generator
from capacity_jax.mrov.voting import WeightNoise, majority, read_signs, round_logits
from capacity_jax.ownership.classifiers.reading import Reader
from capacity_jax.schemes.base import Scheme, margins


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
    monkeypatch.setattr(convolutions, "on_cpu", lambda: False)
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
    assert abs(np.corrcoef(fitted[::2].ravel(), fitted[1::2].ravel())[0, 1]) < 0.03  # Rounds are independent.
    assert stats.ks_2samp(exact.ravel(), fitted.ravel()).statistic < 0.02


def test_a_trigger_generator_moves_logits_as_much_as_weight_noise(owned, clean):
    key, _ = owned("content", "keys")
    exact, fitted = (
        key.scheme.bit_logits(round_logits(key.scheme, clean, key.noise(kind), 200, 9)) for kind in ("weights", "keys")
    )
    assert np.median(fitted.var(0).sum(-1) / exact.var(0).sum(-1)) == pytest.approx(1, abs=0.3)


def test_equation_13_finds_uchidas_exact_shifts_and_they_have_full_rank(owned):
    key, marked = owned("uchida")
    noisy = round_logits(key.scheme, marked, key.noise("weights"), 200)
    sizes, directions = solve_equation_13(key.scheme, marked, key.scheme.answers(key.message), noisy)
    np.testing.assert_allclose(sizes * directions, (noisy - key.scheme.all_logits(marked))[..., 1], atol=1e-4)
    assert np.linalg.matrix_rank(sizes, 1e-3) == 128


@pytest.mark.parametrize("scheme", ["uchida", "content"])
def test_theorem_5_the_literal_generator_spreads_each_loss_as_weight_noise_does(scheme, owned):
    key, marked = owned(scheme, "none")
    literal = fit_literal_generator(
        key.scheme, marked, key.message, key.sigma, GeneratorSettings(samples=200, steps=150)
    )
    exact, fitted = (
        margins(round_logits(key.scheme, marked, noise, 200, 9), key.scheme.answers(key.message))
        for noise in (key.noise("weights"), literal)
    )
    assert np.median(fitted.std(0) / exact.std(0)) == pytest.approx(1, abs=0.2)
    strengths = np.linalg.svd((fitted - fitted.mean(0)) / fitted.std(0), compute_uv=False) ** 2
    assert strengths[0] < 0.2 * strengths.sum()  # Draws of rank one would put everything there.


def test_rounds_are_drawn_from_the_secret_and_from_the_suspects_own_weights(owned, innocent):
    key, marked = owned("stdm", "keys")
    name, kernel = next(iter(marked.kernels.items()))
    nudged = marked.with_leaves({name: kernel.at[0, 0].add(1e-6)})
    other = dataclasses.replace(key, secret=bytes([1] * 32))
    assert len({key.vote_seed(), key.vote_seed(marked), key.vote_seed(nudged), other.vote_seed(marked)}) == 4
    used, fixed = (
        read_signs(key.scheme, innocent, key.generator, key.rounds, seed) for seed in (key.vote_seed(innocent), 0)
    )
    assert (Reader(key, "keys")(innocent) == used).all()
    assert (used != fixed).any()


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
    (tmp_path / "labels.csv").write_text("\n".join([header, *map("{}{}".format, rows, labels, strict=False)]))
    asked, filled = (
        verify(key, each, key.commitment, vote="keys") for each in (innocent.predict, tmp_path / "labels.csv")
    )
    local = read_signs(key.scheme, innocent, key.generator, key.rounds, key.vote_seed())
    assert asked == filled
    assert asked.errors == np.sum((local > 0) != key.message)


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
