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
    """Booleans (count, bits), the same for the same seed."""
    return np.random.default_rng(seed).random((count, bits)) < 0.5


def mark(
    method: Method, covers: np.ndarray, messages: np.ndarray, references: np.ndarray | None, strength: float = 1.0
) -> np.ndarray:
    """Marks each cover with its own message.

    Args:
        references: What the encoder sees for each: the covers in the latent mode, or None in the single-shot mode.
        strength: Multiplies the residuals.
    """
    seen = [None] * len(covers) if references is None else references
    residuals = (method.residual(bits, reference) for bits, reference in zip(messages, seen, strict=True))
    return add_each(covers, (strength * residual for residual in residuals))


def add_each(images: np.ndarray, residuals: Iterable[np.ndarray]) -> np.ndarray:
    """Eq. 8 with a residual of its own for each image."""
    return np.concatenate([add_residual(image[None], each) for image, each in zip(images, residuals, strict=True)])


def accuracy_under(
    name: str, edit: Edit, method: Method, covers: np.ndarray, marked: np.ndarray, messages: np.ndarray, seed: int
) -> float:
    """Eq. 10: the percentage of bits that read back after an edit. `name` and `seed` fix the edit's randomness."""
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    edited = np.stack([edit(Trial(marked[i], covers[i], covers[i - 1], rng)) for i in range(len(covers))])
    return 100 * float(np.mean(method.decode(edited) == messages))


def with_mean(accuracy: dict[str, float]) -> dict[str, float]:
    """Accuracies by edit, and their mean under the name "mean"."""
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
    """Scores marked images by their quality (Table 2) and by their bit accuracy under edits (Table 3).

    Args:
        model: What reads the messages.
        covers: uint8 (N, H, W, 3).
        marked: The same with their marks.
        messages: Booleans (N, bits).
        suites: Names in SUITES.
        lpips: Whether to measure LPIPS, which needs the `perceptual` extra.
        fid: The same for FID.
        seed: Seeds the edits.

    Returns:
        `quality` by measure, and `accuracy` in percent by suite and edit, with each suite's `mean`.
    """
    measures = quality.measure_quality(covers, marked, with_lpips=lpips, with_fid=fid)
    edits = {edit: name for suite in suites for name, edit in SUITES[suite].items()}  # Suites share some edits.
    scores = {
        edit: accuracy_under(name, edit, model, covers, marked, messages, seed)
        for edit, name in tqdm(edits.items(), unit="edit", leave=False)
    }
    accuracy = {suite: with_mean({name: scores[edit] for name, edit in SUITES[suite].items()}) for suite in suites}
    return {"quality": measures, "accuracy": accuracy}
