"""`capacity plan`: the shortest message for an identity, from theory alone."""

import argparse
import json
import math

import capacity_jax
from watermark_common.cli.terminal import say


def plan(options: argparse.Namespace) -> int:
    found = capacity_jax.plan_length(options.identity_bits, options.max_drop, options.classes, options.samples)
    if options.json:
        print(json.dumps(found._asdict()))
    elif found.exact is None:
        say("No length will do: marking alone would cost the whole allowed drop.")
    else:
        say(
            f"At least {math.ceil(found.exact)} bits. Eq. 20, a rougher sum, gives {found.closed_form:.1f}.",
            "That is necessary, not sufficient, and for an attacker without the key. `capacity estimate` measures it.",
        )
    return 0
