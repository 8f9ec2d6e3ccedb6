"""`hiwl evaluate`: scores a model's bit accuracy and image quality on the centre crops of a folder of pictures."""

import argparse
import math
from collections.abc import Callable, Collection
from pathlib import Path

from hiwl_jax import evaluation
from hiwl_jax.evaluation.report import REPORT_FILES
from hiwl_jax.model import load
from watermark_common.cli.terminal import at_least, say
from watermark_common.io.protection import Inputs

_MODES = "single-shot", "latent"


def _some_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = [name.strip() for name in text.split(",") if name.strip()]
        if not set(names) <= set(choices):
            raise argparse.ArgumentTypeError(f"got {text}; expected any of {', '.join(choices)}")
        return names

    return parse


def add_arguments(command: argparse.ArgumentParser) -> None:
    add, suites = command.add_argument, evaluation.SUITES
    add("--data", type=Path, required=True, metavar="FOLDER", help="a folder of pictures")
    add("--model", default="hiwl-128", help="a shipped name or a checkpoint folder (default %(default)s)")
    add("--output", type=Path, default="output/evaluation", metavar="FOLDER", help="default %(default)s")
    add("--suites", type=_some_of(suites), default="released,printed", help=f"any of {', '.join(suites)}")
    add("--modes", type=_some_of(_MODES), default=",".join(_MODES), help="default %(default)s")
    add("--limit", type=at_least(1), metavar="N", help="use only the first N pictures")
    add("--strength", type=float, default=1.0, metavar="X", help="multiplies the residual")
    add("--lpips", action="store_true", help="measure LPIPS-VGG; needs the `perceptual` extra")
    add("--fid", action="store_true", help="measure FID; needs the `perceptual` extra")
    add("--seed", type=at_least(0), default=0, metavar="N", help="seeds the messages and the edits")


def _check(options: argparse.Namespace) -> None:
    if not options.modes:
        raise ValueError(f"--modes is empty; expected {' or '.join(_MODES)}.")
    if not 0 < options.strength < math.inf:
        raise ValueError(f"--strength is {options.strength}; expected a positive number.")
    for name in REPORT_FILES:
        Inputs([options.data]).check_output(options.output / name)


def evaluate(options: argparse.Namespace) -> int:
    _check(options)
    model = load(options.model)
    covers = evaluation.load_covers(options.data, model.config.image_size, options.limit)
    messages = evaluation.random_messages(len(covers), model.config.bits, options.seed)
    references = {"single-shot": None, "latent": covers}
    marked = {
        mode: evaluation.mark(model, covers, messages, references[mode], options.strength) for mode in options.modes
    }
    measures = {"suites": options.suites, "lpips": options.lpips, "fid": options.fid, "seed": options.seed}
    results = {mode: evaluation.evaluate(model, covers, each, messages, **measures) for mode, each in marked.items()}
    settings = {"model": options.model, "images": len(covers), "strength": options.strength, "seed": options.seed}
    say(*evaluation.format_table(results).splitlines())
    evaluation.write_report(options.output, settings, results, covers, marked)
    say("", f"Wrote {', '.join(REPORT_FILES)} to {options.output}")
    return 0
