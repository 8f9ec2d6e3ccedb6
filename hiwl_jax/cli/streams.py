"""`-` in place of a file: one picture from standard input, or to standard output."""

import argparse
import collections
import contextlib
import sys
from pathlib import Path

from hiwl_jax import formats, video
from hiwl_jax.cli.arguments import STREAM, model_folder
from hiwl_jax.files import jobs
from hiwl_jax.files.batches import Outcome, holds, outcome_of
from hiwl_jax.files.opening import opened_unless_clip
from hiwl_jax.formats.files import check_file_size
from hiwl_jax.mark.payload import Payload, check_payload
from hiwl_jax.mark.watermarker import Watermarker
from hiwl_jax.video.kinds import container_of
from watermark_common.io.files import local_path, write_new
from watermark_common.io.protection import Inputs

REDIRECTED_INPUT = Path("/dev/stdin")  # Leads to the file after a shell's <, which no output may replace.
_BYTES_PER_READ = 1 << 20


def is_piped(inputs: list[Path]) -> bool:
    """Whether the input is standard input."""
    piped = any(path is STREAM for path in inputs)
    if piped and len(inputs) > 1:
        raise ValueError("- stands for one picture on standard input, and takes no other input beside it.")
    return piped


def find_inputs(inputs: list[Path]) -> jobs.Found:
    """As `find_pictures`, where the input may be `-`."""
    if is_piped(inputs):
        return jobs.Found([jobs.Picture(STREAM, STREAM)], collections.Counter())
    return jobs.find_pictures(inputs)


def _standard_input() -> bytes:
    if sys.stdin is None or sys.stdin.isatty():
        raise ValueError("Nothing is piped in. Give a picture with < FILE, or after another command and a |.")
    data = bytearray()
    while part := sys.stdin.buffer.read(_BYTES_PER_READ):
        data += part
        check_file_size(len(data))
    return bytes(data)


def _write_out(data: bytes) -> None:
    left = memoryview(data)
    while left:  # An unbuffered stream may take only a part.
        left = left[sys.stdout.buffer.write(left) :]
    sys.stdout.buffer.flush()


def opened_input(path: Path) -> contextlib.AbstractContextManager[bytes | Path]:
    """As `opened_unless_clip`, where the path may be `-`."""
    return contextlib.nullcontext(_standard_input()) if path is STREAM else opened_unless_clip(path)


def plan(options: argparse.Namespace, payload: Payload | None, format: str | None) -> jobs.Job:
    """The one job of a command that has `-` as its input, its output or both."""
    if payload is None or options.in_place or len(options.inputs) != 1:
        raise ValueError("With -, name one picture, an --output, and a --text or an --id.")
    check_payload(payload)
    found = find_inputs(options.inputs)
    if options.output == "-":
        if options.inputs[0] is not found.pictures[0].path:
            raise ValueError(f"Standard output takes one picture, and {options.inputs[0]} is a folder.")
        if sys.stdout.isatty():
            raise ValueError("A picture would garble the terminal. Send it on with > FILE or with a |.")
        return jobs.Job(options.inputs[0], STREAM, payload)
    if not jobs.names_a_file(options.output, []):
        raise ValueError(f"Standard input has no name to use in the folder {options.output}; name a picture's file.")
    (job,) = jobs.plan_one_file(found, local_path(options.output), payload, format)
    Inputs([REDIRECTED_INPUT, *options.key, model_folder(options)]).check_output(job.target)
    return job


def mark(
    marker: Watermarker, job: jobs.Job, strength: float, format: str | None, overwrite: bool, **options: bool
) -> Outcome:
    """Does that job. Nothing is written unless the whole picture was marked."""
    assert job.payload is not None
    format = format or formats.EXTENSIONS.get(job.target.suffix.lower())
    with opened_input(job.source) as data:
        if container := container_of(data):
            video.check_name(job.target, container)
        else:
            jobs.check_picture_name(job.source, job.target)
        marked = marker.embed_file(data, job.payload, strength, format=format, **options)
    if job.target is STREAM:
        _write_out(marked.data)
    elif holds(job.target, marked.data):
        return Outcome("already done", serials=marked.serials)
    else:
        write_new(job.target, marked.data, overwrite)
    return outcome_of(marked, strength)
