"""A `Reading` as the command shows it: a JSON record, a sentence, and a row of a table."""

import dataclasses
from pathlib import Path
from typing import Any

from hiwl_jax.mark.payload import Payload
from hiwl_jax.mark.reading import Reading
from watermark_common.io.tables import as_cell

COLUMNS = "path", "found", "text", "id", "public", "key", "margin", "scale", "rotation", "mirrored", "region", "error"


def _payload_fields(payload: Payload | None) -> dict[str, str]:
    if isinstance(payload, str):
        return {"text": payload}
    return {"id": payload.hex() if isinstance(payload, bytes) else str(payload)}


def as_record(reading: Reading, key_files: list[Path]) -> dict[str, Any]:
    fields = dataclasses.asdict(reading)
    index = fields.pop("key_index")
    return _payload_fields(fields.pop("payload")) | fields | {"key": str(key_files[index]) if key_files else None}


def as_sentence(record: dict[str, Any]) -> str:
    payload = f'text "{record["text"]}"' if "text" in record else f"id {record['id']}"
    author = "public mark, which anyone can write" if record["public"] else f"key {record['key']}"
    return (
        f"{payload} ({author}; margin {record['margin']} dB, scale {record['scale']:.2f}, "
        f"{'mirrored, ' if record['mirrored'] else ''}rotation {round(record['rotation'])}, region {record['region']})"
    )


def as_row(record: dict[str, Any]) -> dict[str, Any]:
    if "-" not in record.get("id", "-"):
        record = record | {"id": f"0x{record['id']}"}  # Bare hex digits can pass for a number.
    return {name: as_cell(value) if isinstance(value, str) else value for name, value in record.items()}
