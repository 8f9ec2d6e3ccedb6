"""Frozen dataclasses of settings whose fields carry their own help and limits."""

import dataclasses
import json
import math
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any

_LONGEST_SHOWN = 60  # Longer values are digests, which tell a user nothing.


def setting[Value](default: Value, description: str, *, low: float = -math.inf, high: float = math.inf) -> Value:
    """A dataclass field with its default, the help for its flag, and the limits that `check_settings` enforces."""
    return dataclasses.field(default=default, metadata={"description": description, "low": low, "high": high})


def check_settings(settings: Any) -> None:
    """Raises ValueError for the first field outside its limits or its `Literal` choices."""
    for field in dataclasses.fields(settings):
        value, choices = getattr(settings, field.name), typing.get_args(field.type)
        if choices and value not in choices:
            raise ValueError(f"{field.name} is {value!r}; expected one of {', '.join(choices)}.")
        if isinstance(value, int | float):
            low, high = field.metadata["low"], field.metadata["high"]
            if not math.isfinite(value):
                raise ValueError(f"{field.name} is {value}; expected a finite number.")
            if not low <= value <= high:
                limit = f"at least {low}" if value < low else f"at most {high}"
                raise ValueError(f"{field.name} is {value}; expected {limit}.")


def refuse_changes(folder: Path, saved: dict[str, Any], settings: dict[str, Any]) -> None:
    """Raises ValueError if a job's `settings` differ from those `saved` as JSON in its folder."""
    for name, value in json.loads(json.dumps(settings)).items():
        if (old := saved.get(name)) != value:
            what = f"{name}={old!r}, not {value!r}" if len(f"{old}{value}") < _LONGEST_SHOWN else f"another {name}"
            raise ValueError(f"{folder} holds a run with {what}; resume with the same settings, or use a new folder.")


def parse_list[Value](settings: Any, name: str, parse: Callable[[str], Value]) -> list[Value]:
    """The distinct values of a field that lists them with commas."""
    text = getattr(settings, name)
    try:
        return list(dict.fromkeys(parse(part.strip()) for part in text.strip(", ").split(",")))
    except ValueError:
        raise ValueError(f"{name} is {text!r}; expected {parse.__name__} values with commas between.") from None
