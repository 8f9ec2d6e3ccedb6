"""Encoding steps that several formats share."""

import functools
import io
import os
from collections.abc import Callable, Iterable
from typing import Any

from hiwl_jax.formats.picture import Frame


def save_with_pillow(frames: list[Frame], format: str, **options: Any) -> bytes:
    """The file that Pillow writes from these frames. More than one make an animation."""
    first, *rest = (frame.to_pillow() for frame in frames)
    if rest:
        options = {"save_all": True, "append_images": rest, "duration": [frame.duration for frame in frames]} | options
    # Pillow lets other threads run only while it encodes into a real file.
    with os.fdopen(os.memfd_create("picture"), "w+b", 0) if hasattr(os, "memfd_create") else io.BytesIO() as file:
        first.save(file, format, **options)
        file.seek(0)
        return file.read()


def matching_quality(size: int | None, qualities: Iterable[int], size_at: Callable[[int], int]) -> int:
    """The lowest quality that nearly gives `size` bytes, or else the last. Lossy files do not record their own."""
    for quality in qualities:
        if size_at(quality) >= 0.9 * (size or 0):
            break
    return quality


def as_large_as(size: int | None, qualities: Iterable[int], encode: Callable[[int], bytes]) -> bytes:
    """The file at that quality."""
    latest = functools.lru_cache(1)(encode)
    return latest(matching_quality(size, qualities, lambda quality: len(latest(quality))))
