"""Attacks that estimate a picture's mark without its key, to erase it or to copy it onto another picture."""

import collections
import io
from typing import Any

import cv2
import numpy as np
from PIL import Image
from tqdm import tqdm

from hiwl_jax.colour import RGB_TO_OPPONENT
from hiwl_jax.evaluation.scores import add_each
from hiwl_jax.mark.layout import TILE, tile_period
from hiwl_jax.mark.painter import Painter
from hiwl_jax.mark.scenes import needed_scale
from hiwl_jax.mark.watermarker import Watermarker
from hiwl_jax.metrics.quality import psnr
from hiwl_jax.model import Model
from hiwl_jax.search import coordinates
from hiwl_jax.search.driver import Search

GAINS = 1.0, 2.0  # An attacker cannot test a guess, so each is reported on its own.
GHOST_PSNRS = 43, 33
_LEAKER, _FRIEND = "first", "second"
_RECIPIENTS = [_LEAKER, _FRIEND, *(f"innocent {number}" for number in range(198))]


def _detail(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The image without its coarse content, in opponent colours, and weights that favour its quiet parts."""
    opponent = image.astype(np.float32) @ RGB_TO_OPPONENT
    detail = opponent - cv2.GaussianBlur(opponent, (0, 0), tile_period(*image.shape[:2]) / 16)
    return detail, 1 / (cv2.blur(detail**2, (7, 7)) + 2)


def estimate_by_averaging(marked: np.ndarray) -> np.ndarray:
    """The weighted mean of many pictures' detail."""
    details, weights = zip(*map(_detail, marked), strict=True)
    return np.average(details, 0, np.array(weights)) @ RGB_TO_OPPONENT.T


def estimate_by_folding(model: Model, marked: np.ndarray) -> np.ndarray:
    """Finds the lattice with the public decoder, averages the repeats of one picture, and applies the public mask."""
    search = Search(model.scanner, marked, factor := needed_scale(marked.shape[0], marked.shape[1], zoom=1))
    view, _, lattice = search.finder(1).of_any_shape(1)[0]
    to_picture = coordinates.homogeneous(view.to_image[:2, :2] @ lattice.basis / TILE)
    detail, weights = _detail(marked)
    box = coordinates.whole_tiles(coordinates.bounds(coordinates.whole(marked), np.linalg.inv(to_picture)), TILE)
    total, weight = (
        coordinates.resample(part, to_picture, box).reshape(-1, TILE, (box[2] - box[0]) // TILE, TILE, 3).sum((0, 2))
        for part in (detail * weights, weights)
    )
    tile = np.tile(total / (weight + 1e-9) @ RGB_TO_OPPONENT.T @ np.linalg.inv(model.scanner.palette), (3, 3, 1))
    fine = coordinates.resized(tile, 4)[0][4 * TILE : 8 * TILE, 4 * TILE : 8 * TILE]
    planes = coordinates.repeated(
        fine, coordinates.scaling(4, 4) @ np.linalg.inv(to_picture), coordinates.whole(marked)
    )
    mask = cv2.resize(Painter(model).mask(coordinates.resized(marked, min(factor, 1))[0]).at(1), marked.shape[1::-1])
    return planes * mask / (np.average(mask, (0, 1), weights[..., 0]) + 1e-9) @ model.scanner.palette


def _ghosts(marked: np.ndarray, decibels: float) -> np.ndarray:
    """Each picture's own structure, as faint as this PSNR."""
    structure = np.stack([each - cv2.GaussianBlur(each, (0, 0), len(each) / 30) for each in marked.astype(np.float32)])
    return structure * (255 / 10 ** (decibels / 20) / structure.std((1, 2, 3), keepdims=True))


def _shared(image: np.ndarray) -> bytes:
    """Cropped to 0.8 of each side, and saved as JPEG 75."""
    top, left = (extent // 5 for extent in image.shape[:2])
    Image.fromarray(image[top:, left:]).save(file := io.BytesIO(), "JPEG", quality=75)
    return file.getvalue()


def _verdicts(marker: Watermarker, forgeries: np.ndarray) -> dict[str, Any]:
    readings = [marker.read(image) for image in forgeries]
    shares = [coordinates.area(each.region) / forgeries[0, ..., 0].size for each in readings if each and each.region]
    return {
        "accepted": len(shares),
        "called_copied": sum(each.copied for each in readings),
        "largest_region": round(max(shares, default=0), 2),
    }


def _traces(marker: Watermarker, leaks: np.ndarray, covers: np.ndarray, guilty: set[str]) -> dict[str, int]:
    names = [
        {match.payload for match in marker.trace(_shared(leak), cover, _RECIPIENTS)}
        for leak, cover in zip(leaks, covers, strict=True)
    ]
    return {"traced": sum(guilty <= each for each in names), "innocents": sum(len(each - guilty) for each in names)}


def measure_attacks(model: Model, key: bytes, covers: np.ndarray) -> dict[str, Any]:
    """Attacks covers (N, H, W, 3) that all carry one payload under one key, which is the attacker's best case."""
    marker, targets = Watermarker(key, model), np.roll(covers, -1, 0)
    marked = np.stack([marker.embed(cover, _LEAKER) for cover in covers])
    exact = marked.astype(np.float32) - covers
    # For each picture: the estimate that erases its mark. The same is copied onto an unrelated, unmarked cover.
    estimates = {
        "subtraction": np.roll(exact, 1, 0),
        "averaging": np.broadcast_to(estimate_by_averaging(marked), marked.shape),
        "folding": np.stack([estimate_by_folding(model, image) for image in marked]),
    }
    rows = []
    for name, gain in tqdm([(name, gain) for name in estimates for gain in GAINS], unit="attack", leave=False):
        erased = add_each(marked, -gain * estimates[name])
        row = {"attack": name, "gain": gain, "erased": sum(not marker.read(each) for each in erased)}
        row |= {"erased_psnr": psnr(covers, erased)} | _traces(marker, erased, covers, {_LEAKER})
        rows.append(row | _verdicts(marker, add_each(targets, gain * estimates[name])))

    forgeries = {f"ghost at {each} dB": add_each(targets, 2 * exact + _ghosts(marked, each)) for each in GHOST_PSNRS}
    forgeries["patch"], quarter = (
        add_each(targets, estimates["folding"]),
        np.s_[:, : len(exact[0]) // 2, : len(exact[0]) // 2],
    )
    forgeries["patch"][quarter] = marked[quarter]

    seconds = (marker.embed(cover, _FRIEND) for cover in covers)
    averages = np.stack(
        [cv2.addWeighted(first, 0.5, second, 0.5, 0) for first, second in zip(marked, seconds, strict=True)]
    )
    blind = collections.Counter(str(marker.read(image).payload or "none") for image in averages)
    return {
        "pictures": len(covers),
        "read_unattacked": sum(marker.read(image).payload == _LEAKER for image in marked),
        "attacks": rows,
        "forgeries": {name: _verdicts(marker, images) for name, images in forgeries.items()},
        "two_recipients": {"read": dict(blind)} | _traces(marker, averages, covers, {_LEAKER, _FRIEND}),
    }
