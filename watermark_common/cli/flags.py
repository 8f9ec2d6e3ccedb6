"""Command-line flags made from a dataclass of settings, for the commands and the launchers alike."""

import argparse
import dataclasses
import typing
from typing import Any

_METAVARS = {int: "N", float: "X", str: "TEXT"}


def add_settings(
    command: argparse.ArgumentParser, settings_type: Any, title: str, prefix: str = "", *, over_preset: bool = False
) -> None:
    """Adds a flag for each field, with the field's own help, under the heading `title`.

    With `over_preset` the flags have no defaults, so that only those that are given change a preset.

    >>> from watermark_common.settings import setting
    >>> @dataclasses.dataclass
    ... class Run:
    ...     batch_size: int = setting(16, "Images a step.")
    ...     mirror: bool = setting(True, "Mirror half of them.")
    >>> add_settings(command := argparse.ArgumentParser(), Run, "the run", over_preset=True)
    >>> override(Run(batch_size=4), command.parse_args(["--no-mirror"]))
    Run(batch_size=4, mirror=False)
    """
    group = command.add_argument_group(title)
    for field in dataclasses.fields(settings_type):
        kind, choices = type(field.default), typing.get_args(field.type) or None
        how: dict[str, Any] = {"action": argparse.BooleanOptionalAction}
        if kind is not bool:
            how = {"type": kind, "choices": choices, "metavar": None if choices else _METAVARS[kind]}
        shown_default = "" if over_preset or field.default == "" else f" Default: {field.default}."
        group.add_argument(
            f"--{prefix}{field.name}".replace("_", "-"),
            default=None if over_preset else field.default,
            help=(field.metadata["description"] + shown_default).replace("%", "%%"),
            **how,
        )


def _given(options: argparse.Namespace, settings: Any, prefix: str) -> dict[str, Any]:
    values = {field.name: getattr(options, prefix + field.name) for field in dataclasses.fields(settings)}
    return {name: value for name, value in values.items() if value is not None}


def read_settings[Settings](options: argparse.Namespace, settings_type: type[Settings], prefix: str = "") -> Settings:
    """The settings that the flags of `add_settings` describe."""
    return settings_type(**_given(options, settings_type, prefix))


def override[Settings](preset: Settings, options: argparse.Namespace) -> Settings:
    """`preset`, with each setting whose flag was given changed."""
    return dataclasses.replace(preset, **_given(options, preset, ""))  # type: ignore[type-var]
