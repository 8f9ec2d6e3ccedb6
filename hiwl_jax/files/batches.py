"""Marking and reading files on disk, many at a time, in bounded memory."""

import os
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hiwl_jax import formats
from hiwl_jax.files.jobs import Job
from hiwl_jax.files.opening import opened
from hiwl_jax.mark.watermarker import Watermarker
from hiwl_jax.pixels import add_split, as_images, split_residual
from watermark_common.io.files import local_path, refuse_existing, write_new
from watermark_common.threads import lazy_map

_FILES_PER_TASK = 25


class Outcome(NamedTuple):
    done_before: bool
    notes: tuple[str, ...] = ()


def _format_for(source: Path, target: Path) -> str | None:
    """A new extension asks for a new format. Otherwise the content decides, whatever the name says."""
    return None if target.suffix.lower() == source.suffix.lower() else formats.EXTENSIONS.get(target.suffix.lower())


def _save(source: Path, target: Path, data: bytes, overwrite: bool) -> None:
    # A copy of a private picture stays private. The original still exists, so a new file need not wait for the disk.
    write_new(target, data, overwrite, mode=source.stat().st_mode & 0o666 | stat.S_IWUSR, durable=False)


def mark_file(
    marker: Watermarker, job: Job, overwrite: bool, strength: float, format: str | None, **options: Any
) -> Outcome:
    """Running a job again is safe: a finished one is recognised, and never marked twice."""
    source, target, payload, problem = job
    if problem or payload is None:
        raise ValueError(problem)
    with opened(source) as data:
        exists = target.is_file()
        if exists and target.samefile(source):
            refuse_existing(target, overwrite)
            if (present := marker.fresh_payload(data)) == payload:
                return Outcome(True)
            if present is not None:
                raise ValueError("It already carries another payload under this key; mark the original instead.")
        marked = marker.embed_file(data, payload, strength, format=format or _format_for(source, target), **options)
    if exists and target.stat().st_size == len(marked.data) and target.read_bytes() == marked.data:
        return Outcome(True)
    _save(source, target, marked.data, overwrite)
    return Outcome(False, marked.notes + (f"strength raised to {marked.strength:g}",) * (marked.strength != strength))


def add_residual_to_files(
    sources: Sequence[str | os.PathLike[str]],
    targets: Sequence[str | os.PathLike[str]],
    residual: Any,
    overwrite: bool = False,
) -> None:
    """Loads, marks (Eq. 8) and saves RGB pictures of the residual's size, on all cores. It stops at the first error."""
    pairs = list(zip(map(local_path, sources), map(local_path, targets), strict=False))
    if not len({target for _, target in pairs}) == len(sources) == len(targets):
        raise ValueError(f"Got {len(sources)} sources; expected as many different targets.")

    raised, lowered = split_residual(residual)

    def marked(data: bytes, format: str | None) -> bytes:
        picture = formats.decode(data, format := format or formats.inspect(data)[0])
        if picture.extras:
            raise ValueError(f"It holds {picture.extras[0]}, which a marked copy cannot keep.")
        for index, frame in enumerate(picture.frames):
            (pixels,) = as_images(frame.unpadded().pixels[None], raised.shape[:2])
            picture.frames[index] = frame._replace(pixels=add_split(pixels, raised, lowered), mode="RGB")
        return formats.encode(picture, format)

    def mark_some(start: int) -> None:
        for source, target in pairs[start : start + _FILES_PER_TASK]:
            try:
                _save(source, target, marked(source.read_bytes(), _format_for(source, target)), overwrite)
            except ValueError as error:
                raise ValueError(f"{source}: {error}") from error

    for future in lazy_map(mark_some, range(0, len(pairs), _FILES_PER_TASK)):
        future.result()
