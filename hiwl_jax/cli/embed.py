"""`hiwl embed`: marks files and folders."""

import argparse
import collections

from hiwl_jax import formats
from hiwl_jax.cli.progress import outcomes, summarise
from hiwl_jax.files.batches import Outcome, mark_file
from hiwl_jax.files.jobs import Job, find_pictures, plan, plan_from_manifest
from hiwl_jax.mark.payload import parse_identifier
from hiwl_jax.mark.watermarker import Watermarker, check_strength
from watermark_common.cli.terminal import ERROR, say
from watermark_common.keys import load_key


def marker_from(options: argparse.Namespace) -> Watermarker:
    if len(options.key) > 1:
        raise ValueError(
            f"Got {len(options.key)} keys, and a mark has one. Mark the output again for each further key."
        )
    check_strength(options.strength)
    return Watermarker(load_key(options.key[0]) if options.key else None, options.model)


def embed(options: argparse.Namespace) -> int:
    found = find_pictures(options.inputs, skipped=options.output)
    format = options.format and formats.EXTENSIONS[f".{options.format}"]
    if options.manifest:
        jobs = plan_from_manifest(options.manifest, found, options.output, format)
    else:
        jobs = plan(found, options.output, options.text if options.id is None else parse_identifier(options.id), format)
    marker, counts = marker_from(options), collections.Counter({"marked": 0, "already done": 0, "failed": 0})
    settings = {"verify": not options.no_verify, "drop_extras": options.drop_extras}

    def work(job: Job) -> Outcome:
        return mark_file(marker, job, options.overwrite, options.strength, format, **settings)

    for job, outcome, problem in outcomes(work, jobs, options.threads):
        counts["failed" if problem else "already done" if outcome.done_before else "marked"] += 1
        if problem:
            say(f"error: {job.source}: {problem}", error=True)
            continue
        notes = ["already done"] * outcome.done_before + ["public: anyone can read or forge it"] * (not options.key)
        say(f"{job.source} -> {job.target}" + "".join(f" ({note})" for note in (*notes, *outcome.notes)))
    summarise(counts, found.others)
    return ERROR if counts["failed"] else 0
