import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from capacity_jax import Classifier, Data, EmbedSettings, embed, keygen, verify
from capacity_jax.embedding import embed_bits
from capacity_jax.mrov.voting import read_signs
from capacity_jax.schemes import SCHEMES
from capacity_jax.schemes.mtlsign import TrainedHeadMtlSign
from capacity_jax.schemes.triggers import TriggerScheme, colour_blocks, picture_shape
from capacity_jax.tuning import Objective, Tuning

SIX = sorted(SCHEMES.keys() - {"spread"})


def accuracy(model, data):
    return np.mean(model.predict(data.inputs) == data.labels)


@pytest.mark.parametrize("scheme", SIX)
def test_each_scheme_embeds_without_errors_and_clears_other_models(scheme, owned, clean, innocent, test_digits):
    key, marked = owned(scheme)
    verdict = verify(key, marked, key.commitment)
    assert (verdict.errors, verdict.p_value, verdict.recovered) == (0, 2.0**-128, "Zoë".encode())
    # Exponential relabels 3% of this small set, and their neighbours follow.
    assert accuracy(clean, test_digits) - accuracy(marked, test_digits) < (0.1 if scheme == "exponential" else 0.05)
    assert not verify(key, clean, key.commitment)
    assert not verify(key, innocent, key.commitment)


def test_steps_spare_a_dead_filter_that_a_norm_layer_would_magnify(resnet, digits):
    name = "params/Conv_0/kernel"
    faint = resnet.with_leaves({name: resnet.kernels[name].at[..., 0].multiply(1e-4)})
    (stepped,) = Tuning(Objective(faint), digits, [0.01], 64, np.random.default_rng(0))
    moved = np.abs(stepped.kernels[name] - faint.kernels[name])
    assert moved[..., 0].max() < 1e-3 * moved[..., 1:].max()


def test_batch_statistics_and_types_are_kept(resnet, digits):
    halved = resnet.replace(params=jax.tree.map(lambda leaf: leaf.astype(jnp.bfloat16), resnet.params))
    key = keygen(halved, digits, "us", "stdm", length=128)
    marked = embed(halved, key, digits, EmbedSettings(steps=10))
    assert verify(key, marked, key.commitment).errors == 0
    assert all(leaf.dtype == jnp.bfloat16 for leaf in jax.tree.leaves(marked.params))
    assert jax.tree.all(jax.tree.map(np.array_equal, marked.params["batch_stats"], halved.params["batch_stats"]))


@pytest.mark.parametrize(("classes", "triggers"), [(2, 65), (7, 33)])
def test_any_number_of_classes_and_unlabelled_floats_will_do(classes, triggers, perceptron, digits):
    model, data = perceptron(classes=classes), Data(digits.inputs.reshape(-1, 64) / 255)
    key = keygen(model, data, "us", "content", length=65, secret=bytes(32))
    assert len(key.site.triggers) == triggers
    assert verify(key, embed(model, key, data).predict, key.commitment).errors == 0


def test_uchida_reads_the_sign_of_projected_mean_filters(owned):
    key, marked = owned("uchida")
    filters = [np.asarray(marked.kernels[layer.name]).mean(-1) for layer in key.site.layers]
    projections = np.concatenate([np.asarray(matrix) @ w for matrix, w in zip(key.scheme.probes, filters, strict=True)])
    assert len(filters) > 1
    assert ((projections > 0) == key.message).all()


def test_mtlsign_reads_a_fixed_head_on_the_last_hidden_layer(owned):
    key, marked = owned("mtlsign")
    hidden, layers = np.asarray(key.scheme.probes).reshape(128, -1) / 255, marked.params["params"]
    for name in ("Dense_0", "Dense_1"):
        hidden = np.maximum(hidden @ layers[name]["kernel"] + layers[name]["bias"], 0)
    head = key.scheme.head[:, 1] - key.scheme.head[:, 0]
    np.testing.assert_allclose(key.scheme.all_logits(marked)[:, 1], hidden @ head, atol=1e-3)


def test_the_trained_head_moves_and_no_key_can_name_it(owned, clean, digits):
    key, _ = owned("mtlsign")
    literal = TrainedHeadMtlSign.derive(key.secret, key.site)
    marked = embed_bits(clean, literal, key.message, digits, EmbedSettings())
    assert ((read_signs(marked.scheme, marked.model) > 0) == key.message).all()
    assert not np.allclose(marked.scheme.head, literal.head)
    assert TrainedHeadMtlSign not in SCHEMES.values()


def test_exponential_weighting_starts_from_the_clean_model_and_relabels_real_examples(owned, clean, digits):
    scheme = owned("exponential")[0].scheme
    trained = scheme.to_trained(clean.kernels)
    for name, kernel in clean.kernels.items():
        sizes = np.abs(trained[name])
        np.testing.assert_allclose(trained[name] * np.exp(2 * sizes) / np.exp(2 * sizes).max(), kernel, atol=1e-5)
    assert len(scheme.relabelled() & {example.tobytes() for example in digits.inputs}) == scheme.units


def test_half_of_frontiers_triggers_fool_the_clean_model(owned, clean, digits):
    triggers = owned("frontier")[0].site.triggers
    distances = np.abs(triggers[:, None].astype(int) - digits.inputs).max((2, 3, 4))
    fooled = clean.predict(triggers) != clean.predict(digits.inputs[distances.argmin(1)])
    assert fooled.sum() == len(triggers) // 2


def test_reading_ten_classes_modulo_eight_reproduces_equation_17(owned):
    scheme = owned("content")[0].scheme
    wrong = [(true, read) for true, read in itertools.product(range(8), range(10)) if true != read]
    true, read = (scheme.spell(column) for column in np.array(wrong).T)
    assert np.mean(true != read) == pytest.approx(10 / 9 / 2)


def test_a_seventh_scheme_is_one_small_class(clean, digits, monkeypatch):
    monkeypatch.setitem(SCHEMES, "blocks", None)

    class Blocks(TriggerScheme):
        name = "blocks"

        @classmethod
        def make_triggers(cls, request, count):
            return list(colour_blocks(request.secret, "blocks", count, picture_shape(request.site.input_shape), 8))

    key = keygen(clean, digits, "us", "blocks", length=64)
    assert verify(key, embed(clean, key, digits), key.commitment)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"length": 300}, "too many for this model's layers, which hold 192"),
        ({"length": 64, "layers": ["params/Dense_0/kernel"]}, "too many for the layers named, which hold 48"),
        ({"layers": ["Dense_7"]}, "no kernel 'Dense_7'; expected one of params/Dense_0/kernel"),
        ({"scheme": "exponential", "length": 9000}, "need 3000 triggers"),
        ({"length": 10**9}, "expected 64 to 16384"),
        ({"scheme": "lsb"}, "expected one of content"),
    ],
)
def test_impossible_keys_are_refused(options, message, clean, digits):
    with pytest.raises(ValueError, match=message):
        keygen(clean, digits, "us", **{"scheme": "uchida"} | options)


def test_a_weak_mark_or_the_wrong_model_is_never_returned(owned, clean, innocent, digits):
    key, _ = owned("exponential")
    with pytest.raises(ValueError, match="lack their margin"):
        embed(clean, key, digits, EmbedSettings(steps=2))
    with pytest.raises(ValueError, match="changed the class of"):
        embed(clean, key, digits, EmbedSettings(max_change=0.001))
    with pytest.raises(ValueError, match="made for other weights"):
        embed(innocent, key, digits)
    with pytest.raises(ValueError, match="returned probabilities"):
        keygen(
            Classifier(lambda params, x: jax.nn.softmax(clean.apply(params, x)), clean.params), digits, "us", "uchida"
        )
    with pytest.raises(ValueError, match="returned a tuple"):
        keygen(Classifier(lambda params, x: (clean.apply(params, x), None), clean.params), digits, "us", "uchida")
