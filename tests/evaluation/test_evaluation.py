import json
import subprocess
import sys

import numpy as np
import pytest
import scipy.linalg
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from hiwl_jax.distortions import TABLE_1
from hiwl_jax.evaluation import SUITES, evaluate
from hiwl_jax.evaluation.edits import Trial
from hiwl_jax.metrics import quality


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


def test_pixel_quality_matches_scikit_image(crops, marked):
    options = {"channel_axis": -1, "gaussian_weights": True, "use_sample_covariance": False}
    assert quality.pixel_quality(crops, marked) == pytest.approx(
        {
            "psnr": peak_signal_noise_ratio(crops, marked),
            "ssim": np.mean([structural_similarity(a, b, **options) for a, b in zip(crops, marked, strict=True)]),
            "apd": np.abs(marked.astype(int) - crops).mean(),
        },
        abs=1e-4,
    )


def test_frechet_distance_matches_the_textbook_formula():
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(200, 6)), rng.normal(1, 1, (150, 6)) @ rng.normal(size=(6, 6))
    a, b = np.cov(first.T), np.cov(second.T)
    expected = np.sum((first.mean(0) - second.mean(0)) ** 2) + np.trace(a + b - 2 * scipy.linalg.sqrtm(a @ b))
    assert quality.frechet_distance(first, second) == pytest.approx(expected)
    assert quality.frechet_distance(first[:3], first[:3]) == pytest.approx(0, abs=1e-9)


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


def test_the_demo_reads_its_message_back(tmp_path):
    command = [sys.executable, "-m", "experiments.hiwl_demo", f"--output={tmp_path}/demo.png"]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    assert sum(line.endswith("64/64 bits  b'my photo'") for line in lines) >= 6
    assert Image.open(tmp_path / "demo.png").width > 1000
