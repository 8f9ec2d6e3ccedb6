import numpy as np
import pytest
import scipy.linalg
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from hiwl_jax.metrics import quality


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
