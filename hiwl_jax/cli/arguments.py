"""The `hiwl` command's arguments. A command's own module, and with it JAX, loads only when that command runs."""

import argparse
from pathlib import Path

from watermark_common.cli.terminal import Parser, add_command, on_demand, path_argument
from watermark_common.io.files import local_path

STREAM = Path("-")  # Standard input or output. It is told from a file of that name by identity.
_SHIPPED_MODEL = "photo"
_INPUTS = "pictures, clips or folders, or - for standard input"
_FORMATS = "jpeg", "jpg", "png", "tiff", "webp", "avif", "heic", "bmp"


def model_folder(options: argparse.Namespace) -> Path | None:
    """The folder that --model names, unless that is the shipped model."""
    return None if options.model == _SHIPPED_MODEL else local_path(options.model)


def _path_or_stream(text: str) -> Path:
    return STREAM if text == "-" else path_argument(text)


def _add_embed(embed: argparse.ArgumentParser) -> None:
    embed.add_argument("inputs", type=_path_or_stream, nargs="*", metavar="INPUT", help=_INPUTS)
    where = embed.add_mutually_exclusive_group(required=True)
    where.add_argument("--output", metavar="PATH", help="a folder, a file for one picture, or - for standard output")
    where.add_argument("--in-place", action="store_true", help="mark the files themselves, and keep no originals")
    payload = embed.add_mutually_exclusive_group(required=True)
    payload.add_argument("--text", help="up to 16 bytes of UTF-8")
    payload.add_argument("--id", metavar="UUID_OR_HEX", help="a UUID, or up to 32 hex digits")
    payload.add_argument("--manifest", type=Path, metavar="CSV", help="rows of file, text or id, and perhaps output")
    payload.add_argument("--recipients", type=Path, metavar="FILE", help="a list of names, each of which gets copies")
    embed.add_argument("--format", type=str.lower, choices=_FORMATS, help="convert pictures; by default none is")
    embed.add_argument("--no-verify", action="store_true", help="do not read the saved file back")
    embed.add_argument("--drop-extras", action="store_true", help="leave out what no copy can hold, such as layers")


def _add_trace(trace: argparse.ArgumentParser) -> None:
    trace.add_argument("inputs", type=Path, nargs="+", metavar="SUSPECT", help="leaked pictures, clips, or folders")
    where = "your unmarked pictures, and any copies that you kept; may be repeated"
    trace.add_argument("--originals", type=Path, action="append", required=True, metavar="FOLDER", help=where)
    among = trace.add_mutually_exclusive_group(required=True)
    among.add_argument("--text", help="one text, or one recipient's name, to test")
    among.add_argument("--id", metavar="UUID_OR_HEX", help="one ID to test")
    among.add_argument("--recipients", type=Path, metavar="FILE", help="the list of names that embed was given")
    among.add_argument("--manifest", type=Path, metavar="CSV", help="the record that embed wrote, or its manifest")
    trace.add_argument("--json", action="store_true", help="print a line of JSON for each suspect")
    trace.add_argument("--report", type=Path, metavar="HTML", help="also write a page to send to a lawyer or platform")


def make_parser() -> argparse.ArgumentParser:
    parser = Parser(prog="hiwl", description="Invisible watermarks that survive sharing, cropping and rotation.")
    commands = parser.add_commands()

    def add(name: str, description: str) -> Parser:
        return add_command(commands, on_demand(f"hiwl_jax.cli.{name}", name), description)

    _add_embed(embed := add("embed", "Mark pictures and clips, and check that each saved file reads back."))
    read = add("read", "Read marks. Exits 0 if all were found, 1 if some were not, and 2 on an error.")
    _add_trace(trace := add("trace", "Name who leaked. Exits 0 if all suspects name someone, 1 if not, 2 on an error."))
    add("keygen", "Write a new secret key.").add_argument("file", type=Path, metavar="FILE")
    stress = add("stress", "Mark a picture or a clip, apply everyday edits, and show what survives.")
    add("train", "Train a model. Run the same command again to resume.").add_arguments_from("hiwl_jax.cli.train")
    add("evaluate", "Score a model's bit accuracy and image quality.").add_arguments_from("hiwl_jax.cli.evaluate")
    read.add_argument("inputs", type=_path_or_stream, nargs="+", metavar="INPUT", help=_INPUTS)
    read.add_argument("--csv", type=Path, metavar="FILE", help="also write a table for a spreadsheet")
    read.add_argument("--first", action="store_true", help="stop at each file's first mark; quicker for a long clip")
    stress.add_argument("input", type=Path, metavar="INPUT")
    stress.add_argument("--output", type=Path, metavar="PNG", help="the contact sheet (default: NAME-stress.png)")
    for command in (embed, read, trace):
        command.add_argument("--threads", type=int, default=0, metavar="N", help="files at a time (default: all cores)")
    for command in (embed, read):
        command.add_argument("--json", action="store_true", help="print a line of JSON for each picture")
    for command in (embed, stress):
        command.add_argument("--strength", type=float, default=1.0, metavar="X", help="scales the mark (default 1)")
    purposes = {read: "a key to try; may be repeated", trace: "the key that marked the copies"}
    for command in (embed, read, trace, stress):
        purpose = purposes.get(command, "without a key, the mark is public")
        command.add_argument("--key", type=Path, action="append", default=[], metavar="FILE", help=purpose)
        command.add_argument("--model", default=_SHIPPED_MODEL, metavar="FOLDER", help="a checkpoint that you trained")
        command.add_argument("--overwrite", action="store_true", help="replace earlier outputs, never keys or inputs")
    return parser
