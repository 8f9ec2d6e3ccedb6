"""Results as a table, JSON and a picture."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from watermark_common.results import markdown

_GAP, _CAPTION = 6, 20
_AMPLIFICATION = 10
_SAMPLES = 8


def column_table(title: str, columns: dict[str, dict[str, float]], digits: int = 2) -> str:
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
    return np.clip(128 + _AMPLIFICATION * (marked.astype(int) - covers), 0, 255).astype(np.uint8)


def contact_sheet(rows: Sequence[Sequence[tuple[str, np.ndarray]]], zoom: int = 1) -> Image.Image:
    """Lays out rows of (caption, uint8 image), all of one size."""
    height, width = (zoom * extent for extent in rows[0][0][1].shape[:2])
    across, down = width + _GAP, height + _CAPTION + _GAP
    sheet = Image.new("RGB", (max(map(len, rows)) * across + _GAP, len(rows) * down + _GAP), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(14)
    for row, cells in enumerate(rows):
        for column, (caption, image) in enumerate(cells):
            left, top = _GAP + column * across, _GAP + row * down
            pen.text((left, top), caption, "black", font)
            sheet.paste(
                Image.fromarray(image).resize((width, height), Image.Resampling.NEAREST), (left, top + _CAPTION)
            )
    return sheet


def write_report(
    folder: Path,
    settings: dict[str, Any],
    results: dict[str, dict[str, Any]],
    covers: np.ndarray,
    marked: dict[str, np.ndarray],
) -> None:
    """Writes `scores.json`, `scores.md` and `samples.png`. `results` and `marked` are keyed by mode."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "scores.json").write_text(json.dumps({"settings": settings, "results": results}, indent=1) + "\n")
    (folder / "scores.md").write_text(format_table(results) + "\n")
    rows = {"covers": covers[:_SAMPLES]}
    for mode, images in marked.items():
        rows[mode] = images[:_SAMPLES]
        rows[f"{mode} residual x {_AMPLIFICATION}"] = amplified_residual(rows["covers"], rows[mode])
    captioned = [[("" if i else title, image) for i, image in enumerate(images)] for title, images in rows.items()]
    contact_sheet(captioned).save(folder / "samples.png")
