"""Marks a set of covers, edits them, and counts the bits that survive."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from hiwl_jax.evaluation import quality
from hiwl_jax.evaluation.edits import SUITES, Trial
from hiwl_jax.model import Model
from hiwl_jax.pixels import add_residual, crop
from watermark_common.images import list_images, read_image

MODES = ("single-shot", "latent")


def load_covers(folder: Path, size: int, limit: int | None = None) -> np.ndarray:
    """Centre crops of the folder's first `limit` pictures."""
    return np.stack([crop(read_image(path), size).copy() for path in list_images(folder)[:limit]])


def random_messages(model: Model, count: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).random((count, model.config.bits)) < 0.5


def mark(model: Model, covers: np.ndarray, messages: np.ndarray, mode: str, strength: float = 1.0) -> np.ndarray:
    """Gives each cover its own message. In `single-shot` mode the encoder never sees the cover."""
    if mode not in MODES:
        raise ValueError(f"Unknown mode {mode!r}; expected one of {', '.join(MODES)}.")
    marked = []
    for cover, bits in zip(covers, messages, strict=True):
        residual = model.residual(bits, reference=cover if mode == "latent" else None)
        marked.append(add_residual(cover[None], strength * residual))
    return np.concatenate(marked)


def evaluate(
    model: Model,
    covers: np.ndarray,
    marked: np.ndarray,
    messages: np.ndarray,
    *,
    suites: Sequence[str] = ("released", "printed"),
    lpips: bool = False,
    fid: bool = False,
    seed: int = 0,
) -> dict[str, Any]:
    """Returns `quality` by measure, and `accuracy` in percent by suite and edit, with each suite's `mean`."""
    measures = quality.pixel_quality(covers, marked)
    if lpips:
        measures["lpips"] = quality.lpips(covers, marked)
    if fid:
        measures["fid"] = quality.fid(covers, marked)

    scores = {}
    edits = {edit: name for suite in suites for name, edit in SUITES[suite].items()}  # Suites share some edits.
    for edit, name in tqdm(edits.items(), unit="edit", leave=False):
        rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
        edited = np.stack([edit(Trial(marked[i], covers[i], covers[i - 1], rng)) for i in range(len(covers))])
        scores[edit] = 100 * float(np.mean(model.decode(edited) == messages))
    accuracy = {suite: {name: scores[edit] for name, edit in SUITES[suite].items()} for suite in suites}
    for column in accuracy.values():
        column["mean"] = float(np.mean(list(column.values())))
    return {"quality": measures, "accuracy": accuracy}
