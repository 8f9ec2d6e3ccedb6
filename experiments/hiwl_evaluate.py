"""Scores a HiWL model on the centre crops of a folder of pictures.

python -m experiments.hiwl_evaluate --data=photos [--model=hiwl-128] [--lpips] [--fid] [--output=output/evaluation]
"""

import math

from absl import flags

import hiwl_jax
from hiwl_jax.evaluation import SUITES, evaluate, format_table, load_covers, mark, random_messages, write_report
from watermark_common.cli.launch import launch
from watermark_common.io.files import local_path

MODES = "single-shot", "latent"
DATA = flags.DEFINE_string("data", None, "A folder of pictures.", required=True)
MODEL = flags.DEFINE_string("model", "hiwl-128", "A shipped name or a checkpoint folder.")
OUTPUT = flags.DEFINE_string("output", "output/evaluation", "The folder for scores.json, scores.md and samples.png.")
SUITE_NAMES = flags.DEFINE_list("suites", ["released", "printed"], f"Any of {', '.join(SUITES)}.")
MODE_NAMES = flags.DEFINE_list("modes", list(MODES), f"Any of {', '.join(MODES)}.")
LIMIT = flags.DEFINE_integer("limit", None, "Use only the first so many pictures.", lower_bound=1)
STRENGTH = flags.DEFINE_float("strength", 1.0, "Multiplies the residual.")
LPIPS = flags.DEFINE_bool("lpips", False, "Measure LPIPS-VGG; needs the `perceptual` extra.")
FID = flags.DEFINE_bool("fid", False, "Measure FID; needs the `perceptual` extra.")
SEED = flags.DEFINE_integer("seed", 0, "Seeds the messages and the edits.", lower_bound=0)
flags.register_validator(SUITE_NAMES, lambda names: set(names) <= set(SUITES), f"expected any of {', '.join(SUITES)}")
flags.register_validator(MODE_NAMES, lambda names: set() < set(names) <= set(MODES), f"expected {' or '.join(MODES)}")
flags.register_validator(STRENGTH, lambda strength: 0 < strength < math.inf, "expected a positive number")


def main() -> None:
    model, output = hiwl_jax.load(MODEL.value), local_path(OUTPUT.value)
    covers = load_covers(local_path(DATA.value), model.config.image_size, LIMIT.value)
    messages = random_messages(len(covers), model.config.bits, SEED.value)
    references = {"single-shot": None, "latent": covers}
    marked = {mode: mark(model, covers, messages, references[mode], STRENGTH.value) for mode in MODE_NAMES.value}
    results = {
        mode: evaluate(
            model, covers, images, messages, suites=SUITE_NAMES.value, lpips=LPIPS.value, fid=FID.value, seed=SEED.value
        )
        for mode, images in marked.items()
    }
    print(format_table(results))
    settings = {"model": MODEL.value, "images": len(covers), "strength": STRENGTH.value, "seed": SEED.value}
    write_report(output, settings, results, covers, marked)
    print(f"\nWrote scores.json, scores.md and samples.png to {output}")


if __name__ == "__main__":
    launch(main)
