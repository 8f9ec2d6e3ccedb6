"""A marked model is never cleared for how it was stored or named, and only a real verdict exits 0 or 1."""

import sys
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from PIL import Image

from capacity_jax import Classifier, Data, embed, export_triggers, keygen, load_data, load_model, save_model, verify
from capacity_jax.cli import main

CODE = """
def apply(params, x):
    layers, x = params["params"], x.reshape(len(x), -1)
    for name in ("Dense_0", "Dense_1"):
        x = (x @ layers[name]["kernel"] + layers[name]["bias"]).clip(0)
    return x @ layers["Dense_2"]["kernel"] + layers["Dense_2"]["bias"]
"""


@pytest.fixture
def status(tmp_path, monkeypatch):
    """The exit status of `capacity verify`, in a folder that has the perceptron's code."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("perceptron.py").write_text(CODE)

    def run(key, arguments):
        Path("a.key").unlink(missing_ok=True)
        key.save("a.key")
        return main(["verify", "--key", "a.key", "--commitment", key.commitment, *arguments.split()])

    return run


def save(folder, tree):
    with ocp.PyTreeCheckpointer() as writer:
        writer.save(Path(folder).resolve(), tree)


def label_file(key, labels, folder):
    export_triggers(key, folder / "asked")
    header, *rows = (folder / "asked/labels.csv").read_text().split()
    (path := folder / "labels.csv").write_text(
        "\n".join([header, *map("{}{}".format, rows, labels, strict=False)]), "utf-8"
    )
    return path


@pytest.mark.parametrize("names", [[*"123456789", "blank"], sorted(map(str, range(1, 11))), [*"01234567", "08", "é"]])
def test_class_names_that_look_like_numbers_are_read_both_ways(names, clean, digits, tmp_path):
    for index in range(200):
        (folder := tmp_path / "train" / names[digits.labels[index]]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(digits.inputs[index, ..., 0]).save(folder / f"{index}.png")
    key = keygen(clean, load_data(tmp_path / "train"), "Zoë", "content", length=128)
    classes = key.scheme.answers(key.message)
    named = np.array(sorted(names))[classes]
    assert verify(key, label_file(key, named, tmp_path), key.commitment).errors == 0
    for answers in (named, classes, classes + 1):
        assert verify(key, lambda _, answers=answers: answers, key.commitment).errors == 0


@pytest.mark.parametrize("scheme", ["uchida", "mtlsign", "content"])
def test_every_tree_of_a_checkpoint_is_read_and_paid_for(scheme, owned, innocent, status):
    key, marked = owned(scheme)
    moments = jax.tree.map(np.zeros_like, marked.params["params"])
    save("pair", {"student": innocent.params, "teacher": marked.params})
    save("state", {"params": innocent.params["params"], "ema": marked.params["params"], "mu": moments})
    save("others", {"student": innocent.params, "teacher": jax.tree.map(np.negative, innocent.params)})
    with ocp.CheckpointManager(Path("run").resolve()) as manager:
        items = {"model": marked.params, "opt_1": {"params": moments}}
        manager.save(3, args=ocp.args.Composite(**{name: ocp.args.StandardSave(tree) for name, tree in items.items()}))
    statuses = [
        status(key, f"--model perceptron:apply --checkpoint {each}") for each in ("pair", "state", "run", "others")
    ]
    assert statuses == [0, 0, 0, 1]
    assert verify(key, load_model("pair", "perceptron:apply"), key.commitment).p_value == 2 * 2.0**-128


@pytest.mark.parametrize("scheme", ["uchida", "stdm", "content"])
def test_an_int8_suspect_gets_a_verdict(scheme, owned, innocent, status):
    key, marked = owned(scheme)

    def quantised(model, layout):
        layers = {}
        for name, layer in model.params["params"].items():
            scale = np.abs(layer["kernel"]).max(0) / 127
            layers[name] = {"bias": layer["bias"]} | layout(np.rint(layer["kernel"] / scale).astype(np.int8), scale)
        return {"params": layers}

    save("beside", quantised(marked, lambda whole, scale: {"kernel": whole, "kernel_scale": scale}))
    save("inside", quantised(marked, lambda whole, scale: {"kernel": {"q": whole, "scale": scale}}))
    save("innocent", quantised(innocent, lambda whole, scale: {"kernel": whole, "scale": scale}))
    save("unscaled", quantised(marked, lambda whole, _: {"kernel": whole}))
    *statuses, unscaled = (
        status(key, f"--model perceptron:apply --checkpoint {each}")
        for each in ("beside", "inside", "innocent", "unscaled")
    )
    assert statuses == [0, 0, 1]
    assert unscaled != 1


@pytest.mark.parametrize("body", ["raise KeyError('quota')", "raise SystemExit(1)", "raise SystemExit(0)"])
def test_a_crash_is_no_verdict(body, owned, status, capsys):
    Path("api.py").write_text(f"def classify(pictures): {body}")
    assert status(owned("content")[0], "--predict api:classify") == 2
    assert capsys.readouterr().err.count("\n") == 1


@pytest.mark.parametrize("odd", ["", "error 500", "2.5", "99"])
def test_one_odd_label_is_left_out(odd, owned, tmp_path):
    key, marked = owned("content")
    labels = [odd, *marked.predict(key.site.triggers)[1:]]
    verdict = verify(key, label_file(key, labels, tmp_path), key.commitment)
    assert (verdict.p_value, verdict.unanswered, verdict.recovered) == (2.0**-125, 3, key.identity)


def test_a_function_may_leave_triggers_unanswered_but_not_nearly_all(owned):
    key, marked = owned("content")
    scores = marked.logits(key.site.triggers)
    for answers in ([None, *scores.argmax(-1)[1:]], [None, *scores[1:]], np.r_[scores[:1] * np.nan, scores[1:]]):
        assert verify(key, lambda _, answers=answers: answers, key.commitment).p_value == 2.0**-125
    with pytest.raises(ValueError, match="gave 30 of the 128 bits, too few"):
        verify(key, lambda _: [*scores.argmax(-1)[:10], *[None] * 33], key.commitment)


@pytest.mark.parametrize("scheme", ["uchida", "content"])
def test_text_infinity_and_a_typed_key_beside_the_weights_are_kept_and_block_nothing(scheme, clean, digits, tmp_path):
    extras = {"run": "baseline", "best_loss": np.inf, "mask": np.triu(np.full((4, 4), -np.inf, "f"), 1)}
    save(tmp_path / "clean", clean.params | extras | {"rng": jax.random.key(7)})
    model = load_model(tmp_path / "clean", lambda tree, x: clean.apply({"params": tree["params"]}, x))
    key = keygen(model, Data(digits.inputs), "Zoë", scheme, length=96, secret=bytes(32))
    save_model(embed(model, key, digits), tmp_path / "marked")
    marked = load_model(tmp_path / "marked", model.apply)
    assert verify(key, marked, key.commitment).errors == 0
    assert marked.params["rng"] == jax.random.key(7)
    np.testing.assert_equal({name: marked.params[name] for name in extras}, extras)


def test_one_nan_in_a_kernel_that_is_read_blocks_nothing(owned):
    key, marked = owned("uchida")
    name = key.site.layers[0].name
    damaged = marked.with_leaves({name: marked.kernels[name].at[0, 0].set(np.nan)})
    assert verify(key, Classifier.of_weights(damaged.params), key.commitment)


@pytest.mark.parametrize("significance", [0.999, 0.05, 0, np.nan, 1e-60])
def test_a_threshold_that_any_model_or_none_would_meet_is_refused(significance, owned):
    key, marked = owned("uchida")
    with pytest.raises(ValueError, match=r"at most 0\.01|too few for any verdict"):
        verify(key, marked, key.commitment, significance=significance)


@pytest.mark.parametrize("module", ["experiments.mine", "capacity_tests.regular", "signal"])
def test_the_users_own_module_wins_over_an_installed_namesake(module, owned, status):
    key, marked = owned("content")
    path, installed = Path(*module.split(".")).with_suffix(".py"), sys.modules.get(module)
    path.parent.mkdir(exist_ok=True)
    path.write_text(CODE)
    if "regular" in module:
        path.with_name("__init__.py").touch()
    save_model(marked, "marked")
    assert status(key, f"--model {module}:apply --checkpoint marked") == 0
    assert installed in (None, sys.modules.get(module))
