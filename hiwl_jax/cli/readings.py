"""A `Reading` as the command shows it: a JSON record, a sentence, and a row of a table."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hiwl_jax.mark.payload import Payload
from hiwl_jax.mark.reading import Reading
from watermark_common.io.tables import as_cell

COLUMNS = (
    *("path", "found", "text", "id", "public", "key", "margin", "scale", "rotation", "mirrored", "region", "error"),
    *("copied", "format", "bound", "serial", "times"),
)


def payload_fields(payload: Payload | None) -> dict[str, str]:
    """A payload as a `text` or an `id` field. A copied mark has neither."""
    if payload is None:
        return {}
    if isinstance(payload, str):
        return {"text": payload}
    return {"id": payload.hex() if isinstance(payload, bytes) else str(payload)}


def as_record(reading: Reading, key_files: list[Path]) -> dict[str, Any]:
    fields: dict[str, Any] = dataclasses.asdict(reading) | {"serial": reading.serial and reading.serial.hex()}
    index = fields.pop("key_index")
    return payload_fields(fields.pop("payload")) | fields | {"key": str(key_files[index]) if key_files else None}


def _clock(seconds: float) -> str:
    minutes, tenths = divmod(round(10 * seconds), 600)
    return f"{minutes}:{tenths / 10:04.1f}"


def _ranges(times: Sequence[tuple[float, float]]) -> str:
    return " and ".join(f"from {_clock(start)} to {_clock(end)}" for start, end in times)


def as_sentence(record: dict[str, Any]) -> str:
    author = "public mark, which anyone can write" if record["public"] else f"key {record['key']}"
    kind, when = ("clip", f" {_ranges(record['times'])}") if record["times"] else ("picture", "")
    if record["copied"]:
        return f"a mark that was made for another {kind} and copied onto this one{when}; it names nobody ({author})"
    payload = f'text "{record["text"]}"' if "text" in record else f"id {record['id']}"
    bond = f"format {record['format']}, {'bound' if record['bound'] else 'not bound'} to this {kind}"
    return (
        f"{payload}{when} ({author}; {bond}; margin {record['margin']} dB, scale {record['scale']:.2f}, "
        f"{'mirrored, ' if record['mirrored'] else ''}rotation {round(record['rotation'])}, region {record['region']})"
    )


def as_row(record: dict[str, Any]) -> dict[str, Any]:
    if "-" not in record.get("id", "-"):
        record = record | {"id": f"0x{record['id']}"}  # Bare hex digits can pass for a number.
    if record.get("serial"):
        record = record | {"serial": f"0x{record['serial']}"}
    if record.get("times"):
        record = record | {"times": _ranges(record["times"])}
    return {name: as_cell(value) if isinstance(value, str) else value for name, value in record.items()}
