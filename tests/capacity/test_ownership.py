import dataclasses
import json
import stat

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import stats

from capacity_jax import Classifier, EmbedSettings, Key, embed, export_triggers, keygen, verify
from capacity_jax.attacks.permutation import negated, permuted
from capacity_jax.demo import train_on_digits
from capacity_jax.models.wiring import trace_wiring
from capacity_jax.ownership.identity import decode_identity, encode_identity, shortest_message
from capacity_jax.schemes import SCHEMES


def secret(number):
    return number.to_bytes(32)


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(st.binary(min_size=1, max_size=40), st.integers(0, 700))
def test_an_identity_decodes_at_any_length_that_is_allowed(identity, spare):
    message = encode_identity(identity, shortest_message(len(identity)) + spare)
    assert decode_identity(message - 0.5, len(identity)) == identity


@pytest.mark.parametrize(("length", "error_rate"), [(256, 0.06), (1024, 0.22)])
def test_the_code_repairs_errors(length, error_rate):
    rng = np.random.default_rng(0)
    for identity in (rng.bytes(8) for _ in range(20)):
        received = encode_identity(identity, length) ^ (rng.random(length) < error_rate)
        assert decode_identity(received - 0.5, 8) == identity


@pytest.mark.parametrize("scheme", sorted(SCHEMES.keys() - {"spread"}))
def test_errors_on_an_innocent_model_are_fair_coins(scheme, clean, innocent, digits):
    keys = [keygen(clean, digits, "Zoë", scheme, length=128, secret=secret(number)) for number in range(40)]
    errors = np.array([verify(key, innocent, key.commitment).errors for key in keys])
    # A mask hashes the trained weights, so each machine's rounding tosses other coins.
    assert stats.binomtest(errors.sum(), 40 * 128).pvalue > 1e-5
    assert 1e-5 < stats.chi2.cdf(np.sum((errors - 64) ** 2 / 32), 40) < 1 - 1e-5


def test_triggers_chosen_to_spell_the_message_redraw_it(owned, innocent, digits):
    key, _ = owned("exponential")
    classes = innocent.predict(digits.inputs)
    spelling = digits.inputs[[np.flatnonzero(classes == answer)[0] for answer in key.scheme.answers(key.message)]]
    forged = dataclasses.replace(key, site=dataclasses.replace(key.site, triggers=spelling))
    assert (forged.scheme.read(innocent.predict(spelling)) == key.message).all()
    assert verify(forged, innocent, forged.commitment).p_value > 1e-3


def test_a_key_or_identity_that_does_not_match_the_commitment_is_rejected(owned):
    key, marked = owned("uchida")
    sites = [dataclasses.replace(key.site, length=127), dataclasses.replace(key.site, layers=key.site.layers[::-1])]
    changes = {
        "secret": secret(1),
        "identity": b"Eve",
        "scheme_name": "stdm",
        "clean_model": "0",
        "sigma": 1,
        "rounds": 3,
    }
    for name, value in [*changes.items(), *(("site", site) for site in sites)]:
        with pytest.raises(ValueError, match="does not match the commitment"):
            verify(dataclasses.replace(key, **{name: value}), marked, key.commitment)
    with pytest.raises(ValueError, match="identity 'Zoë', not 'Eve'"):
        verify(key, marked, key.commitment, identity="Eve")
    verdict = verify(key, marked, f"We publish {key.commitment.upper()}.\r\n", identity="Zoe\u0308")
    assert "outside timestamp" in str(verdict)


def test_key_files_are_private_whole_and_never_replaced(owned, tmp_path):
    key, marked = owned("content", "keys")
    key.save(path := tmp_path / "a.key")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert verify(Key.load(path), marked, key.commitment, vote="keys").errors == 0
    assert key.secret.hex() not in repr(key)
    with pytest.raises(FileExistsError):
        key.save(path)
    record = json.loads(path.read_text())
    record["claim"]["length"] -= 1
    for content, message in ((json.dumps(record), "damaged or was edited"), ("[1]", "not a model key"), ("{", "not a")):
        path.write_text(content)
        with pytest.raises(ValueError, match=message):
            Key.load(path)


def test_spare_copies_of_the_weights_leave_marked_and_an_optimisers_moments_stay(clean, digits):
    rng = np.random.default_rng(0)
    noise = jax.tree.map(lambda leaf: rng.normal(0, leaf.std(), leaf.shape).astype(np.float32), clean.params)
    averaged = jax.tree.map(lambda leaf, change: leaf + 0.2 * change, clean.params, noise)
    state = Classifier(
        lambda tree, x: clean.apply(tree["model"]["live"], x),
        {"model": {"live": clean.params, "averaged": averaged}, "moments": (noise,)},
    )
    key = keygen(state, digits, "Zoë", "uchida", length=128, secret=secret(0))
    released = embed(state, key, digits).params
    assert verify(key, state.replace(params={"model": {"live": released["model"]["averaged"]}}), key.commitment)
    jax.tree.map(np.testing.assert_array_equal, released["moments"], (noise,))


def test_unfit_suspects_are_refused_and_weights_alone_will_do(owned, resnet, perceptron):
    key, marked = owned("uchida")
    for tree in (marked.params["params"], {"state": marked.params}):
        assert verify(key, Classifier.of_weights(tree), key.commitment)
    name = key.site.layers[0].name
    for suspect, message in (
        (resnet, "another architecture"),
        (marked.with_leaves({name: marked.kernels[name] * np.nan}), "NaN"),
        (marked.predict, "labels cannot show"),
    ):
        with pytest.raises(ValueError, match=message):
            verify(key, suspect, key.commitment)
    key, marked = owned("content")
    for suspect, message in ((perceptron(classes=7), "7 classes"), (lambda x: [11] * len(x), "number from 0 to 9")):
        with pytest.raises(ValueError, match=message):
            verify(key, suspect, key.commitment)
    assert verify(key, marked.logits, key.commitment) == verify(key, marked, key.commitment)


def test_alignment_undoes_reordering_negating_and_scaling_and_leaks_nothing(resnet, digits):
    key = keygen(resnet, digits, "Zoë", "uchida", length=128, secret=secret(0))
    marked, wiring = embed(resnet, key, digits, EmbedSettings(steps=10)), trace_wiring(resnet, digits.sample)
    name, rng = key.site.layers[0].name, np.random.default_rng(0)
    flipped = negated(marked, wiring, name, digits.inputs[:8])
    assert verify(key, flipped, key.commitment).errors == 128
    scaled = marked.with_leaves({name: marked.kernels[name] * rng.choice([-3, -1, 0.5, 2], 64)})
    for disguised in (permuted(flipped, wiring, rng), permuted(scaled, wiring, rng)):
        assert not verify(key, disguised, key.commitment)
        assert verify(key, Classifier.of_weights(disguised.params), key.commitment, align_to=resnet).errors == 0

    with pytest.raises(ValueError, match="not the clean one"):
        verify(key, flipped, key.commitment, align_to=marked)
    innocent = train_on_digits(digits, seed=1)
    keys = [dataclasses.replace(key, secret=secret(number)) for number in range(20)]
    errors = sum(verify(key, innocent, key.commitment, align_to=resnet).errors for key in keys)
    assert stats.binomtest(errors, 20 * 128).pvalue > 1e-3


@pytest.fixture(scope="module")
def remote(owned, tmp_path_factory):
    """A key, the verdict on its marked model, and that model's label for each exported file."""
    (key, marked), folder = owned("content"), tmp_path_factory.mktemp("remote") / "triggers"
    export_triggers(key, folder)
    names = [line.rstrip(",") for line in (folder / "labels.csv").read_text().split()[1:]]
    pictures = np.stack([Image.open(folder / name) for name in names])[..., None]
    assert (pictures == np.load(folder / "triggers.npy")).all()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    return key, verify(key, marked, key.commitment), list(zip(names, marked.predict(pictures).tolist(), strict=True))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("trigger,label\n", "{},{}\n"),
        ("\ufeffTrigger;Label\r\n", "{};{}.0\r\n"),
        ("sep=;\nAnswers;;\n\nlabel ;note; trigger\n", '"{1},0";x;C:\\asked\\{0}\n;;\n'),
        ("trigger\tlabel\r", " {} \t {} \r"),
    ],
)
def test_labels_from_a_spreadsheet_give_the_same_verdict(header, row, remote, tmp_path):
    key, verdict, rows = remote
    (tmp_path / "labels.csv").write_bytes((header + "".join(row.format(*each) for each in rows[::-1])).encode())
    assert verify(key, tmp_path / "labels.csv", key.commitment) == verdict


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("{first},11", "line 44: .* is repeated"),
        ("t000000-0001.png,1", "line 44: .* is not a trigger of this key"),
        ("{last},3,5", "more cells than the header"),
    ],
)
def test_bad_label_rows_are_named(last, message, remote, tmp_path):
    key, _, rows = remote
    lines = [
        "trigger,label",
        *(f"{name},{label}" for name, label in rows[:-1]),
        last.format(first=rows[0][0], last=rows[-1][0]),
    ]
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    with pytest.raises(ValueError, match=message):
        verify(key, tmp_path / "labels.csv", key.commitment)
