"""`hiwl keygen`: writes a new secret key."""

import argparse

from watermark_common.cli.terminal import say
from watermark_common.keys import create_key_file


def keygen(options: argparse.Namespace) -> int:
    create_key_file(options.file)
    say(f"Wrote {options.file}. Keep it secret and back it up: without it, its marks cannot be read.")
    return 0
