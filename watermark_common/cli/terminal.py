"""What both commands share: parsing arguments, printing safely, and errors of one line."""

import argparse
import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn, TextIO

from watermark_common.cli.process import prepare_process
from watermark_common.io.files import local_path

NOT_FOUND, ERROR = 1, 2
PIPE_CLOSED, INTERRUPTED = 141, 130  # As a shell reports SIGPIPE and SIGINT.
# Control codes, line breaks, what reorders the text around it, and bytes of a file name that are not UTF-8.
_ACTIVE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_KEY = re.compile(r"(watermark-key-\d+:)\s*\w+", re.IGNORECASE)  # In case one is pasted where it does not belong.


def inert(text: str) -> str:
    """Text with its control characters spelled out, since payloads and file names come from strangers.

    >>> print(inert("Zoë" + chr(27) + "[2J"))
    Zoë\\x1b[2J
    """
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text)


def say(*lines: str, error: bool = False) -> bool:
    """Prints lines, inert and with any key blanked out. Returns False if a pipe's reader, such as `head`, has left.

    That raises nothing, so that a command which writes files still finishes them.
    """
    stream = sys.stderr if error else sys.stdout
    encoding = stream.encoding or "utf-8"
    text = _KEY.sub(r"\1…", "\n".join(map(inert, lines)))
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except BrokenPipeError:
        _silence(stream)
        return False
    return True


def _silence(stream: TextIO) -> None:
    """Sends the rest of a stream nowhere. Python would otherwise fail on flushing it at exit."""
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def cause(error: Exception) -> str:
    """An error as a user should see it: without Python's "[Errno 2]"."""
    return f"{error.strerror}: {error.filename}" if isinstance(error, OSError) and error.filename else str(error)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any) -> NoReturn:  # type: ignore[override]
        import importlib.metadata  # It would double the time that --help takes.

        say(f"{parser.prog} {importlib.metadata.version('hiwl-jax')}")
        parser.exit()


def path_argument(text: str) -> Path:
    """The type of an option that is a path."""
    try:
        return local_path(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error).rstrip(".")) from None


def at_least(lowest: int) -> Callable[[str], int]:
    """The type of an option that is a whole number, `lowest` or more."""

    def integer(text: str) -> int:
        if int(text) < lowest:
            raise argparse.ArgumentTypeError(f"got {text}; expected at least {lowest}")
        return int(text)

    return integer


class Parser(argparse.ArgumentParser):
    """A parser that raises ValueError for bad arguments, and checks and expands those of type `Path`."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.register("type", Path, path_argument)  # A shell leaves the ~ in --output=~/marked alone.
        self._add_late: Callable[[argparse.ArgumentParser], None] | None = None

    def add_arguments_from(self, module: str) -> None:
        """Calls the module's `add_arguments` only when this command is used, for options that need JAX to list."""
        self._add_late = lambda parser: prepare_process(module).add_arguments(parser)

    def parse_known_args(self, *arguments: Any, **options: Any) -> Any:
        add, self._add_late = self._add_late, None
        if add:
            add(self)
        return super().parse_known_args(*arguments, **options)

    def add_commands(self) -> Any:
        self.add_argument("--version", action=_Version, nargs=0, help="print the release and exit")
        return self.add_subparsers(required=True, dest="command")

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. See {self.prog} --help.")


def add_command(commands: Any, run: Callable[[argparse.Namespace], int], description: str) -> Parser:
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


def run_command(parser: argparse.ArgumentParser, arguments: Sequence[str] | None) -> int:
    """Runs the subcommand that `arguments` name, and returns its exit status."""

    def run() -> int:
        options = parser.parse_args(arguments)
        return options.run(options)

    try:
        return exit_status(run)
    except Exception as error:  # Python would exit with status 1, which here means "no mark".
        first_line, *_ = str(error).split("\n")
        say(f"error: {type(error).__name__}: {first_line}", error=True)
        return ERROR


def exit_status(run: Callable[[], int]) -> int:
    """The status that `run` returns. If it fails on bad input, the cause is printed in one line and the status is 2."""
    try:
        return run()
    except BrokenPipeError:  # The reader of a pipe, such as `head`, has seen enough.
        _silence(sys.stdout)
        return PIPE_CLOSED
    except (ValueError, OSError, FloatingPointError, ModuleNotFoundError) as error:
        say(f"error: {cause(error)}", error=True)
        return ERROR
    except KeyboardInterrupt:
        return INTERRUPTED
