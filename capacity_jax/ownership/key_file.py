"""Key files and commitments as text. A key file is plain JSON, so opening a stranger's runs no code."""

import base64
import hashlib
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from watermark_common.keys import write_key

COMMITMENT_PREFIX = "capacity-commitment-1:"
_FORMAT = "capacity-key-1"
_TYPES = {"uint8": "u1", "float32": "<f4"}
_MOST_BYTES = 1 << 31


def to_json(tree: Any) -> Any:
    """Dictionaries and sequences as they are, with each array as its type, shape and base64."""
    if isinstance(tree, dict):
        return {name: to_json(part) for name, part in tree.items()}
    if isinstance(tree, list | tuple):
        return [to_json(part) for part in tree]
    if not getattr(tree, "shape", ()):
        return tree
    kind = "uint8" if tree.dtype == np.uint8 else "float32"
    content = base64.b64encode(np.asarray(tree, _TYPES[kind]).tobytes()).decode()
    return {"type": kind, "shape": tree.shape, "base64": content}


def from_json(tree: Any) -> Any:
    if isinstance(tree, list):
        return [from_json(part) for part in tree]
    if isinstance(tree, dict) and "base64" in tree:
        return np.frombuffer(base64.b64decode(tree["base64"]), _TYPES[tree["type"]]).reshape(tree["shape"])
    return {name: from_json(part) for name, part in tree.items()} if isinstance(tree, dict) else tree


def digest(claim: dict[str, Any]) -> bytes:
    return hashlib.sha256(json.dumps(claim, sort_keys=True, separators=(",", ":")).encode()).digest()


def write(path: Path, record: dict[str, Any]) -> None:
    write_key(path, json.dumps({"format": _FORMAT} | record, indent=1))


def read(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes()) if path.stat().st_size < _MOST_BYTES else None
    except ValueError, RecursionError:
        record = None
    if not isinstance(record, dict) or record.get("format") != _FORMAT:
        raise ValueError(f"{path} is not a model key; expected a {_FORMAT} file from `capacity keygen`.")
    return record


def parse_commitment(text: str) -> str:
    """The one commitment in `text`, which may be its bare digits, or a whole announcement."""
    bare = re.fullmatch(r"\s*([0-9a-f]{64})\s*", text.lower())
    found = {bare[1]} if bare else set(re.findall(rf"{COMMITMENT_PREFIX}\s*([0-9a-f]{{64}})\b", text.lower()))
    if len(found) != 1:
        raise ValueError(f"Found {len(found)} commitments; expected one {COMMITMENT_PREFIX} with 64 hex digits.")
    return COMMITMENT_PREFIX + found.pop()
