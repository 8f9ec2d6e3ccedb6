"""Flax's msgpack files, which hold a tree of arrays and no code."""

from pathlib import Path
from typing import Any

from flax import serialization


def read_msgpack(path: Path) -> Any:
    try:
        return serialization.msgpack_restore(path.read_bytes())
    except (ValueError, TypeError, KeyError) as error:
        raise ValueError(f"{path} is cut short or damaged; expected a Flax msgpack file.") from error


def write_msgpack(path: Path, tree: Any) -> None:
    path.write_bytes(serialization.msgpack_serialize(tree))
