"""`hiwl read`: looks for marks in files and folders."""

import argparse
import collections
import csv
import io
import json
from pathlib import Path
from typing import Any

from hiwl_jax.cli.progress import outcomes, summarise
from hiwl_jax.cli.readings import COLUMNS, as_record, as_row, as_sentence
from hiwl_jax.files.jobs import find_pictures
from hiwl_jax.files.opening import opened
from hiwl_jax.mark.watermarker import Watermarker
from watermark_common.cli.terminal import ERROR, NOT_FOUND, say
from watermark_common.io.files import refuse_existing, write_new
from watermark_common.keys import load_key


def read(options: argparse.Namespace) -> int:
    keys: list[bytes | None] = [load_key(path) for path in options.key] or [None]
    if options.csv:
        refuse_existing(options.csv, options.overwrite)
    found, marker, text = find_pictures(options.inputs), Watermarker(model=options.model), io.StringIO()
    counts, table = collections.Counter({"with a mark": 0, "without": 0, "failed": 0}), csv.DictWriter(text, COLUMNS)
    absent = "no mark found for the given key" if options.key else "no public mark found; a keyed one needs --key"
    table.writeheader()

    def work(path: Path) -> list[dict[str, Any]]:
        with opened(path) as data:
            return [as_record(reading, options.key) for reading in marker.read_all(data, keys)]

    for path, records, problem in outcomes(work, [path for path, _ in found.pictures], options.threads):
        counts["failed" if problem else "with a mark" if records else "without"] += 1
        line = {"path": str(path), "found": False} | ({"error": problem} if problem else {})
        if options.csv:
            table.writerows(as_row(line | record) for record in records or [{}])
        if problem:
            say(f"error: {path}: {problem}", error=True)
        if options.json:
            print(json.dumps(line | records[0] | {"others": records[1:]} if records else line), flush=True)
        elif not problem:
            say(*(f"{path}: {sentence}" for sentence in [*map(as_sentence, records)] or [absent]))
    if options.csv:
        write_new(options.csv, text.getvalue().encode("utf-8-sig"), options.overwrite)  # Excel needs the mark.
    summarise(counts, found.others, error=True)
    return ERROR if counts["failed"] else NOT_FOUND if counts["without"] else 0
