import io
import json
import subprocess
import sys

import numpy as np
import pytest
import scipy.ndimage
from PIL import Image

from hiwl_jax.cli import main
from hiwl_jax.distortions import TABLE_1
from hiwl_jax.evaluation import SUITES, evaluate, mark
from hiwl_jax.evaluation.edits import Trial


@pytest.mark.parametrize("suite", ["released", "printed"])
def test_each_edit_of_table_1_changes_the_image_and_not_its_input(suite, marked, crops):
    assert list(SUITES[suite]) == list(TABLE_1)
    before = marked[0].copy(), crops.copy()
    for name, edit in SUITES[suite].items():
        edited = edit(Trial(marked[0], crops[0], crops[1], np.random.default_rng(0)))
        assert (edited.dtype, edited.shape) == (np.uint8, (128, 128, 3)), name
        assert np.mean(edited != marked[0]) > 0.1, name
    assert (before[0] == marked[0]).all()
    assert (before[1] == crops).all()


def edited(name, suite="released", marked=None):
    """A black picture unless another is given. Its cover is at level 100, and the unrelated picture at 200."""
    black, cover, other = (np.full((128, 128, 3), level, np.uint8) for level in (0, 100, 200))
    return SUITES[suite][name](Trial(black if marked is None else marked, cover, other, np.random.default_rng(0)))


@pytest.mark.parametrize(
    ("name", "share"), [("dropout", 0.3), ("occlusion", 0.25), ("pip", 0.75), ("padding", 1 - (128 / 226) ** 2)]
)
def test_an_edit_replaces_the_share_of_the_picture_that_table_1_gives(name, share):
    assert np.mean(edited(name) != 0) == pytest.approx(share, abs=0.01)


def test_other_edits_have_their_documented_strengths(crops):
    grey, photo = np.full((128, 128, 3), 128, np.uint8), crops[0]
    columns = np.broadcast_to(np.arange(128, dtype=np.uint8)[:, None], grey.shape).copy()
    assert edited("gaussian_noise", "released", grey).var() == pytest.approx(10, rel=0.05)
    assert edited("gaussian_noise", "printed", grey).std() == pytest.approx(10, rel=0.05)
    assert np.ptp(edited("crop", marked=columns)) == pytest.approx(0.7 * 128, abs=2)
    top, bottom = edited("shear", marked=columns)[[0, -1], 64, 0].astype(int)
    assert abs(top - bottom) == pytest.approx(127 * np.tan(np.radians(30)), abs=1)
    assert (edited("rotate", "printed", photo) == photo[::-1, ::-1]).all()
    for suite, size in (("released", 7), ("printed", 11)):
        expected = scipy.ndimage.median_filter(photo, (size, size, 1), mode="nearest")
        assert (edited("median_filter", suite, photo) == expected).all()
    Image.fromarray(photo).save(file := io.BytesIO(), "JPEG", quality=50)
    assert (edited("jpeg", "printed", photo) == np.asarray(Image.open(file))).all()


class FirstPixels:
    """A mark that is easy to reason about: bit i raises or lowers the first row's pixel i, from mid-grey."""

    def residual(self, bits, reference=None):
        residual = np.zeros((128, 128, 3))
        residual[0, : len(bits)] = (20 * bits - 10)[:, None] * (1 if reference is None else 2)
        return residual

    def decode(self, images):
        return images[:, 0, :4, 0] > 128


def test_each_cover_gets_its_own_message_and_is_read_after_the_edit():
    covers, messages = np.full((2, 128, 128, 3), 128, np.uint8), np.array([[1, 0, 0, 0], [0, 1, 1, 0]], bool)
    marked, latent = (mark(FirstPixels(), covers, messages, references) for references in (None, covers))
    assert (marked.max(), latent.max()) == (138, 148)
    scores = evaluate(FirstPixels(), covers, marked, messages, suites=["mild"])["accuracy"]["mild"]
    assert (scores["none"], scores["brightness"]) == (100, 100 * 3 / 8)  # Brighter, every bit reads as 1.
    assert scores.pop("mean") == pytest.approx(np.mean(list(scores.values())))


def test_unmarked_images_score_at_chance(model, crops, bits):
    assert evaluate(model, crops[:3], crops[:3], bits, suites=["mild"])["accuracy"]["mild"]["mean"] == pytest.approx(
        50, abs=10
    )


def test_the_launcher_scores_the_shipped_model(photo_folder, tmp_path):
    command = [sys.executable, "-m", "experiments.hiwl_evaluate", f"--data={photo_folder}", f"--output={tmp_path}"]
    table = subprocess.run([*command, "--limit=4"], check=True, capture_output=True, text=True).stdout
    results = json.loads((tmp_path / "scores.json").read_text())["results"]
    for mode in ("single-shot", "latent"):
        assert results[mode]["accuracy"]["released"]["mean"] > 97
        assert results[mode]["quality"]["psnr"] > 37.86
        assert f"{results[mode]['accuracy']['printed']['mean']:.2f}" in table
    assert min(Image.open(tmp_path / "samples.png").size) > 4 * 128


def test_the_command_applies_its_strength_and_spares_its_pictures(photo_folder, tmp_path, capsys):
    def psnr(strength):
        arguments = f"--data={photo_folder}", f"--output={tmp_path}", "--suites=", "--modes=single-shot", "--limit=2"
        assert main(["evaluate", *arguments, f"--strength={strength}"]) == 0
        return json.loads((tmp_path / "scores.json").read_text())["results"]["single-shot"]["quality"]["psnr"]

    assert psnr(1) - psnr(2) == pytest.approx(20 * np.log10(2), abs=0.2)
    assert main(["evaluate", f"--data={tmp_path}", f"--output={tmp_path}"]) == 2
    assert "also an input" in capsys.readouterr().err
