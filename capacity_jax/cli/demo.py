"""`capacity demo`: trains, marks, attacks and verifies a small model."""

import argparse

from capacity_jax.demo import run_demo
from watermark_common.cli.terminal import say


def demo(options: argparse.Namespace) -> int:
    for line in run_demo(options.output):
        say(line)
    return 0
