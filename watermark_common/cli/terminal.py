"""What both commands share: inert printing, errors of one line, and flags made from settings."""

import argparse
import dataclasses
import os
import re
import sys
import typing
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn, TextIO, TypeVar

from watermark_common.cli.process import prepare_process
from watermark_common.io.files import local_path

NOT_FOUND, ERROR = 1, 2
PIPE_CLOSED, INTERRUPTED = 141, 130  # As a shell reports SIGPIPE and SIGINT.
# Control codes, line breaks, what reorders the text around it, and bytes of a file name that are not UTF-8.
_ACTIVE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_KEY = re.compile(r"(watermark-key-\d+:)\s*\w+", re.IGNORECASE)  # In case one is pasted where it does not belong.
Settings = TypeVar("Settings")


def inert(text: str) -> str:
    """Payloads and file names come from strangers, so control characters are shown and never obeyed."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text)


def say(*lines: str, error: bool = False) -> bool:
    """Prints lines, inert and with any key blanked out. Returns False if a pipe's reader, such as `head`, has left.

    That raises nothing, so that a command which writes files still finishes them.
    """
    stream = sys.stderr if error else sys.stdout
    text = _KEY.sub(r"\1…", "\n".join(map(inert, lines)))
    try:
        print(text.encode(stream.encoding, "backslashreplace").decode(stream.encoding), file=stream, flush=True)
    except BrokenPipeError:
        _silence(stream)
        return False
    return True


def _silence(stream: TextIO) -> None:
    """Sends the rest of a stream nowhere. Python would otherwise fail on flushing it at exit."""
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def cause(error: Exception) -> str:
    return f"{error.strerror}: {error.filename}" if isinstance(error, OSError) and error.filename else str(error)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any) -> NoReturn:  # type: ignore[override]
        import importlib.metadata  # It would double the time that --help takes.

        say(f"{parser.prog} {importlib.metadata.version('hiwl-jax')}")
        parser.exit()


def _path(text: str) -> Path:
    try:
        return local_path(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error).rstrip(".")) from None


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.register("type", Path, _path)  # A shell leaves the ~ in --output=~/marked alone.

    def add_commands(self) -> Any:
        self.add_argument("--version", action=_Version, nargs=0, help="print the release and exit")
        return self.add_subparsers(required=True, dest="command")

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. See {self.prog} --help.")


def add_command(commands: Any, run: Callable[[argparse.Namespace], int], description: str) -> argparse.ArgumentParser:
    """A subcommand named after its function."""
    command = commands.add_parser(run.__name__.strip("_").replace("_", "-"), help=description, description=description)
    command.set_defaults(run=run)
    return command


def on_demand(module: str, name: str) -> Callable[[argparse.Namespace], int]:
    """A command that loads JAX, and the function `name` of `module`, only when it runs."""

    def run(options: argparse.Namespace) -> int:
        return getattr(prepare_process(module), name)(options)

    run.__name__ = name
    return run


def add_settings(command: argparse.ArgumentParser, settings_type: Any, title: str, prefix: str = "") -> None:
    group = command.add_argument_group(title)
    for field in dataclasses.fields(settings_type):
        choices = typing.get_args(field.type) or None
        how: dict[str, Any] = {"type": type(field.default), "choices": choices, "metavar": None if choices else "N"}
        group.add_argument(
            f"--{prefix}{field.name}".replace("_", "-"),
            default=field.default,
            help=f"{field.metadata['description']} Default: {field.default}.",
            **{"action": argparse.BooleanOptionalAction} if isinstance(field.default, bool) else how,
        )


def read_settings(options: argparse.Namespace, settings_type: type[Settings], prefix: str = "") -> Settings:
    names = [field.name for field in dataclasses.fields(settings_type)]  # type: ignore[arg-type]
    return settings_type(**{name: getattr(options, prefix + name) for name in names})


def run_command(parser: argparse.ArgumentParser, arguments: Sequence[str] | None) -> int:
    try:
        options = parser.parse_args(arguments)
        return options.run(options)
    except BrokenPipeError:  # The reader of a pipe, such as `head`, has seen enough.
        _silence(sys.stdout)
        return PIPE_CLOSED
    except (ValueError, OSError, ModuleNotFoundError) as error:
        say(f"error: {cause(error)}", error=True)
        return ERROR
    except KeyboardInterrupt:
        return INTERRUPTED
