import json
import sys
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from PIL import Image

from capacity_jax import Classifier, Key, SmallResNet, load_model, save_model
from capacity_jax.cli import main

MODEL = "--model their_model:network --data train.npz"


@pytest.fixture
def capacity(resnet, digits, test_digits, tmp_path, monkeypatch, capsys):
    """Runs the command in a folder that holds a user's model, training state and data."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("their_model.py").write_text("import capacity_jax\nnetwork = capacity_jax.SmallResNet(widths=(32, 64))")
    with ocp.StandardCheckpointer() as writer:
        writer.save(tmp_path / "clean", resnet.params | {"averaged": resnet.params["params"]})
    for name, data in (("train", digits), ("test", test_digits)):
        np.savez(name, inputs=data.inputs, labels=data.labels)

    def run(line):
        return main(line.split()), *capsys.readouterr()

    return run


def test_plan_prints_unrounded_json(capacity):
    status, output, _ = capacity("plan --identity-bits 1024 --max-drop 0.03 --classes 10 --samples 100000 --json")
    assert (status, json.loads(output)) == (0, pytest.approx({"closed_form": 1087.6366, "exact": 1151.5871}, abs=1e-4))


def test_an_owner_marks_verifies_and_estimates(capacity):
    status, commitment, _ = capacity(
        f"keygen my.key {MODEL} --checkpoint clean --identity Zoë --length 128 --scheme uchida"
    )
    Path("published.txt").write_text(commitment, "utf-16")
    assert status == 0
    status, output, _ = capacity(f"embed --key my.key {MODEL} --checkpoint clean --output marked --test-data test.npz")
    saved = load_model("marked").params
    assert status == 0
    jax.tree.map(np.testing.assert_array_equal, saved["averaged"], saved["params"])
    assert "0 errors in 128 bits" in output
    verify = "verify --key my.key --commitment published.txt --checkpoint"
    status, output, _ = capacity(f"{verify} marked --json --vote weights")
    assert (status, json.loads(output)["recovered"]) == (0, "Zoë")
    assert capacity(f"{verify} clean")[0] == 1

    estimate = f"estimate {MODEL} --test-data test.npz --seeds 2 --steps 4 --attacks permutation,cheapest-bits"
    status, output, _ = capacity(
        f"{estimate} --checkpoint clean --scheme uchida --lengths 64,128 --identity-bits 32 --output lengths"
    )
    assert status == 0
    assert "Necessary length for Δ = 3 points (worst of all): none" in output
    report = json.loads(Path("lengths/capacity.json").read_text())
    assert [each["summary"]["permutation"]["capacity"][0]["worst"] for each in report["estimates"]] == [64, 128]
    assert Image.open("lengths/capacity.png").width > 800

    for line, message in (
        (f"keygen my.key {MODEL} --checkpoint clean --identity A", "Replacing a key"),
        (f"embed --key my.key {MODEL} --checkpoint clean --output marked", "marked exists"),
        (f"keygen new.key {MODEL} --checkpoint clean --identity A --length 16000", "too many"),
        (f"keygen new.key {MODEL} --checkpoint . --identity A --model capacity_jax:SmallResNet", "name the folder"),
        (f"keygen new.key {MODEL} --checkpoint clean --identity A --model capacity_jax:SmallResNet", "does not run"),
        (f"keygen new.key {MODEL} --checkpoint clean --identity A --model no.such:thing", "Cannot load"),
        (f"{verify} marked --commitment {'0' * 64}", "does not match the commitment"),
        (f"{verify} marked --commitment missing.txt", "No such file or directory: missing.txt"),
        (f"{verify} marked --key train.npz", "not a model key"),
        (f"{verify} marked --vote keys", "no generator"),
        (f"{verify} nowhere", "not a folder"),
        ("export-triggers --key my.key --output asked", "labels cannot show"),
        (f"{estimate} --checkpoint marked --key my.key --output other --attacks magic", "no attack 'magic'"),
        ("plan --identity-bits 64 --max-drop 3 --classes 10 --samples 9", "such as 0.03"),
    ):
        status, output, error = capacity(line)
        assert (status, output, error.count("\n")) == (2, "", 1)
        assert message in error


@pytest.mark.parametrize("channels", [1, 3])
def test_grey_pictures_get_the_channels_that_the_model_takes(capacity, digits, channels):
    Path("scans").mkdir()
    Image.fromarray(digits.inputs[0, ..., 0]).save("scans/0.png")
    Path("linear.py").write_text(
        "def apply(params, x): return x.reshape(len(x), -1) @ params['first'] @ params['last']"
    )
    rng = np.random.default_rng(0)
    params = {"first": rng.normal(size=(64 * channels, 100)), "last": rng.normal(size=(100, 10))}
    save_model(Classifier.of_weights(params), "weights")
    line = "keygen a.key --model linear:apply --checkpoint weights --data scans --identity A --length 64 --layers last"
    assert capacity(f"{line} --scheme uchida")[0] == 0
    assert Key.load("a.key").site.input_shape == (8, 8, channels)


def test_the_demo_catches_the_thief_and_clears_the_innocent(capacity):
    status, output, _ = capacity("demo")
    assert status == 0
    assert output.index("The identity decodes exactly") < output.index("No mark of")
    assert Path("output/capacity-demo/capacity.png").exists()


def test_train_saves_a_checkpoint_that_is_as_accurate_as_it_says(capacity, test_digits):
    line = "train --data train.npz --test-data test.npz --output run --network tiny --epochs 4 --shift 0 --no-mirror"
    status, output, _ = capacity(line)
    accuracy = test_digits.right(load_model("run", SmallResNet(widths=(8, 16)))).mean()
    assert (status, output) == (0, f"Test accuracy is {accuracy:.2%}.\n")
    assert accuracy > 0.2
