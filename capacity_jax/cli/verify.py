"""`capacity verify`: tests a suspect against a published commitment."""

import argparse
import dataclasses
import json
import re

import capacity_jax
from capacity_jax.models.loading import import_callable, load_model, load_suspect
from capacity_jax.ownership.identity import show
from capacity_jax.ownership.key import Key
from capacity_jax.ownership.verdict import CONDITION
from watermark_common.cli.terminal import NOT_FOUND, say
from watermark_common.io.files import local_path
from watermark_common.keys import read_ascii

_LONGEST_ANNOUNCEMENT = 1 << 20


def _commitment(text_or_path: str) -> str:
    is_text = re.search(r"^\s*[0-9a-f]{64}\s*$|capacity-commitment-\d+:", text_or_path, re.IGNORECASE)
    return text_or_path if is_text else read_ascii(local_path(text_or_path), _LONGEST_ANNOUNCEMENT)


def verify(options: argparse.Namespace) -> int:
    key, commitment = Key.load(options.key), _commitment(options.commitment)
    needs_code = options.align_to or (options.checkpoint and key.scheme.runs_model)
    if needs_code and not options.model:
        raise ValueError(f"{'Aligning' if options.align_to else f'The {key.scheme_name} scheme'} needs --model too.")
    remote = options.labels or (options.predict and import_callable(options.predict))
    suspect = remote or load_suspect(options.checkpoint, options.model)
    verdict = capacity_jax.verify(
        key,
        suspect,
        commitment,
        identity=options.identity,
        vote=options.vote,
        align_to=options.align_to and load_model(options.align_to, options.model),
        significance=options.significance,
    )
    if options.json:
        names = {"identity": show(verdict.identity), "recovered": verdict.recovered and show(verdict.recovered)}
        print(json.dumps(dataclasses.asdict(verdict) | names | {"commitment": key.commitment, "condition": CONDITION}))
    else:
        say(*str(verdict).splitlines())
    return 0 if verdict else NOT_FOUND
