"""`hiwl embed`: marks files and folders."""

import argparse
import collections
import functools
import json
from collections.abc import Callable
from pathlib import Path

from hiwl_jax import formats
from hiwl_jax.cli import streams
from hiwl_jax.cli.arguments import STREAM, model_folder
from hiwl_jax.cli.progress import outcomes, summarise
from hiwl_jax.cli.readings import payload_fields
from hiwl_jax.files import jobs
from hiwl_jax.files.batches import Outcome, mark_copy, mark_in_place
from hiwl_jax.files.manifests import read_manifest
from hiwl_jax.files.receipts import Receipts
from hiwl_jax.files.recipients import plan_copies, read_recipients
from hiwl_jax.files.record import Recorder
from hiwl_jax.mark.inputs import check_strength
from hiwl_jax.mark.payload import Payload, parse_identifier
from hiwl_jax.mark.watermarker import Watermarker
from watermark_common.cli.process import cache_folder
from watermark_common.cli.terminal import ERROR, say
from watermark_common.io.files import local_path
from watermark_common.io.protection import Inputs
from watermark_common.keys import load_key


def marker_from(options: argparse.Namespace) -> Watermarker:
    """The marker that --key and --model ask for."""
    if len(options.key) > 1:
        raise ValueError(
            f"Got {len(options.key)} keys, and a mark has one. Mark the output again for each further key."
        )
    check_strength(options.strength)
    return Watermarker(load_key(options.key[0]) if options.key else None, options.model)


def _payload(options: argparse.Namespace) -> Payload | None:
    return options.text if options.id is None else parse_identifier(options.id)


def _uses_streams(options: argparse.Namespace) -> bool:
    return streams.is_piped(options.inputs) or options.output == "-"


def _plan(options: argparse.Namespace, found: jobs.Found, output: Path | None, format: str | None) -> list[jobs.Job]:
    one_file = output is not None and jobs.names_a_file(options.output, [] if options.manifest else options.inputs)
    if options.manifest:
        if one_file:
            raise ValueError(f"--output {output} names one file; with a manifest, name a folder.")
        planned = read_manifest(options.manifest, found, output, format)
    else:
        planned = (jobs.plan_one_file if one_file else jobs.plan)(found, output, _payload(options), format)  # type: ignore[arg-type]
    if output is None:
        return jobs.check_in_place(planned)
    return jobs.check_copies(planned, [*options.key, options.manifest, model_folder(options)])


def _plan_for_recipients(
    options: argparse.Namespace, found: jobs.Found, output: Path | None, format: str | None
) -> tuple[list[jobs.Job], Recorder]:
    if not options.key:
        raise ValueError("--recipients needs a --key: anyone can write a public mark, so it names nobody.")
    if output is None or jobs.names_a_file(options.output, []):
        raise ValueError("--recipients makes a copy for each name, so it needs --output with a folder.")
    names = read_recipients(options.recipients)
    planned = plan_copies(found, output, names, format)
    return jobs.check_copies(planned, [*options.key, options.recipients, model_folder(options)]), Recorder(
        output, names
    )


def _worker(options: argparse.Namespace, format: str | None) -> Callable[[jobs.Job], Outcome]:
    marker = marker_from(options)
    shared = {"strength": options.strength, "verify": not options.no_verify, "drop_extras": options.drop_extras}
    if _uses_streams(options):
        return functools.partial(streams.mark, marker, format=format, overwrite=options.overwrite, **shared)
    if options.in_place:
        receipts = Receipts((cache := cache_folder()) and cache / "marked-in-place.log")
        return functools.partial(mark_in_place, marker, receipts=receipts, **shared)
    folders = Inputs(path for path in options.inputs if path.is_dir())
    return functools.partial(mark_copy, marker, format=format, overwrite=options.overwrite, folders=folders, **shared)


def _as_json(options: argparse.Namespace, job: jobs.Job, outcome: Outcome | None, problem: str | None) -> str:
    files = {"path": str(job.source), "output": str(job.target)}
    if outcome is None:
        return json.dumps(files | {"status": "failed", "error": problem})
    return json.dumps(
        {
            **files,
            "status": outcome.status,
            **payload_fields(job.payload),
            "public": not options.key,
            "key": str(options.key[0]) if options.key else None,
            "serials": [serial.hex() for serial in outcome.serials],
            "notes": outcome.notes,
        }
    )


def _as_sentence(options: argparse.Namespace, job: jobs.Job, outcome: Outcome) -> str:
    notes: list[str] = [] if outcome.status == "marked" else [outcome.status]
    notes += [] if options.key else ["public: anyone can read or forge it"]
    return f"{job.source} -> {job.target}" + "".join(f" ({note})" for note in (*notes, *outcome.notes))


def _plan_all(
    options: argparse.Namespace, format: str | None
) -> tuple[list[jobs.Job], Recorder | None, collections.Counter[str]]:
    """The jobs, the keeper of their record if they have one, and the counts of files that are passed over."""
    if _uses_streams(options):
        return [streams.plan(options, _payload(options), format)], None, collections.Counter()
    output = None if options.in_place else local_path(options.output)
    found = jobs.find_pictures(options.inputs, skipped=output)
    if options.recipients:
        return *_plan_for_recipients(options, found, output, format), found.others
    return _plan(options, found, output, format), None, found.others


def embed(options: argparse.Namespace) -> int:
    if options.in_place and options.format:
        raise ValueError("--in-place keeps each file's format and name. To convert, use --output.")
    format = options.format and formats.EXTENSIONS[f".{options.format}"]
    planned, recorder, others = _plan_all(options, format)
    counts = collections.Counter({"marked": 0, "already done": 0, "left as it was": 0, "failed": 0})
    last_error = None
    for job, outcome, problem in outcomes(_worker(options, format), planned, options.threads):
        counts["failed" if problem else outcome.status] += 1
        if problem and (job.source, problem) != last_error:  # A bad picture fails alike for every recipient.
            last_error = job.source, problem
            say(f"error: {job.source}: {problem}", error=True)
        if recorder and not problem:
            recorder.add(job, outcome.serials)
        if options.json or not problem:
            line = _as_json(options, job, outcome, problem) if options.json else _as_sentence(options, job, outcome)
            say(line, error=job.target is STREAM)
    if recorder and recorder.path.exists():
        say(f"The record of these copies is {recorder.path}. Keep it, and do not send it.", error=options.json)
    summarise(counts + others, error=options.json)
    return ERROR if counts["failed"] else 0
