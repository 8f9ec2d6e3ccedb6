"""An evaluation's results as Markdown tables, JSON and a sheet of samples."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from hiwl_jax.contact_sheet import as_png, contact_sheet
from watermark_common.io.files import write_new
from watermark_common.io.tables import markdown

REPORT_FILES = "scores.json", "scores.md", "samples.png"
_AMPLIFICATION = 10
_SAMPLES = 8


def column_table(title: str, columns: dict[str, dict[str, float]], digits: int = 2) -> str:
    """A Markdown table with a column for each entry of `columns`, and any row named "mean" last."""
    names = dict.fromkeys(name for column in columns.values() for name in column)
    rows = [
        [name, *(f"{each[name]:.{digits}f}" if name in each else "" for each in columns.values())]
        for name in sorted(names, key=lambda name: name == "mean")
    ]
    return markdown([title, *columns], rows)


def format_table(results: dict[str, dict[str, Any]]) -> str:
    """Markdown tables of `evaluate`'s result for each mode."""
    accuracy = {
        f"{mode}, {suite}": column for mode, each in results.items() for suite, column in each["accuracy"].items()
    }
    quality = column_table("quality", {mode: each["quality"] for mode, each in results.items()}, 4)
    return f"{column_table('bit accuracy, %', accuracy)}\n\n{quality}" if accuracy else quality


def amplified_residual(covers: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """What marking changed, ten times as strong and around mid-grey, so that it can be seen."""
    return np.clip(128 + _AMPLIFICATION * (marked.astype(int) - covers), 0, 255).astype(np.uint8)


def write_report(
    folder: Path,
    settings: dict[str, Any],
    results: dict[str, dict[str, Any]],
    covers: np.ndarray,
    marked: dict[str, np.ndarray],
) -> None:
    """Writes `scores.json`, `scores.md` and `samples.png`. `results` and `marked` are keyed by mode."""
    rows = {"covers": covers[:_SAMPLES]}
    for mode, images in marked.items():
        rows[mode] = images[:_SAMPLES]
        rows[f"{mode} residual x {_AMPLIFICATION}"] = amplified_residual(rows["covers"], rows[mode])
    captioned = [[("" if i else title, image) for i, image in enumerate(images)] for title, images in rows.items()]
    record = json.dumps({"settings": settings, "results": results}, indent=1)
    contents = f"{record}\n".encode(), f"{format_table(results)}\n".encode(), as_png(contact_sheet(captioned))
    for name, content in zip(REPORT_FILES, contents, strict=True):
        write_new(folder / name, content, overwrite=True)
