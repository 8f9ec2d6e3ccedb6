"""The files in `format_1` stand for those that users have stored. Never make them again to pass a test."""

import json
import shutil
import uuid
from pathlib import Path

import pytest
from skimage import data

import hiwl_jax
from capacity_jax import Key, SmallResNet, load_model, verify
from capacity_jax.demo import load_digits
from capacity_jax.models.training import train_classifier
from capacity_jax.settings import TrainingSettings
from hiwl_jax.training import PRESETS, train
from hiwl_jax.training.data import Source

pytestmark = pytest.mark.usefixtures("quick_compiling")
STORED = Path(__file__).parent / "format_1"
COMMITMENTS = json.loads((STORED / "models/commitments.json").read_text())


def apply(params, x):
    return (x.reshape(len(x), -1) @ params["hidden"]).clip(0) @ params["last"]


def verdict(scheme, suspect=None, **options):
    key, suspect = Key.load(STORED / f"models/{scheme}.key"), suspect or load_model(STORED / "models" / scheme, apply)
    return verify(key, suspect, COMMITMENTS[scheme], **options)


@pytest.mark.parametrize(
    ("name", "key", "payload"),
    [
        ("public_text.jpg", None, "© Zoë 2027"),
        ("keyed_uuid.jpg", "owner.key", uuid.UUID("0f8fad5b-d9cb-469f-a165-70867728950e")),
        ("short_key_bytes.jpg", b"correct horse", b"\x00\xff\x10"),
    ],
)
def test_marked_pictures_read(name, key, payload):
    marker = hiwl_jax.Watermarker(hiwl_jax.load_key(STORED / "pictures" / key) if isinstance(key, str) else key)
    reading = marker.read((STORED / "pictures" / name).read_bytes())
    assert (reading.payload, reading.public) == (payload, key is None)


@pytest.mark.parametrize("scheme", ["uchida", "stdm", "mtlsign", "content", "exponential", "frontier"])
def test_marked_models_verify(scheme):
    found = verdict(scheme)
    assert (found.errors, found.recovered) == (0, "Zoë".encode())


def test_a_keys_generator_still_votes():
    assert verdict("frontier", vote="keys", significance=1e-6)


def test_a_label_file_verifies():
    assert verdict("content", STORED / "models/content.csv").errors == 0


def test_a_picture_models_run_resumes(tmp_path):
    cup, folder = data.coffee(), shutil.copytree(STORED / "training/run", tmp_path / "run")
    expected = pytest.approx(json.loads((STORED / "training/finished.json").read_text())["logits"], abs=0.03)
    assert hiwl_jax.load(folder).logits(cup[None, :32, :32])[0] != expected
    assert train(*PRESETS["deep-smoke"], Source(1, lambda _: cup), folder).logits(cup[None, :32, :32])[0] == expected
    assert len((folder / "metrics.jsonl").read_text().splitlines()) == 1


def test_a_classifiers_run_resumes(tmp_path):
    network, folder = SmallResNet(widths=(4, 8)), shutil.copytree(STORED / "models/run", tmp_path / "run")
    halfway, settings = load_model(folder, network), TrainingSettings(epochs=2, shift=0, mirror=False)
    finished = train_classifier(network, load_digits()[0], settings, folder)
    assert [json.loads(line)["step"] for line in (folder / "metrics.jsonl").read_text().splitlines()] == [20]
    for name, kernel in finished.kernels.items():
        assert 0 < abs(kernel - halfway.kernels[name]).max() < 10 * settings.learning_rate
