"""What the absl launchers share: a command's options as absl flags, and errors of one line."""

import argparse
import sys
from collections.abc import Callable

from absl import app, flags, logging

from watermark_common.cli.terminal import Parser, exit_status


def as_flags(add_arguments: Callable[[argparse.ArgumentParser], None]) -> Callable[[], argparse.Namespace]:
    """Defines an absl flag for each of a command's options, so that `--flagfile` and `--noNAME` work.

    Returns a function that parses the flags as the command would, once `launch` has started.
    """
    add_arguments(parser := Parser(add_help=False))
    actions = parser._actions
    for action in actions:
        description = (action.help or "") % vars(action) + (f" <{'|'.join(action.choices)}>" if action.choices else "")
        define = flags.DEFINE_bool if action.nargs == 0 else flags.DEFINE_string
        define(action.dest, None, description, module_name=sys.argv[0])

    def parse() -> argparse.Namespace:
        arguments = []
        for action in actions:
            value, (name, *negation) = flags.FLAGS[action.dest].value, action.option_strings
            if value is not None:
                arguments += [name] if value is True else negation if value is False else [f"{name}={value}"]
        return parser.parse_args(arguments)

    return parse


def launch(main: Callable[[], int | None]) -> None:
    """Parses the flags and runs `main`. Bad input ends it with one line and status 2."""

    def run(arguments: list[str]) -> int:
        if arguments[1:]:
            raise ValueError(f"Unexpected argument {arguments[1]!r}; give settings as --name=value.")
        logging.set_verbosity(logging.ERROR)  # Orbax narrates every save.
        return main() or 0

    app.run(lambda arguments: exit_status(lambda: run(arguments)))
