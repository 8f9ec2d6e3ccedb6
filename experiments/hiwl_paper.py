"""Measures and draws the HiWL paper's tables and figures. Run the same command again to resume.

python -m experiments.hiwl_paper --experiment=table_3 --preset=cpu --data=domains [--train_data=photos]
"""

import dataclasses

from absl import flags

from experiments.hiwl.catalogue import EXPERIMENTS
from experiments.hiwl.presets import PRESETS, StudySettings
from experiments.hiwl.study import DOMAINS, Study
from experiments.launch import as_flags, launch
from experiments.paper_flags import PaperFlags
from watermark_common.cli.flags import add_settings, override
from watermark_common.io.files import local_path

DATA = flags.DEFINE_string("data", None, f"A folder with test pictures in each of {', '.join(DOMAINS)}.")
TRAIN_DATA = flags.DEFINE_string("train_data", None, "For Table 8: a folder of pictures, or tfds:NAME[:SPLIT].")
PAPER = PaperFlags("hiwl", EXPERIMENTS, __name__)
SETTINGS = as_flags(lambda parser: add_settings(parser, StudySettings, "the study", over_preset=True))


def measure() -> None:
    settings = override(PRESETS[PAPER.preset], SETTINGS())
    if DATA.value is None:
        raise ValueError(f"Pass --data: a folder with test pictures in each of {', '.join(DOMAINS)}.")
    if TRAIN_DATA.value is None and ("table_8" in PAPER.chosen or not settings.model):
        raise ValueError("This trains models; pass the pictures to train on as --train_data.")
    study = Study(settings, local_path(DATA.value), TRAIN_DATA.value or "", PAPER.work)
    PAPER.write(study, dataclasses.asdict(settings))


if __name__ == "__main__":
    launch(lambda: PAPER.run(measure))
