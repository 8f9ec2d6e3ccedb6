"""`capacity verify`: tests a suspect against a published commitment."""

import argparse
import dataclasses
import json
import re
from typing import Any

import capacity_jax
from capacity_jax.cli.inputs import open_key
from capacity_jax.ownership.identity import show
from capacity_jax.ownership.key import Key
from capacity_jax.ownership.verdict import CONDITION, Verdict
from capacity_jax.weights.files import open_checkpoint, sha256
from watermark_common.cli.terminal import NOT_FOUND, say
from watermark_common.io.files import local_path
from watermark_common.keys import read_ascii

_LONGEST_ANNOUNCEMENT = 1 << 20


def _commitment(text_or_path: str) -> str:
    is_text = re.search(r"^\s*[0-9a-f]{64}\s*$|capacity-commitment-\d+:", text_or_path, re.IGNORECASE)
    return text_or_path if is_text else read_ascii(local_path(text_or_path), _LONGEST_ANNOUNCEMENT)


def _models(key: Key, options: argparse.Namespace) -> dict[str, Any]:
    """The suspect and the clean model, as `verify` takes them."""
    if key.is_spread and options.checkpoint:
        return {"suspect": options.checkpoint, "clean": options.clean or options.align_to}
    from capacity_jax.models.loading import import_callable, load_model, with_code

    if not options.model and (options.align_to or (options.checkpoint and key.scheme.runs_model)):
        raise ValueError(f"{'Aligning' if options.align_to else f'The {key.scheme_name} scheme'} needs --model too.")
    suspect: Any
    if options.checkpoint:
        suspect = with_code(open_checkpoint(options.checkpoint, suspect=True), options.model)
    elif key.is_spread or not key.scheme.black_box:
        raise ValueError(f"The {key.scheme_name} scheme reads a model's weights, so labels cannot show its mark.")
    else:
        suspect = options.labels or import_callable(options.predict)
    align_to = options.align_to and load_model(options.align_to, options.model)
    return {"suspect": suspect, "clean": options.clean, "align_to": align_to}


def _record(verdict: Verdict, key: Key, options: argparse.Namespace) -> dict[str, Any]:
    """The verdict, and all that someone needs to repeat it."""
    suspect = options.checkpoint or options.labels
    return dataclasses.asdict(verdict) | {
        "identity": show(verdict.identity),
        "recovered": verdict.recovered and show(verdict.recovered),
        "carriers": [carrier._asdict() for carrier in verdict.carriers],
        "suspect": str(suspect or options.predict),
        "suspect_sha256": suspect and sha256(suspect),
        "significance": options.significance,
        "scheme": key.scheme_name,
        "vote": "none" if key.is_spread else options.vote,
        "aligned": key.is_spread or bool(options.align_to),
        "commitment": key.commitment,
        "condition": CONDITION,
    }


def verify(options: argparse.Namespace) -> int:
    key, commitment = open_key(options), _commitment(options.commitment)
    how = {"identity": options.identity, "vote": options.vote, "significance": options.significance}
    verdict = capacity_jax.verify(key, commitment=commitment, progress=True, **_models(key, options), **how)
    if options.json:
        print(json.dumps(_record(verdict, key, options)))
    else:
        say(*str(verdict).splitlines())
    return 0 if verdict else NOT_FOUND
