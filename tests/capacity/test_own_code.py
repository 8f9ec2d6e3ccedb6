"""Users' own models, schemes and attacks, named by import path."""

import json
import sys
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

from capacity_jax import load_model, save_model
from capacity_jax.cli import main
from capacity_jax.schemes import SCHEMES

LANGUAGE_MODEL = """
import jax
from flax import nnx

class Block(nnx.Module):
    def __init__(self, rngs):
        self.up, self.down = nnx.Linear(32, 128, rngs=rngs), nnx.Linear(128, 32, rngs=rngs)

class Model(nnx.Module):
    def __init__(self, rngs):
        self.tokens, self.head = nnx.Embed(50, 32, rngs=rngs), nnx.Linear(32, 50, rngs=rngs)
        self.blocks = nnx.vmap(lambda key: Block(nnx.Rngs(key)))(jax.random.split(rngs(), 3))
        self.dropout = nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, tokens):
        layer = nnx.scan(lambda x, block: x + block.down(nnx.gelu(block.up(x))), out_axes=nnx.Carry)
        return self.head(layer(self.dropout(self.tokens(tokens)), self.blocks))
"""
EXTENSIONS = """
from capacity_jax.schemes.uchida import Uchida

class Mine(Uchida):
    name = "mine"

def negate(situation):
    yield situation.model.with_leaves({name: -kernel for name, kernel in situation.model.kernels.items()})

def apply(params, x):
    x = x.reshape(len(x), -1)
    for name, layer in params["params"].items():
        x = x.clip(0) @ layer["kernel"] + layer["bias"]
    return x
"""


@pytest.fixture
def capacity(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def run(line, status=0):
        found, output, error = main(line.split()), *capsys.readouterr()
        assert found == status, error
        return output.strip() or error

    return run


@pytest.mark.parametrize("scheme", ["spread", "uchida"])
def test_an_nnx_language_model_under_scan_is_marked_attacked_and_estimated(scheme, capacity):
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
    Path("language.py").write_text(LANGUAGE_MODEL)
    exec(LANGUAGE_MODEL, names := {})
    model, tokens = names["Model"](nnx.Rngs(5)), np.random.default_rng(0).integers(50, size=(200, 6))
    with ocp.StandardCheckpointer() as writer:
        writer.save(Path("clean").resolve(), state := nnx.state(model))
    model.eval()
    np.testing.assert_allclose(
        load_model("clean", "language:Model").logits(tokens.astype("i4")), model(tokens)[:, -1], atol=1e-5
    )
    np.savez("text", inputs=tokens, labels=model(tokens)[:, -1].argmax(-1))

    code = "--model language:Model --data text.npz"
    commitment = capacity(f"keygen my.key --identity us --scheme {scheme} --length 64 {code} --checkpoint clean")
    assert "Its class changed" in capacity(
        f"embed --key my.key {code} --checkpoint clean --output marked --steps 2 --max-change 1"
    )
    with ocp.StandardCheckpointer() as reader:
        assert jax.tree.structure(reader.restore(Path("marked").resolve(), state)) == jax.tree.structure(state)
    capacity(f"verify --key my.key --commitment {commitment} --checkpoint marked")
    attacks = (
        "--align-to clean --attacks permutation,neuron-pruning,fine-tuning --seeds 1 --learning-rates 0.01 --steps 3"
    )
    capacity(f"estimate --key my.key {code} --test-data text.npz --checkpoint marked {attacks} --output report")
    (found,) = json.loads(Path("report/capacity.json").read_text())["estimates"]
    assert not found["not_applied"]
    assert found["summary"]["permutation"]["capacity"][0]["worst"] == 64
    assert "triggers are pictures" in capacity(
        f"keygen b.key --identity us --scheme content {code} --checkpoint clean", 2
    )


def test_a_users_own_scheme_and_attack_are_named_by_import_path(capacity, clean, digits, monkeypatch):
    monkeypatch.setitem(SCHEMES, "mine", None)
    Path("extensions.py").write_text(EXTENSIONS)
    save_model(clean, "clean")
    np.savez("digits", inputs=digits.inputs, labels=digits.labels)
    code, scheme = "--model extensions:apply --data digits.npz", "--scheme extensions:Mine"
    commitment = capacity(f"keygen my.key --identity us --length 64 {scheme} {code} --checkpoint clean")
    capacity(f"embed --key my.key {scheme} {code} --checkpoint clean --output marked")
    estimate = f"estimate --key my.key {scheme} {code} --test-data digits.npz --checkpoint marked --output report"
    capacity(f"{estimate} --attacks extensions:negate")
    (curve,) = json.loads(Path("report/capacity.json").read_text())["estimates"][0]["curves"]
    assert (curve["attack"], curve["points"][-1]["error_rate"]) == ("extensions:negate", 1)

    verify = f"verify --key my.key --commitment {commitment} --checkpoint marked"
    assert "Marked by" in capacity(f"{verify} {scheme}")
    monkeypatch.delitem(SCHEMES, "mine")
    assert "--scheme module:Class" in capacity(verify, 2)
