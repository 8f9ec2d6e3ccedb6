"""`capacity export-triggers`: writes the pictures to show a remote suspect."""

import argparse

import capacity_jax
from capacity_jax.cli.inputs import open_key
from watermark_common.cli.terminal import say


def export_triggers(options: argparse.Namespace) -> int:
    count = capacity_jax.export_triggers(open_key(options), options.output, options.vote)
    say(f"Wrote {count} triggers to {options.output}. Put the suspect's class for each in its labels.csv.")
    return 0
