"""Attacks that estimate a picture's mark without its key, to erase it or to copy it onto another picture."""

import collections
from typing import Any

import cv2
import numpy as np
from tqdm import tqdm

from hiwl_jax.colour import RGB_TO_OPPONENT
from hiwl_jax.evaluation.scores import add_each
from hiwl_jax.mark.layout import tile_period
from hiwl_jax.mark.watermarker import Watermarker
from hiwl_jax.masking import texture_mask
from hiwl_jax.metrics.quality import psnr
from hiwl_jax.model import Model
from hiwl_jax.search import coordinates
from hiwl_jax.search.candidates import Survey, view_at

GAINS = 1.0, 1.5, 2.0  # An attacker cannot test a guess, so each is reported on its own.
_PAYLOAD, _OTHER_PAYLOAD = "first", "second"


def _detail(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The image without its coarse content, in opponent colours, and weights that favour its quiet parts."""
    opponent = image.astype(np.float32) @ RGB_TO_OPPONENT
    detail = opponent - cv2.GaussianBlur(opponent, (0, 0), tile_period(*image.shape[:2]) / 16)
    return detail, 1 / (cv2.blur(detail**2, (7, 7)) + 2)


def estimate_by_averaging(marked: np.ndarray) -> np.ndarray:
    details, weights = zip(*map(_detail, marked), strict=True)
    return np.average(details, 0, np.array(weights)) @ RGB_TO_OPPONENT.T


def estimate_by_folding(model: Model, marked: np.ndarray) -> np.ndarray:
    """Finds the lattice with the public decoder, and averages the repeats of one picture."""
    size = model.config.tile_size
    view = view_at(model.scanner, marked, size / tile_period(*marked.shape[:2]))
    to_picture = coordinates.homogeneous(
        view.to_image[:2, :2] @ Survey(view, size // 2).of_any_shape(1)[0].lattice.basis / size
    )
    detail, weights = _detail(marked)
    box = coordinates.whole_tiles(coordinates.bounds(coordinates.whole(marked), np.linalg.inv(to_picture)), size)
    total, weight = (
        coordinates.resample(part, to_picture, box, cv2.INTER_LINEAR).reshape(-1, size, (box[2] - box[0]) // size, size, 3)
        for part in (detail * weights, weights)
    )
    tile = total.sum((0, 2)) / (weight.sum((0, 2)) + 1e-9) @ RGB_TO_OPPONENT.T
    pattern = coordinates.repeated(tile, np.linalg.inv(to_picture), coordinates.whole(marked))
    mask = texture_mask(marked)[..., None]
    return pattern * mask / np.average(np.broadcast_to(mask, weights.shape), weights=weights)


def measure_attacks(model: Model, key: bytes, covers: np.ndarray) -> dict[str, Any]:
    """Attacks covers (N, H, W, 3) that all carry one payload under one key, which is the attacker's best case."""
    marker = Watermarker(key, model)
    marked = np.stack([marker.embed(cover, _PAYLOAD) for cover in covers])
    # For each picture: the estimate that erases its mark. The same is copied onto an unrelated, unmarked cover.
    estimates = {
        "subtraction": np.roll(marked.astype(np.float32) - covers, 1, 0),
        "averaging": np.broadcast_to(estimate_by_averaging(marked), marked.shape),
        "folding": np.stack([estimate_by_folding(model, image) for image in marked]),
    }

    def found(images: np.ndarray) -> int:
        return sum(marker.read(image).payload == _PAYLOAD for image in images)

    rows = []
    for name, gain in tqdm([(name, gain) for name in estimates for gain in GAINS], unit="attack", leave=False):
        erased = add_each(marked, -gain * estimates[name])
        copied = add_each(np.roll(covers, -1, 0), gain * estimates[name])
        outcome = {"erased": len(covers) - found(erased), "copied": found(copied), "erased_psnr": psnr(covers, erased)}
        rows.append({"attack": name, "gain": gain} | outcome)

    seconds = (marker.embed(cover, _OTHER_PAYLOAD) for cover in covers)
    averages = (cv2.addWeighted(first, 0.5, second, 0.5, 0) for first, second in zip(marked, seconds, strict=True))
    collusion = collections.Counter(str(marker.read(image).payload or "none") for image in averages)
    return {
        "pictures": len(covers),
        "read_unattacked": found(marked),
        "attacks": rows,
        "two_recipients": dict(collusion),
    }
