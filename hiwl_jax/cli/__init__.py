"""The `hiwl` command. `arguments.py` defines its options, and each subcommand has a module of its name."""

import os
import sys
from collections.abc import Sequence

from hiwl_jax.cli.arguments import make_parser
from watermark_common.cli.process import cache_compilations, keep_freed_memory
from watermark_common.cli.terminal import run_command

_USE_ACCELERATORS = "train", "evaluate"


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if "jax" not in sys.modules and arguments and arguments[0] not in _USE_ACCELERATORS:
        os.environ.setdefault("JAX_PLATFORMS", "cpu")  # The work is mostly the codecs', and a GPU is slow to start.
        cache_compilations()
        if arguments[0] == "embed":
            keep_freed_memory()
    return run_command(make_parser(), arguments)
