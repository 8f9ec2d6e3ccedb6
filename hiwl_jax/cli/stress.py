"""`hiwl stress`: marks one picture or clip, and shows which everyday edits the mark survives."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from hiwl_jax import formats, video
from hiwl_jax.cli.arguments import model_folder
from hiwl_jax.cli.embed import marker_from
from hiwl_jax.contact_sheet import as_png, contact_sheet
from hiwl_jax.files.opening import opened
from hiwl_jax.mark.stress import stress as apply_edits
from watermark_common.cli.terminal import say
from watermark_common.io.files import refuse_existing, write_new
from watermark_common.io.protection import Inputs

_STRESS_PAYLOAD = "stress test"
_SHEET_CELL, _SHEET_COLUMNS = (300, 225), 4


def stress(options: argparse.Namespace) -> int:
    output = options.output or Path(f"{options.input.stem}-stress.png")
    if output.suffix.lower() != ".png":
        raise ValueError(f"--output is {output}; expected a name ending in .png.")
    Inputs([options.input, *options.key, model_folder(options)]).check_output(output)
    refuse_existing(output, options.overwrite)
    marker, cells, survived = marker_from(options), [], 0
    if clip := video.as_clip(options.input):
        marked = marker.embed_file(video.opening(video.Clip(clip)), _STRESS_PAYLOAD, options.strength)
        results = video.stress_clip(marker, marked.data)
    else:
        with opened(options.input) as data:
            pixels = marker.embed(formats.upright(data), _STRESS_PAYLOAD, options.strength)
        results = apply_edits(marker, Image.fromarray(pixels))
    say(f"{'edit':24}{'result':8}margin")
    for name, edited, reading in results:
        survived += reading.found
        say(f"{name:24}{f'read    {reading.margin:4.1f} dB' if reading else 'lost'}")
        thumbnail = np.asarray(ImageOps.pad(edited, _SHEET_CELL, color="white"))
        cells.append((f"{name}: {'read' if reading else 'LOST'}", thumbnail))
    rows = [cells[at : at + _SHEET_COLUMNS] for at in range(0, len(cells), _SHEET_COLUMNS)]
    write_new(output, as_png(contact_sheet(rows)), options.overwrite)
    say(f"The mark survived {survived} of {len(cells)}. Drew {output}")
    return 0
