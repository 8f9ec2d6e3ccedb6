"""Working through many files: a progress bar, each failure's cause, and a closing summary."""

import collections
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cv2
from PIL import Image
from tqdm import tqdm

from watermark_common.cli.terminal import cause, say
from watermark_common.threads import lazy_map


def outcomes[Item](
    work: Callable[[Item], Any], items: Sequence[Item], threads: int
) -> Iterator[tuple[Item, Any, str | None]]:
    """Each item with its result or the cause of its failure, in order, under a progress bar."""
    if threads < 0:
        raise ValueError(f"--threads is {threads}; expected 1 or more, or 0 for all cores.")
    Image.MAX_IMAGE_PIXELS = None  # `formats` has its own limit.
    warnings.filterwarnings("ignore", module="PIL")
    if len(items) > 1:
        cv2.setNumThreads(1)  # The files already fill the cores.
    futures = zip(items, lazy_map(work, items, threads), strict=True)
    for item, future in tqdm(futures, total=len(items), unit="file", leave=False, disable=len(items) < 2 or None):
        try:
            result, problem = future.result(), None
        except (ValueError, OSError, MemoryError) as error:
            result, problem = None, cause(error) or "There is not enough memory for it."
        with tqdm.external_write_mode():
            yield item, result, problem


def summarise(counts: collections.Counter[str], error: bool = False) -> None:
    """Prints how many files ended each way, if there were several."""
    if counts.total() > 1:
        say(", ".join(f"{count} {name}" for name, count in counts.items() if count) + ".", error=error)
