"""`hiwl read`: looks for marks in files and folders."""

import argparse
import collections
import json
from pathlib import Path
from typing import Any

from hiwl_jax.cli.arguments import model_folder
from hiwl_jax.cli.progress import outcomes, summarise
from hiwl_jax.cli.readings import COLUMNS, as_record, as_row, as_sentence
from hiwl_jax.cli.streams import REDIRECTED_INPUT, find_inputs, opened_input
from hiwl_jax.files.manifests import is_manifest
from hiwl_jax.files.record import is_record
from hiwl_jax.mark.watermarker import Watermarker
from hiwl_jax.video.kinds import ALL_EXTENSIONS
from watermark_common.cli.terminal import ERROR, NOT_FOUND, PIPE_CLOSED, say
from watermark_common.io.files import refuse_existing
from watermark_common.io.protection import Inputs, refuse_irreplaceable
from watermark_common.io.tables import write_table
from watermark_common.keys import load_key


def _check_table_name(options: argparse.Namespace, pictures: list[Path]) -> None:
    Inputs([*pictures, REDIRECTED_INPUT, *options.key, model_folder(options)]).check_output(options.csv)
    refuse_irreplaceable(options.csv)
    if options.csv.suffix.lower() in ALL_EXTENSIONS:
        raise ValueError(f"--csv {options.csv} is named like a picture; expected the name of a table.")
    if is_manifest(options.csv) or is_record(options.csv):
        raise FileExistsError(f"{options.csv} is a manifest, and a manifest is never replaced. Choose another output.")
    refuse_existing(options.csv, options.overwrite)


def read(options: argparse.Namespace) -> int:
    keys: list[bytes | None] = [load_key(path) for path in options.key] or [None]
    found = find_inputs(options.inputs)
    paths = [picture.path for picture in found.pictures]
    if options.csv:
        _check_table_name(options, paths)
    marker, rows = Watermarker(model=options.model), []
    counts = collections.Counter({"with a mark": 0, "without": 0, "failed": 0})
    absent = "no mark found for the given key" if options.key else "no public mark found; a keyed one needs --key"

    def work(path: Path) -> list[dict[str, Any]]:
        with opened_input(path) as data:
            readings = [marker.read(data, keys)] if options.first else marker.read_all(data, keys, progress=True)
        return [as_record(reading, options.key) for reading in readings if reading.found or reading.copied]

    for path, records, problem in outcomes(work, paths, options.threads):
        counts["failed" if problem else "with a mark" if any(each["found"] for each in records) else "without"] += 1
        line = {"path": str(path), "found": False} | ({"error": problem} if problem else {})
        if options.csv:
            rows += [as_row(line | record) for record in records or [{}]]
        heard = True
        if problem:
            say(f"error: {path}: {problem}", error=True)
        if options.json:
            heard = say(json.dumps(line | records[0] | {"others": records[1:]} if records else line))
        elif not problem:
            heard = say(*(f"{path}: {sentence}" for sentence in [*map(as_sentence, records)] or [absent]))
        if not heard and not options.csv and counts.total() < len(paths):
            return PIPE_CLOSED
    if options.csv:
        write_table(options.csv, COLUMNS, rows, options.overwrite)
    summarise(counts + found.others, error=True)
    return ERROR if counts["failed"] else NOT_FOUND if counts["without"] else 0
