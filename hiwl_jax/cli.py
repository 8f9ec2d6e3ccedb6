"""The `hiwl` command: arguments and printing."""

import argparse
import dataclasses
import io
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np
from PIL import Image, ImageOps

from hiwl_jax.evaluation.report import contact_sheet
from hiwl_jax.pictures.files import embed_file, gather, plan_outputs
from hiwl_jax.pictures.payload import Payload, frame
from hiwl_jax.pictures.reading import Reading
from hiwl_jax.pictures.stress import stress
from hiwl_jax.pictures.watermarker import Watermarker, check_strength
from watermark_common.files import refuse_existing, write_new
from watermark_common.images import open_image, read_image
from watermark_common.keys import create_key_file, load_key
from watermark_common.terminal import ERROR, NOT_FOUND, Parser, add_command, cause, run_command, say

_STRESS_PAYLOAD = "stress test"
_SHEET_CELL, _SHEET_COLUMNS = (300, 225), 4


def _identifier(text: str) -> UUID | bytes:
    try:
        return UUID(text.strip()) if "-" in text else bytes.fromhex(text.strip().removeprefix("0x"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither a UUID nor an even number of hex digits") from None


def _marker(options: argparse.Namespace) -> Watermarker:
    if len(options.key) > 1:
        raise ValueError(
            f"Got {len(options.key)} keys, and a mark has one. Mark the output again for each further key."
        )
    check_strength(options.strength)
    return Watermarker(load_key(options.key[0]) if options.key else None, options.model)


def _embed(options: argparse.Namespace) -> int:
    payload = options.id if options.text is None else options.text
    frame(payload)  # A payload that cannot fit is refused once, before any file is opened.
    pairs, marker, status = plan_outputs(options.inputs, options.output), _marker(options), 0
    settings = {"strength": options.strength, "verify": not options.no_verify, "overwrite": options.overwrite}
    for source, target in pairs:
        try:
            strength = embed_file(marker, source, target, payload, **settings)
        except (ValueError, OSError) as error:
            say(f"error: {source}: {cause(error)}", error=True)
            status = ERROR
            continue
        notes = [] if options.key else ["public: anyone can read or forge it"]
        notes += [f"strength raised to {strength:g}"] if strength != options.strength else []
        say(f"{source} -> {target}" + "".join(f" ({note})" for note in notes))
    return status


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


def _read(options: argparse.Namespace) -> int:
    keys: list[bytes | None] = [load_key(path) for path in options.key] or [None]
    paths, marker, status = [path for path, _ in gather(options.inputs)], Watermarker(model=options.model), 0
    for path in paths:
        line: dict[str, Any] = {"path": str(path), "found": False}
        try:
            records = [_record(reading, options.key) for reading in marker.read_all(open_image(path), keys)]
        except (ValueError, OSError) as error:
            say(f"error: {path}: {cause(error)}", error=True)
            if options.json:
                print(json.dumps(line | {"error": cause(error)}), flush=True)
            status = ERROR
            continue
        status = max(status, 0 if records else NOT_FOUND)
        if options.json:
            print(json.dumps(line | records[0] | {"others": records[1:]} if records else line), flush=True)
            continue
        absent = "no mark found for the given key" if options.key else "no public mark found; a keyed one needs --key"
        for sentence in [*map(_sentence, records)] or [absent]:
            say(f"{path}: {sentence}")
    return status


def _keygen(options: argparse.Namespace) -> int:
    create_key_file(options.file)
    say(f"Wrote {options.file}. Keep it secret and back it up: without it, its marks cannot be read.")
    return 0


def _stress(options: argparse.Namespace) -> int:
    output = options.output or Path(f"{options.input.stem}-stress.png")
    if output.suffix.lower() != ".png":
        raise ValueError(f"--output is {output}; expected a name ending in .png.")
    refuse_existing(output, options.overwrite)
    marker, cells, survived = _marker(options), [], 0
    marked = Image.fromarray(marker.embed(read_image(options.input), _STRESS_PAYLOAD, options.strength))
    say(f"{'edit':24}{'result':8}margin")
    for name, edited, reading in stress(marker, marked):
        survived += reading.found
        say(f"{name:24}{f'read    {reading.margin:4.1f} dB' if reading else 'lost'}")
        thumbnail = np.asarray(ImageOps.pad(edited, _SHEET_CELL, color="white"))
        cells.append((f"{name}: {'read' if reading else 'LOST'}", thumbnail))
    sheet = io.BytesIO()
    contact_sheet([cells[at : at + _SHEET_COLUMNS] for at in range(0, len(cells), _SHEET_COLUMNS)]).save(sheet, "PNG")
    write_new(output, sheet.getvalue(), options.overwrite)
    say(f"The mark survived {survived} of {len(cells)}. Drew {output}")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = Parser(prog="hiwl", description="Invisible watermarks that survive sharing, cropping and rotation.")
    commands = parser.add_subparsers(required=True, dest="command")

    embed = add_command(commands, _embed, "Mark pictures, and check that each saved file reads back.")
    read = add_command(commands, _read, "Read marks. Exits 0 if all were found, 1 if some were not, and 2 on an error.")
    keygen = add_command(commands, _keygen, "Write a new secret key.")
    stressed = add_command(commands, _stress, "Mark a picture, apply everyday edits, and show what survives.")
    keygen.add_argument("file", type=Path, metavar="FILE")
    for command in (embed, read):
        command.add_argument("inputs", type=Path, nargs="+", metavar="INPUT", help="picture files or folders")
    embed.add_argument("--output", type=Path, required=True, metavar="PATH", help="a folder, or a file for one picture")
    payload = embed.add_mutually_exclusive_group(required=True)
    payload.add_argument("--text", help="up to 16 bytes of UTF-8")
    payload.add_argument("--id", type=_identifier, metavar="UUID_OR_HEX", help="a UUID, or up to 32 hex digits")
    embed.add_argument("--no-verify", action="store_true", help="do not read the saved file back")
    read.add_argument("--json", action="store_true", help="print a line of JSON for each picture")
    stressed.add_argument("input", type=Path, metavar="INPUT")
    stressed.add_argument("--output", type=Path, metavar="PNG", help="the contact sheet (default: NAME-stress.png)")
    for command in (embed, stressed):
        command.add_argument("--strength", type=float, default=1.0, metavar="X", help="scales the mark (default 1)")
        command.add_argument("--overwrite", action="store_true", help="replace existing files")
    for command in (embed, read, stressed):
        purpose = "a key to try; may be repeated" if command is read else "without a key, the mark is public"
        command.add_argument("--key", type=Path, action="append", default=[], metavar="FILE", help=purpose)
        command.add_argument("--model", default="photo", metavar="FOLDER", help="a checkpoint that you trained")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    return run_command(_parser(), arguments)


if __name__ == "__main__":
    sys.exit(main())
