"""The `capacity` command. `arguments.py` defines its options, and each subcommand has a module of its name."""

import sys
from collections.abc import Sequence
from pathlib import Path

from capacity_jax.cli.arguments import make_parser
from watermark_common.cli.terminal import run_command


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    sys.path.append(str(Path.cwd()))  # For what the user's own model imports.
    return run_command(make_parser(), arguments)
