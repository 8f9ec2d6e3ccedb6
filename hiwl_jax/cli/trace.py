"""`hiwl trace`: names the recipients whose copies went into leaked pictures."""

import argparse
import collections
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from hiwl_jax import formats
from hiwl_jax.cli.arguments import model_folder
from hiwl_jax.cli.progress import outcomes, summarise
from hiwl_jax.cli.readings import payload_fields
from hiwl_jax.files.jobs import find_pictures
from hiwl_jax.files.leaks import Archive
from hiwl_jax.files.manifests import is_manifest, manifest_payloads
from hiwl_jax.files.originals import Originals, load_originals
from hiwl_jax.files.recipients import payload_of, read_recipients
from hiwl_jax.files.record import Row, is_record, read_record
from hiwl_jax.mark.inputs import as_candidates, as_key
from hiwl_jax.mark.payload import Payload, parse_identifier
from hiwl_jax.mark.watermarker import Watermarker
from hiwl_jax.tracing import report
from hiwl_jax.tracing.verdict import Exhibit, Verdict
from watermark_common.cli.process import cache_folder
from watermark_common.cli.terminal import ERROR, NOT_FOUND, PIPE_CLOSED, say
from watermark_common.io.files import refuse_existing, write_new
from watermark_common.io.protection import Inputs
from watermark_common.keys import load_key

Names = dict[Payload, str]
_WORTH_ANNOUNCING = 50  # Files to index.


def _candidates(options: argparse.Namespace) -> tuple[Names, list[Row]]:
    """Each payload to test with its recipient's name, and the rows of the record if one was given."""
    if (table := options.manifest or options.recipients) and is_record(table):
        rows = list(read_record(table))
        return {row.payload: row.recipient for row in rows}, rows
    if options.recipients:
        return {payload_of(name): name for name in read_recipients(options.recipients)}, []
    if options.text is not None:
        return {payload_of(options.text): options.text}, []
    payloads = manifest_payloads(options.manifest) if options.manifest else [parse_identifier(options.id)]
    return {each: next(iter(payload_fields(each).values())) for each in payloads}, []


def _check_report_name(options: argparse.Namespace, suspects: list[Path]) -> None:
    path, lists = options.report, (options.manifest, options.recipients)
    Inputs([*suspects, *options.key, *lists, model_folder(options)]).check_output(path)
    if path.is_file():
        with path.open("rb") as file:
            is_picture = formats.sniff(file.read(formats.SNIFFED_BYTES))
        if is_picture or is_record(path) or is_manifest(path):
            raise FileExistsError(f"{path} is a picture, a record or a manifest. Choose another name for the report.")
    if path.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"--report {path} is not named like a web page; expected a name that ends in .html.")
    refuse_existing(path, options.overwrite)


def _load_originals(options: argparse.Namespace, key: bytes) -> Originals:
    def run(work: Callable[[Path], Any], paths: Sequence[Path]) -> Iterator[tuple[Path, Any]]:
        if len(paths) >= _WORTH_ANNOUNCING:
            say(f"Indexing {len(paths):,} originals. Later runs will not need to.", error=True)
        for path, result, problem in outcomes(work, paths, options.threads):
            if problem:
                say(f"warning: {path} is left out of the originals: {problem}", error=True)
            yield path, result

    originals = load_originals(options.originals, as_key(key), cache_folder(), run)
    if not originals.pages:
        raise ValueError("--originals holds no picture that copies could have been made from; expected unmarked ones.")
    return originals


def _time(exhibit: Exhibit) -> float | None:
    return round(exhibit.still.time, 2) if exhibit.still else None


def _as_record(verdict: Verdict, names: Names) -> dict[str, Any]:
    matches: list[dict[str, Any]] = [
        {"recipient": names[match.payload], **payload_fields(match.payload)}
        | {"p_value": match.p_value, "log10_p_value": round(match.log10_p_value, 2)}
        | {"original": str(each.original.path), "original_page": each.original.page + 1, "serial": each.serial.hex()}
        | {"page": each.suspect.page + 1, "outline": each.outline.round(1).tolist()}
        | {"time": _time(each.suspect), "original_time": _time(each.original)}
        for each in verdict.appearances
        for match in each.matches
    ]
    matches.sort(key=lambda match: match["log10_p_value"])
    originals = list(dict.fromkeys(str(each.original.path) for each in verdict.appearances))
    return {"found": bool(matches), "matches": matches, "originals": originals, "notes": verdict.obstacles}


def _as_sentences(record: dict[str, Any]) -> list[str]:
    named = [
        f'made from the copy of {match["original"]} for "{match["recipient"]}" (p < {match["p_value"] * 1.1:.1e})'
        for match in record["matches"]
    ]
    unnamed = [f"it looks like {original}, but names nobody" for original in record["originals"]]
    return [*dict.fromkeys(named or unnamed or ["no original of it was found"]), *record["notes"]]


def trace(options: argparse.Namespace) -> int:
    if len(options.key) != 1:
        raise ValueError("Tracing needs the one --key that marked the copies. A public mark names nobody.")
    names, rows = _candidates(options)
    if not names:
        raise ValueError(f"{options.manifest or options.recipients} has no rows.")
    key, payloads, found = load_key(options.key[0]), as_candidates(names), find_pictures(options.inputs)
    suspects, marker = [picture.path for picture in found.pictures], Watermarker(key, options.model)
    if options.report:
        _check_report_name(options, suspects)
    pages, rows_nearby = _load_originals(options, key)
    archive = Archive(marker, Originals(pages, [*rows, *rows_nearby]), payloads, suspects)

    def work(path: Path) -> tuple[dict[str, Any], str]:
        verdict = archive.trace(path)
        return _as_record(verdict, names), report.verdict_section(verdict, names) if options.report else ""

    counts, sections = collections.Counter({"traced": 0, "not traced": 0, "failed": 0}), []
    for path, result, problem in outcomes(work, suspects, options.threads):
        record, section = result or ({"found": False, "error": problem}, report.failure_section(path))
        counts["failed" if problem else "traced" if record["found"] else "not traced"] += 1
        sections.append(section)
        heard = True
        if problem:
            say(f"error: {path}: {problem}", error=True)
        if options.json:
            heard = say(json.dumps({"path": str(path)} | record))
        elif not problem:
            heard = say(*(f"{path}: {sentence}" for sentence in _as_sentences(record)))
        if not heard and not options.report and counts.total() < len(suspects):
            return PIPE_CLOSED
    if options.report:
        write_new(
            options.report, report.report_page(sections, archive.count, len(payloads)).encode(), options.overwrite
        )
    summarise(counts + found.others, error=True)
    return ERROR if counts["failed"] else NOT_FOUND if counts["not traced"] else 0
