"""Folders of finished work, which let a long job resume where it stopped."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from watermark_common.io.files import write_new
from watermark_common.settings import refuse_changes


def claim_folder(folder: Path, settings: dict[str, Any]) -> None:
    """Records a new folder's settings, and refuses one that has others."""
    path = folder / "settings.json"
    if not path.exists():
        write_new(path, json.dumps(settings, indent=1).encode(), overwrite=True)  # Jobs of an array may race.
    refuse_changes(folder, json.loads(path.read_bytes()), settings)


def kept(path: Path | None, measure: Callable[[], Any]) -> Any:
    """The JSON at `path`, which `measure` makes if it is not there yet."""
    if path is not None and path.exists():
        return json.loads(path.read_bytes())
    text = json.dumps(measure())
    if path is not None:
        write_new(path, text.encode(), overwrite=True)
    return json.loads(text)
