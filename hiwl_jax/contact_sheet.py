"""Contact sheets: captioned pictures in a grid."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_GAP, _CAPTION = 6, 20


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


def as_png(sheet: Image.Image) -> bytes:
    sheet.save(file := io.BytesIO(), "PNG")
    return file.getvalue()
