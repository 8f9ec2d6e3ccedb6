"""The five quality measures of the paper's Table 2, between uint8 covers and marked images."""

import functools
from collections.abc import Callable
from typing import Any

import dm_pix
import flax.linen as nn
import jax
import numpy as np

from hiwl_jax.metrics.inception import Inception, load_inception_params
from hiwl_jax.metrics.lpips import Lpips, load_lpips_params
from hiwl_jax.networks.base import Params
from watermark_common.batching import in_batches

_CHUNK = 8


def _each(function: Callable[..., Any], *images: np.ndarray) -> np.ndarray:
    with jax.default_matmul_precision("highest"):  # So that a score is the same on any device.
        return in_batches(lambda rows: function(*(batch[rows] / 255 for batch in images)), len(images[0]), _CHUNK)


def psnr(covers: np.ndarray, marked: np.ndarray) -> float:
    """The peak signal-to-noise ratio in dB, of the whole set's mean squared error.

    >>> covers = np.zeros((1, 16, 16, 3), np.uint8)
    >>> round(psnr(covers, covers + 1), 2)
    48.13
    """
    squared_error = _each(lambda a, b: np.mean((a - b) ** 2, (1, 2, 3)), covers, marked).mean()
    return float(-10 * np.log10(squared_error)) if squared_error else np.inf


def pixel_quality(covers: np.ndarray, marked: np.ndarray) -> dict[str, float]:
    """PSNR, mean SSIM, and the average pixel difference in levels."""
    return {
        "psnr": psnr(covers, marked),
        "ssim": float(_each(jax.jit(dm_pix.ssim), covers, marked).mean()),
        "apd": float(255 * _each(lambda a, b: np.mean(np.abs(a - b), (1, 2, 3)), covers, marked).mean()),
    }


@functools.cache
def _pretrained(network: type[nn.Module], load_params: Callable[[], Params]) -> Callable[..., Any]:
    return functools.partial(jax.jit(network().apply), load_params())


def lpips(covers: np.ndarray, marked: np.ndarray) -> float:
    """The mean LPIPS-VGG distance (Zhang et al., 2018). It needs the `perceptual` extra."""
    return float(_each(_pretrained(Lpips, load_lpips_params), covers, marked).mean())


def frechet_distance(first: np.ndarray, second: np.ndarray) -> float:
    """The squared Fréchet distance between the Gaussians fitted to two sets of features (N, D).

    >>> features = np.random.default_rng(0).normal(size=(50, 4))
    >>> round(frechet_distance(features, features + 3), 6)
    36.0
    """
    centred = [(each - each.mean(0)) / np.sqrt(len(each) - 1) for each in (first.astype(float), second.astype(float))]
    # The trace of the root of the covariances' product, without the root, which is unstable when N is below D.
    factors = [np.linalg.qr(each).R for each in centred]
    overlap = np.linalg.norm(factors[0] @ factors[1].T, "nuc")
    return float(np.sum((first.mean(0) - second.mean(0)) ** 2) + sum(np.sum(each**2) for each in centred) - 2 * overlap)


def fid(covers: np.ndarray, marked: np.ndarray) -> float:
    """The Fréchet Inception distance. It falls as a set grows, so compare it only between sets of one size."""
    if len(covers) < 2:
        raise ValueError(f"Got {len(covers)} image; FID needs at least 2.")
    features = _pretrained(Inception, load_inception_params)
    return frechet_distance(_each(features, covers), _each(features, marked))


def measure_quality(covers: np.ndarray, marked: np.ndarray, *, with_lpips: bool, with_fid: bool) -> dict[str, float]:
    """`pixel_quality`, and LPIPS and FID if they are asked for."""
    learned = {"lpips": lpips} if with_lpips else {}
    learned |= {"fid": fid} if with_fid else {}
    return pixel_quality(covers, marked) | {name: measure(covers, marked) for name, measure in learned.items()}
