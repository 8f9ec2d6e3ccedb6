"""Marks a set of covers, edits them, and counts the bits that survive."""

import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from tqdm import tqdm

from hiwl_jax.evaluation.edits import SUITES, Edit, Trial
from hiwl_jax.metrics import quality
from hiwl_jax.pixels import add_residual, crop
from watermark_common.io.images import list_images, read_image


class Method(Protocol):
    """What scoring needs of a `Model`, and of a peer."""

    def residual(self, bits: Any, reference: Any = None) -> np.ndarray: ...

    def decode(self, images: Any) -> np.ndarray: ...


def load_covers(folder: Path, size: int, limit: int | None = None) -> np.ndarray:
    """Centre crops of the folder's first `limit` pictures."""
    return np.stack([crop(read_image(path), size).copy() for path in list_images(folder)[:limit]])


def random_messages(count: int, bits: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).random((count, bits)) < 0.5


def mark(
    method: Method, covers: np.ndarray, messages: np.ndarray, references: np.ndarray | None, strength: float = 1.0
) -> np.ndarray:
    """Gives each cover its own message. The encoder sees `references`: the covers themselves in the latent mode."""
    seen = [None] * len(covers) if references is None else references
    residuals = (method.residual(bits, reference) for bits, reference in zip(messages, seen, strict=True))
    return add_each(covers, (strength * residual for residual in residuals))


def add_each(images: np.ndarray, residuals: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([add_residual(image[None], each) for image, each in zip(images, residuals, strict=True)])


def accuracy_under(
    name: str, edit: Edit, method: Method, covers: np.ndarray, marked: np.ndarray, messages: np.ndarray, seed: int
) -> float:
    """The percentage of bits that read back after the edit."""
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    edited = np.stack([edit(Trial(marked[i], covers[i], covers[i - 1], rng)) for i in range(len(covers))])
    return 100 * float(np.mean(method.decode(edited) == messages))


def with_mean(accuracy: dict[str, float]) -> dict[str, float]:
    return accuracy | {"mean": float(np.mean(list(accuracy.values())))}


def evaluate(
    model: Method,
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
    measures = quality.measure_quality(covers, marked, with_lpips=lpips, with_fid=fid)
    edits = {edit: name for suite in suites for name, edit in SUITES[suite].items()}  # Suites share some edits.
    scores = {
        edit: accuracy_under(name, edit, model, covers, marked, messages, seed)
        for edit, name in tqdm(edits.items(), unit="edit", leave=False)
    }
    accuracy = {suite: with_mean({name: scores[edit] for name, edit in SUITES[suite].items()}) for suite in suites}
    return {"quality": measures, "accuracy": accuracy}
