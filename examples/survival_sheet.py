"""Draws the README's picture: a photo is marked, edited in five ways, and read back. It needs the `demo` extra.

python -m examples.survival_sheet docs/survival.jpg
"""

import sys

import numpy as np
from PIL import Image, ImageOps
from skimage import data

import hiwl_jax
from hiwl_jax.contact_sheet import contact_sheet
from hiwl_jax.mark.stress import EVERYDAY_EDITS

_EDITS = "unedited", "JPEG 40", "half the area", "rotated", "captioned", "screenshot"


def main(output: str) -> None:
    marker = hiwl_jax.Watermarker(b"an example, not a secret")
    marked, cells = marker.embed(Image.fromarray(data.coffee()), "my photo"), []
    for name in _EDITS:
        edited = EVERYDAY_EDITS[name](marked)
        caption = f"{'marked' if name == 'unedited' else name}: reads {marker.read(edited).payload!r}"
        cells.append((caption, np.asarray(ImageOps.pad(edited, (285, 190), color="white"))))
    contact_sheet([cells[:3], cells[3:]]).save(output, quality=88)


if __name__ == "__main__":
    main(sys.argv[1])
