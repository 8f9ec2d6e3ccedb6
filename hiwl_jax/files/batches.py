"""Marking files on disk, as copies or in place. Doing a job again is safe: no picture is ever marked twice."""

import contextlib
import os
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from hiwl_jax import formats, video
from hiwl_jax.files import in_place
from hiwl_jax.files.jobs import Job, check_picture_name
from hiwl_jax.files.opening import opened, opened_unless_clip
from hiwl_jax.files.receipts import Receipts
from hiwl_jax.formats.files import size_of
from hiwl_jax.mark.payload import Payload
from hiwl_jax.mark.watermarker import MarkedFile, Watermarker
from hiwl_jax.pixels import add_split, as_images, split_residual
from watermark_common.io.files import local_path, mode_of_copy, write_new
from watermark_common.io.protection import Inputs
from watermark_common.threads import lazy_map

_FILES_PER_TASK = 25
_CLIP_TURN = threading.Lock()  # One encoder fills the cores.


class Outcome(NamedTuple):
    """What became of a file that did not fail."""

    status: Literal["marked", "already done", "left as it was"]
    notes: tuple[str, ...] = ()
    serials: tuple[bytes, ...] = ()  # Those that a copy carries.


def _format_for(source: Path, target: Path) -> str | None:
    """A new extension asks for a new format. Otherwise the content decides, whatever the name says."""
    return None if target.suffix.lower() == source.suffix.lower() else formats.EXTENSIONS.get(target.suffix.lower())


def _save(source: Path, target: Path, data: bytes, overwrite: bool) -> None:
    # The original still exists, so a new file need not wait for the disk.
    write_new(target, data, overwrite, mode=mode_of_copy(source), durable=False)


def _payload(job: Job) -> Payload:
    if job.problem or job.payload is None:
        raise ValueError(job.problem)
    return job.payload


def outcome_of(marked: MarkedFile | video.MarkedClip, strength: float) -> Outcome:
    raised = (f"strength raised to {marked.strength:g}",) if marked.strength != strength else ()
    return Outcome("marked", (*marked.notes, *raised), marked.serials)


def holds(path: Path, data: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data


def _refuse_original(marker: Watermarker, target: Path) -> None:
    with contextlib.suppress(ValueError), opened_unless_clip(target) as data:
        if marker.fresh_payload(data) is not None:
            return
    raise ValueError(
        f"{target} lies among the inputs and has no mark under this key, so it may be an original. "
        "Move it, or choose another output."
    )


def _mark_clip(marker: Watermarker, job: Job, strength: float, overwrite: bool, **options: Any) -> Outcome:
    """Encoding takes long, so an earlier copy is told by its mark and its length, and not by making it again."""
    with _CLIP_TURN:
        if not overwrite and video.as_clip(job.target):
            reading, (serial,) = marker.read(job.target), marker.serials(job.source)
            frames = {video.Clip(each).summarise_packets().frames for each in (job.source, job.target)}
            if (reading.payload, reading.serial, len(frames)) == (job.payload, serial, 1):
                return Outcome("left as it was", ("it already carries this payload",), (serial,))
        options |= {"overwrite": overwrite, "progress": True}
        return outcome_of(marker.embed_clip(job.source, job.target, _payload(job), strength, **options), strength)


def mark_copy(
    marker: Watermarker, job: Job, strength: float, format: str | None, overwrite: bool, folders: Inputs, **options: Any
) -> Outcome:
    """Writes a marked copy. Marking is deterministic, so a target that holds the same bytes is done already.

    Within the input `folders`, only an earlier copy is overwritten. `options` go to `Watermarker.embed_file`.
    """
    source, target, payload = job.source, job.target, _payload(job)
    may_be_original = overwrite and target in folders
    if video.as_clip(source):
        if may_be_original:
            _refuse_original(marker, target)
        return _mark_clip(marker, job, strength, overwrite, **options)
    check_picture_name(source, target)
    format = format or _format_for(source, target)
    with opened(source, format) as data:  # The memory stays reserved until the copy is written.
        marked = marker.embed_file(data, payload, strength, format=format, **options)
        if holds(target, marked.data):
            return Outcome("already done", serials=marked.serials)
        if may_be_original:
            _refuse_original(marker, target)
        try:
            _save(source, target, marked.data, overwrite)
        except FileExistsError:
            if holds(target, marked.data):  # Another run has just written it.
                return Outcome("already done", serials=marked.serials)
            raise
    return outcome_of(marked, strength)


@contextlib.contextmanager
def _whole(path: Path) -> Iterator[bytes]:
    """A picture's or a clip's bytes, with which it can be put back if writing over it fails."""
    if video.as_clip(path):
        with _CLIP_TURN:
            size_of(path)
            yield path.read_bytes()
    else:
        with opened(path) as data:
            yield data


def mark_in_place(marker: Watermarker, job: Job, strength: float, receipts: Receipts, **options: Any) -> Outcome:
    """Replaces a picture's content with a marked one, unless it carries a mark under this key."""
    payload = _payload(job)
    with in_place.locked(job.source), _whole(job.source) as data:
        if (present := marker.fresh_payload(data)) is None:
            marked = marker.embed_file(data, payload, strength, **options)
            receipts.add(marked.data, strength)
            in_place.rewrite(job.source, data, marked.data)
            return outcome_of(marked, strength)
    if present != payload:
        raise ValueError("It already carries another payload under this key; mark the original instead.")
    if (earlier := receipts.strength(data)) is None:
        return Outcome("left as it was", ("it already carries this payload, at a strength that is not on record",))
    if earlier != strength:
        raise ValueError(f"It was marked at strength {earlier:g}, and a mark cannot be changed; mark the original.")
    return Outcome("already done")


def add_residual_to_files(
    sources: Sequence[str | os.PathLike[str]],
    targets: Sequence[str | os.PathLike[str]],
    residual: Any,
    overwrite: bool = False,
) -> None:
    """Loads, marks (Eq. 8) and saves pictures, on all cores. It stops at the first error.

    Args:
        sources: RGB pictures of the residual's size.
        targets: Where each goes. Another extension converts it.
        residual: Floats (H, W, 3) in levels out of 255, as `Model.residual` returns.
        overwrite: Whether a target may exist. A source or a key is never replaced.
    """
    pairs = list(zip(map(local_path, sources), map(local_path, targets), strict=False))
    if not len({target for _, target in pairs}) == len(sources) == len(targets):
        raise ValueError(f"Got {len(sources)} sources; expected as many different targets.")
    if overwrite:
        inputs = Inputs(source for source, _ in pairs)
        for _, target in pairs:
            inputs.check_output(target)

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
