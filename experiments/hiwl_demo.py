"""Marks a real photo, edits it, reads it back, and draws what happened.

python -m experiments.hiwl_demo [--photo=FILE] [--output=output/demo.png]
"""

import cv2
import numpy as np
from absl import flags

import hiwl_jax
from experiments.launch import launch
from hiwl_jax.contact_sheet import as_png, contact_sheet
from hiwl_jax.evaluation import SUITES
from hiwl_jax.evaluation.edits import Trial
from hiwl_jax.evaluation.report import amplified_residual
from hiwl_jax.pixels import crop
from watermark_common.extras import import_extra
from watermark_common.io.files import local_path, write_new
from watermark_common.io.images import read_image
from watermark_common.io.protection import Inputs

PHOTO = flags.DEFINE_string("photo", None, "Your own picture, in place of NASA's portrait of Eileen Collins.")
OUTPUT = flags.DEFINE_string("output", "output/demo.png", "Where to draw the result.")
_MESSAGE = b"my photo"
_EDITS = ("jpeg", "median_filter", "crop", "rotate", "shear", "pip", "occlusion")


def _shrunken(photo: np.ndarray, size: int) -> np.ndarray:
    return cv2.resize(crop(photo, min(photo.shape[:2])), (size, size), interpolation=cv2.INTER_AREA)


def main() -> None:
    data = import_extra("skimage.data", "demo", "The demo")  # Both photos are in the public domain or CC0.
    Inputs([PHOTO.value and local_path(PHOTO.value)]).check_output(output := local_path(OUTPUT.value))
    model, bits = hiwl_jax.load("hiwl-128"), np.unpackbits(np.frombuffer(_MESSAGE, np.uint8))
    photo = read_image(local_path(PHOTO.value)) if PHOTO.value else data.astronaut()[:280, 80:360]
    cover, other = (_shrunken(each, model.config.image_size) for each in (photo, data.coffee()))
    marked = hiwl_jax.add_residual(cover[None], model.residual(bits))[0]

    trial = Trial(marked, cover, other, np.random.default_rng(0))
    versions = {"marked": marked} | {name: SUITES["released"][name](trial) for name in _EDITS}
    cells = [("original", cover), ("the mark, amplified", amplified_residual(cover, marked))]
    print(f"Wrote {_MESSAGE!r} as {len(bits)} bits.")
    for (name, image), read in zip(versions.items(), model.decode(np.stack(list(versions.values()))), strict=True):
        score = f"{np.sum(read == bits)}/{len(bits)} bits"
        print(f"  {name:14} {score}  {np.packbits(read).tobytes()!r}")
        cells.append((f"{name.replace('_', ' ')}: {score}", image))

    write_new(output, as_png(contact_sheet([cells[:5], cells[5:]], zoom=2)), overwrite=True)
    print(f"Drew {output}")


if __name__ == "__main__":
    launch(main)
