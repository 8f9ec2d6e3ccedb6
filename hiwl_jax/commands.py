"""What the `hiwl` commands that need JAX do with their arguments."""

import argparse
import collections
import csv
import dataclasses
import io
import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import cv2
import numpy as np
from PIL import Image, ImageOps
from tqdm import tqdm

from hiwl_jax import formats
from hiwl_jax.files.batches import Outcome, mark_file
from hiwl_jax.files.jobs import Job, find_pictures, plan, plan_from_manifest
from hiwl_jax.files.opening import opened
from hiwl_jax.mark.payload import Payload, parse_identifier
from hiwl_jax.mark.reading import Reading
from hiwl_jax.mark.watermarker import Watermarker, check_strength
from watermark_common.cli.terminal import ERROR, NOT_FOUND, cause, say
from watermark_common.io.files import refuse_existing, write_new
from watermark_common.io.tables import as_cell
from watermark_common.keys import load_key
from watermark_common.threads import lazy_map

Item = TypeVar("Item")
_STRESS_PAYLOAD = "stress test"
_SHEET_CELL, _SHEET_COLUMNS = (300, 225), 4
_COLUMNS = "path", "found", "text", "id", "public", "key", "margin", "scale", "rotation", "mirrored", "region", "error"


def _marker(options: argparse.Namespace) -> Watermarker:
    if len(options.key) > 1:
        raise ValueError(
            f"Got {len(options.key)} keys, and a mark has one. Mark the output again for each further key."
        )
    check_strength(options.strength)
    return Watermarker(load_key(options.key[0]) if options.key else None, options.model)


def _outcomes(
    work: Callable[[Item], Any], items: Sequence[Item], threads: int
) -> Iterator[tuple[Item, Any, str | None]]:
    """Each item with its result or the cause of its failure, in order, under a progress bar."""
    if threads < 0:
        raise ValueError(f"--threads is {threads}; expected 1 or more, or 0 for all cores.")
    Image.MAX_IMAGE_PIXELS = None  # `formats` has its own limit.
    warnings.filterwarnings("ignore", module="PIL")
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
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


def _summarise(counts: collections.Counter[str], others: int, error: bool = False) -> None:
    if counts.total() + others > 1:
        counts["not pictures"] += others
        say(", ".join(f"{count} {name}" for name, count in counts.items() if count) + ".", error=error)


def embed(options: argparse.Namespace) -> int:
    found = find_pictures(options.inputs, skipped=options.output)
    format = options.format and formats.EXTENSIONS[f".{options.format}"]
    if options.manifest:
        jobs = plan_from_manifest(options.manifest, found, options.output, format)
    else:
        jobs = plan(found, options.output, options.text if options.id is None else parse_identifier(options.id), format)
    marker, counts = _marker(options), collections.Counter({"marked": 0, "already done": 0, "failed": 0})
    settings = {"verify": not options.no_verify, "drop_extras": options.drop_extras}

    def work(job: Job) -> Outcome:
        return mark_file(marker, job, options.overwrite, options.strength, format, **settings)

    for job, outcome, problem in _outcomes(work, jobs, options.threads):
        counts["failed" if problem else "already done" if outcome.done_before else "marked"] += 1
        if problem:
            say(f"error: {job.source}: {problem}", error=True)
            continue
        notes = ["already done"] * outcome.done_before + ["public: anyone can read or forge it"] * (not options.key)
        say(f"{job.source} -> {job.target}" + "".join(f" ({note})" for note in (*notes, *outcome.notes)))
    _summarise(counts, found.others)
    return ERROR if counts["failed"] else 0


def _payload_fields(payload: Payload | None) -> dict[str, str]:
    if isinstance(payload, str):
        return {"text": payload}
    return {"id": payload.hex() if isinstance(payload, bytes) else str(payload)}


def _record(reading: Reading, key_files: list[Path]) -> dict[str, Any]:
    fields = dataclasses.asdict(reading)
    index = fields.pop("key_index")
    return _payload_fields(fields.pop("payload")) | fields | {"key": str(key_files[index]) if key_files else None}


def _sentence(record: dict[str, Any]) -> str:
    payload = f'text "{record["text"]}"' if "text" in record else f"id {record['id']}"
    author = "public mark, which anyone can write" if record["public"] else f"key {record['key']}"
    return (
        f"{payload} ({author}; margin {record['margin']} dB, scale {record['scale']:.2f}, "
        f"{'mirrored, ' if record['mirrored'] else ''}rotation {round(record['rotation'])}, region {record['region']})"
    )


def _cells(record: dict[str, Any]) -> dict[str, Any]:
    if "-" not in record.get("id", "-"):
        record = record | {"id": f"0x{record['id']}"}  # Bare hex digits can pass for a number.
    return {name: as_cell(value) if isinstance(value, str) else value for name, value in record.items()}


def read(options: argparse.Namespace) -> int:
    keys: list[bytes | None] = [load_key(path) for path in options.key] or [None]
    if options.csv:
        refuse_existing(options.csv, options.overwrite)
    found, marker, text = find_pictures(options.inputs), Watermarker(model=options.model), io.StringIO()
    counts, table = collections.Counter({"with a mark": 0, "without": 0, "failed": 0}), csv.DictWriter(text, _COLUMNS)
    absent = "no mark found for the given key" if options.key else "no public mark found; a keyed one needs --key"
    table.writeheader()

    def work(path: Path) -> list[dict[str, Any]]:
        with opened(path) as data:
            return [_record(reading, options.key) for reading in marker.read_all(data, keys)]

    for path, records, problem in _outcomes(work, [path for path, _ in found.pictures], options.threads):
        counts["failed" if problem else "with a mark" if records else "without"] += 1
        line = {"path": str(path), "found": False} | ({"error": problem} if problem else {})
        if options.csv:
            table.writerows(_cells(line | record) for record in records or [{}])
        if problem:
            say(f"error: {path}: {problem}", error=True)
        if options.json:
            print(json.dumps(line | records[0] | {"others": records[1:]} if records else line), flush=True)
        elif not problem:
            say(*(f"{path}: {sentence}" for sentence in [*map(_sentence, records)] or [absent]))
    if options.csv:
        write_new(options.csv, text.getvalue().encode("utf-8-sig"), options.overwrite)  # Excel needs the mark.
    _summarise(counts, found.others, error=True)
    return ERROR if counts["failed"] else NOT_FOUND if counts["without"] else 0


def stress(options: argparse.Namespace) -> int:
    from hiwl_jax.evaluation.report import contact_sheet
    from hiwl_jax.mark.stress import stress as apply_edits

    output = options.output or Path(f"{options.input.stem}-stress.png")
    if output.suffix.lower() != ".png":
        raise ValueError(f"--output is {output}; expected a name ending in .png.")
    refuse_existing(output, options.overwrite)
    marker, cells, survived = _marker(options), [], 0
    with opened(options.input) as data:
        marked = Image.fromarray(marker.embed(formats.upright(data), _STRESS_PAYLOAD, options.strength))
    say(f"{'edit':24}{'result':8}margin")
    for name, edited, reading in apply_edits(marker, marked):
        survived += reading.found
        say(f"{name:24}{f'read    {reading.margin:4.1f} dB' if reading else 'lost'}")
        thumbnail = np.asarray(ImageOps.pad(edited, _SHEET_CELL, color="white"))
        cells.append((f"{name}: {'read' if reading else 'LOST'}", thumbnail))
    sheet = io.BytesIO()
    contact_sheet([cells[at : at + _SHEET_COLUMNS] for at in range(0, len(cells), _SHEET_COLUMNS)]).save(sheet, "PNG")
    write_new(output, sheet.getvalue(), options.overwrite)
    say(f"The mark survived {survived} of {len(cells)}. Drew {output}")
    return 0
