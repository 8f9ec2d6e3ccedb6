"""The default mark: what it survives, how a disguised copy is matched, and that it claims nothing falsely."""

import dataclasses

import numpy as np
import pytest
from scipy import stats

from capacity_jax import Classifier, GeneratorSettings, Key, certify, embed, estimate_lengths, keygen, verify
from capacity_jax.attacks.low_rank_refit import refitted
from capacity_jax.attacks.permutation import permuted
from capacity_jax.models.wiring import trace_wiring
from capacity_jax.spread.reading import WHOLE, read_mark
from capacity_jax.weights.tensors import in_memory

WIDTH, HEAD = 64, 16
SHAPES = {"query": (64, 64), "key": (64, 64), "value": (64, 64), "out": (64, 64), "up": (64, 256), "down": (256, 64)}


def transformer(seed):
    """Weights with a trained model's traits: rows and columns of unequal size, and some shared directions."""
    rng = np.random.default_rng(seed)

    def matrix(rows, columns):
        values = rng.standard_t(6, (rows, columns)) + 0.2 * rng.normal(size=(rows, 8)) @ rng.normal(size=(8, columns))
        return (0.02 * values * rng.lognormal(0, 0.3, (rows, 1)) * rng.lognormal(0, 0.3, columns)).astype("f")

    layers = {f"{layer}.{name}": matrix(*shape) for layer in range(3) for name, shape in SHAPES.items()}
    return layers | {"tokens": matrix(1000, WIDTH)}


def judge(key, arrays, **options):
    return verify(key, Classifier.of_weights(arrays), key.commitment, **options)


def release(clean, number=0, **options):
    key = keygen(Classifier.of_weights(clean), identity="our team", secret=number.to_bytes(32), **options)
    return key, embed(Classifier.of_weights(clean), key).params


CLEAN = transformer(0)


@pytest.fixture(scope="module")
def released():
    return release(CLEAN)


def each(edit):
    return lambda arrays, rng: {name: edit(array, rng).astype("f") for name, array in arrays.items()}


def scrambled(matrix, rng):
    for _ in range(2):
        gains = rng.choice([-1, 1], (len(matrix), 1)) * rng.uniform(0.3, 3, (len(matrix), 1))
        matrix = (gains * matrix[rng.permutation(len(matrix))]).T
    return matrix


def rotated(arrays, rng, shuffle=False):
    """The tall matrices, after a norm layer's gains were folded in and the residual stream was turned."""
    turn = stats.ortho_group.rvs(WIDTH, random_state=rng)
    tall = {name: x if len(x) > WIDTH else x.T for name, x in arrays.items() if x.size > WIDTH**2}
    order = rng.permutation if shuffle else np.arange
    return {name: (x[order(len(x))] * rng.uniform(0.5, 2, WIDTH)) @ turn for name, x in tall.items()}


def new_head_bases(arrays, rng):
    def mixed(matrix):
        heads = np.split(matrix, WIDTH // HEAD, 1)
        return np.hstack([heads[at] @ rng.normal(size=(HEAD, HEAD)) for at in rng.permutation(len(heads))])

    return {name: mixed(x.T).T if "out" in name else mixed(x) for name, x in arrays.items() if x.size == WIDTH**2}


def fused(arrays, axis):
    return {
        str(layer): np.concatenate([arrays[f"{layer}.{name}"] for name in ("query", "key", "value")], axis)
        for layer in range(3)
    }


def share(*endings):
    return sum(x.size for name, x in CLEAN.items() if name.endswith(endings)) / sum(x.size for x in CLEAN.values())


TALL, ATTENTION = share("up", "down", "tokens"), share("query", "key", "value", "out")
EDITS = {
    "centred": (each(lambda x, _: x - x.mean(-1, keepdims=True)), 1),
    "4 bits": (each(lambda x, _: np.rint(x / (step := np.abs(x).max(0) / 7)) * step), 0.7),
    "half pruned": (each(lambda x, _: x * (np.abs(x) > np.median(np.abs(x)))), 0.5),
    "noise": (each(lambda x, rng: x + rng.normal(0, 0.2 * x.std(), x.shape)), 1),
    "buried under offsets": (each(lambda x, rng: x + 30 * x.std() * rng.normal(size=(len(x), 1)) + 1), 1),
    "with offsets of its own size": (each(lambda x, rng: x + x.std() * rng.normal(size=x.shape[1])), 1),
    "buried and reordered": (each(lambda x, rng: scrambled(x + 30 * x.std() * rng.normal(size=x.shape[1]), rng)), 0.7),
    "flattened": (each(lambda x, _: x.ravel()), 1),
    "renamed and transposed": (lambda arrays, _: {name[::-1]: x.T for name, x in arrays.items()}, 1),
    "reordered and rescaled": (each(scrambled), 1),
    "reordered and noisy": (each(lambda x, rng: scrambled(x + rng.normal(0, 0.1 * x.std(), x.shape), rng)), 1),
    "rotated": (rotated, TALL),
    "rotated and reordered": (lambda arrays, rng: rotated(arrays, rng, shuffle=True), TALL),
    "new head bases": (new_head_bases, ATTENTION),
    "stacked": (
        lambda x, _: {name: np.stack([x[f"{at}.{name}"] for at in range(3)]) for name in SHAPES},
        1 - share("s"),
    ),
    "fused": (lambda arrays, _: fused(arrays, 1), share("query", "key", "value")),
    "fused and interleaved": (
        lambda arrays, _: {
            name: x.reshape(64, 3, 4, 16).swapaxes(1, 2).reshape(64, -1) for name, x in fused(arrays, 1).items()
        },
        share("query", "key", "value"),
    ),
    "more tokens": (lambda x, rng: {"t": np.r_[x["tokens"], rng.normal(0, 0.02, (24, WIDTH))]}, share("tokens")),
    "fewer tokens": (lambda x, _: {"t": x["tokens"][np.arange(1000) % 4 > 0]}, 0.75 * share("tokens")),
    "one layer": (lambda arrays, _: {name: x for name, x in arrays.items() if name[0] == "1"}, (1 - share("s")) / 3),
    "int8": (lambda arrays, _: {n: np.rint(127 * x / np.abs(x).max(0)).astype("i1") for n, x in arrays.items()}, 1),
    "uint8": (
        lambda arrays, _: {n: np.rint(255 * (x - x.min(0)) / np.ptp(x, 0)).astype("u1") for n, x in arrays.items()},
        1,
    ),
}


@pytest.mark.parametrize("name", EDITS)
def test_an_edited_copy_is_found_and_decodes_and_the_clean_model_edited_alike_is_not_claimed(name, released):
    (key, marked), (edit, kept) = released, EDITS[name]
    verdict = judge(key, edit(marked, np.random.default_rng(0)))
    assert verdict.recovered == b"our team"
    assert verdict.found > 0.9 * kept
    assert abs(judge(key, edit(CLEAN, np.random.default_rng(0))).z) < 5


def test_a_clean_model_with_stacked_or_fused_layers_is_found_in_their_parts():
    stacked = {name: np.stack([CLEAN[f"{at}.{name}"] for at in range(3)]) for name in ("up", "down")}
    key, marked = release(stacked | fused(CLEAN, 1))
    parts = [*marked["up"], *marked["down"], *(part for name in "012" for part in np.split(marked[name], 3, 1))]
    assert judge(key, dict(enumerate(part.T for part in parts))).found == 1
    rng = np.random.default_rng(0)
    assert judge(key, {"up": np.stack([scrambled(layer, rng) for layer in marked["up"]])}).found > 0.3


def test_a_trained_network_is_found_with_its_neurons_reordered_or_in_pytorchs_layout(resnet, digits, test_digits):
    key = keygen(resnet, digits, "our team", secret=bytes(32))
    marked = embed(resnet, key, digits)
    assert np.mean(marked.predict(test_digits.inputs) != resnet.predict(test_digits.inputs)) < 0.01
    shuffled = permuted(marked, trace_wiring(marked, digits.sample), np.random.default_rng(0))
    converted = {name: np.transpose(x, (3, 2, 0, 1) if x.ndim == 4 else (1, 0)) for name, x in marked.kernels.items()}
    for verdict in (verify(key, shuffled, key.commitment), judge(key, converted)):
        assert (verdict.recovered, verdict.found) == (b"our team", pytest.approx(1, abs=0.05))


def test_the_share_that_remains_tells_a_copy_from_a_merge_and_the_carriers_are_named(released):
    key, marked = released
    for part in (1, 0.5, 0.2, -0.5):
        verdict = judge(key, {f"x{name}": x + part * (marked[name] - x) for name, x in CLEAN.items()})
        assert (verdict.remaining, verdict.recovered) == (pytest.approx(part, rel=0.05), b"our team")
    assert verdict.carriers[0][:3] == ("tokens", ("xtokens",), "in order")
    assert "tokens, found in xtokens" in str(verdict)


def test_a_vote_among_three_releases_keeps_all_three_marks():
    keys, copies = zip(*(release(CLEAN, number) for number in range(3)), strict=True)
    median = {name: np.median([copy[name] for copy in copies], 0) for name in CLEAN}
    assert all(judge(key, median).recovered == b"our team" for key in keys)


def test_an_unmarked_copy_beside_a_disguised_one_hides_nothing(released):
    key, marked = released
    assert judge(key, {"student": CLEAN, "teacher": each(scrambled)(marked, np.random.default_rng(0))})


def test_a_refit_against_the_base_that_cancels_the_sum_shows_in_the_spectrum():
    rng = np.random.default_rng(0)
    key, marked = release({name: x + rng.normal(0, 0.1 * x.std(), x.shape).astype("f") for name, x in CLEAN.items()})

    def stolen(against):
        return {name: refitted(x, CLEAN[name], 8, against) for name, x in marked.items()}

    low, high = 0, 1
    for _ in range(10):
        tensors = in_memory(stolen(against := (low + high) / 2)).values()
        z = read_mark(key.mark, key.clean_tensors(), tensors, significance=1).z
        low, high = (against, high) if z > 0 else (low, against)
    verdict = judge(key, stolen(against))
    assert abs(z) < 1
    assert verdict.marked
    assert verdict.reading != WHOLE


def test_z_is_standard_normal_for_a_sibling_over_many_secrets():
    clean = {name: CLEAN[name] for name in ("0.up", "0.out")}
    key, rng = release(clean)[0], np.random.default_rng(0)
    sibling = in_memory({name: x + rng.standard_t(3, x.shape).astype("f") / 1000 for name, x in clean.items()}).values()
    marks = (dataclasses.replace(key.mark, seed=rng.bytes(32)) for _ in range(300))
    cleans = key.clean_tensors()
    assert stats.kstest([read_mark(mark, cleans, sibling, significance=1).z for mark in marks], "norm").pvalue > 1e-3


def test_an_unrelated_model_has_none_of_the_weights(released):
    verdict = judge(released[0], transformer(1))
    assert (verdict.marked, verdict.found) == (False, 0)
    assert "none of the clean model's weights" in str(verdict)


def test_slip_a_victims_model_less_the_coins_is_no_clean_model(released):
    key, marked = released
    victim = transformer(1)
    offered = {name: x - (marked[name] - CLEAN[name]) for name, x in victim.items()}
    assert read_mark(key.mark, list(in_memory(offered).values()), in_memory(victim).values(), 1).z > 100
    with pytest.raises(ValueError, match="not the clean one"):
        judge(key, victim, clean=Classifier.of_weights(offered))
    assert abs(judge(release(offered)[0], victim).z) < 5  # A key for it, with the same secret, has other coins.


def test_slip_no_tensors_coins_can_be_chosen_apart_from_the_rest(released):
    key = released[0]
    first, *rest = key.site.layers
    sites = [dataclasses.replace(key.site, layers=layers) for layers in ((first._replace(scale=0.01), *rest), (*rest,))]
    changes = [{"site": site} for site in sites] + [{"clean_model": "0"}, {"identity": b"us"}, {"sigma": 1}]
    coins = [dataclasses.replace(key, **change).mark.coins("tokens", 0, 10_000) for change in [{}, *changes]]
    assert np.abs(np.corrcoef(coins) - np.eye(len(coins))).max() < 0.05


def test_slip_the_matching_cannot_keep_the_best_of_many_copies(released):
    """Keeping the best of eight for each of the 19 tensors would give z = 1.42 √19 = 6.2."""
    key, rng = released[0], np.random.default_rng(0)
    copies = {
        f"{at}/{name}": x + rng.normal(0, 1e-3, x.shape).astype("f") for name, x in CLEAN.items() for at in range(8)
    }
    reading = read_mark(key.mark, key.clean_tensors(), in_memory(copies).values(), significance=1)
    assert abs(reading.z) < 3.5
    assert all(len(carrier.found_in) == 8 for carrier in reading.carriers)


def test_slip_a_tensor_that_is_held_or_claimed_four_times_counts_once(released, tmp_path):
    key, rng = released[0], np.random.default_rng(0)
    sibling = {name: x + rng.normal(0, 1e-3, x.shape).astype("f") for name, x in CLEAN.items()}
    assert judge(key, dict.fromkeys("abcd", sibling)).z == pytest.approx(judge(key, sibling).z, abs=1e-3)
    dataclasses.replace(key, site=dataclasses.replace(key.site, layers=4 * key.site.layers)).save(tmp_path / "a.key")
    with pytest.raises(ValueError, match="damaged or was edited"):
        Key.load(tmp_path / "a.key")


def test_copying_a_releases_row_means_plants_nothing(released):
    key, marked = released
    planted = {
        name: x - x.mean(-1, keepdims=True) + marked[name].mean(-1, keepdims=True) for name, x in transformer(1).items()
    }
    assert not judge(key, planted)


def test_zeros_masks_dead_filters_and_an_optimisers_moments_are_left_alone():
    sparse = CLEAN["0.up"] * (np.abs(CLEAN["0.up"]) > 0.01) * np.r_[1e-4, np.ones(255)].astype("f")
    sparse[0, 1] = -np.inf
    others = {"mask": np.tril(np.ones((32, 32), "f")), "opt_state": {"mu": CLEAN["1.up"]}, "bias": CLEAN["tokens"][0]}
    key, marked = release({"sparse": sparse} | others)
    np.testing.assert_equal({name: marked[name] for name in others}, others)
    np.testing.assert_array_equal(marked["sparse"] == 0, sparse == 0)
    assert marked["sparse"][0, 1] == -np.inf
    assert 0 < np.abs(marked["sparse"] - np.nan_to_num(sparse))[:, 0].max() < 1e-6
    assert judge(key, marked).errors == 0


def test_the_schemes_logits_read_the_same_coins_as_the_verifier(released):
    key, marked = released
    scores = key.scheme.all_logits(Classifier.of_weights(marked))[:, 1]
    np.testing.assert_allclose(scores, 4 * key.mark.signs, rtol=1e-3)


def test_a_key_keeps_a_clean_model_that_was_only_in_memory_and_follows_its_folder(released, tmp_path):
    key, marked = released
    key.save(tmp_path / "old/a.key")
    assert judge(Key.load((tmp_path / "old").rename(tmp_path / "new") / "a.key"), marked).errors == 0
    (copy,) = (tmp_path / "new").glob("*.safetensors")
    assert copy.stat().st_mode & 0o077 == 0
    moved = copy.rename(tmp_path / "elsewhere")
    with pytest.raises(ValueError, match=r"which was at .*old.* --clean"):
        judge(Key.load(tmp_path / "new/a.key"), marked)
    assert judge(Key.load(tmp_path / "new/a.key"), marked, clean=moved)


def test_averaged_weights_in_an_optimisers_state_do_not_leave_unmarked():
    averaged = CLEAN["0.up"] + 0.1 * CLEAN["1.up"]
    key, marked = release({"params": CLEAN["0.up"], "opt_state": {"ema": averaged, "mu": CLEAN["2.up"]}})
    assert judge(key, {"stolen": marked["opt_state"]["ema"]})
    np.testing.assert_array_equal(marked["opt_state"]["mu"], CLEAN["2.up"])


def test_programs_that_named_no_scheme_can_still_vote_align_certify_and_try_lengths(owned, clean, digits, test_digits):
    key, marked = owned("spread", "weights")
    assert verify(key, marked, key.commitment, vote="weights", align_to=clean).errors == 0
    assert (certify(key, marked) > 0).all()
    found = estimate_lengths(clean, digits, test_digits, None, [64, 128], 32, attacks=["centring"])
    assert [(each.capacity(1), abs(each.fidelity) < 0.01) for each in found] == [(64, True), (128, True)]
    assert (
        keygen(clean, digits, "us", length=64, generator=GeneratorSettings(samples=8, steps=2)).scheme_name == "uchida"
    )
