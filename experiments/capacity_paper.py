"""Measures and draws the capacity paper's tables and figures. Run the same command again to resume.

python -m experiments.capacity_paper --experiment=table_3 --preset=cpu [--data=... --test_data=...]
"""

import dataclasses

from absl import flags

from capacity_jax import load_data
from experiments.capacity.catalogue import EXPERIMENTS, conditions_of
from experiments.capacity.presets import PRESETS, StudySettings
from experiments.capacity.study import Study
from experiments.launch import as_flags, launch
from experiments.paper_flags import PaperFlags
from watermark_common.cli.flags import add_settings, override

DATA = flags.DEFINE_string("data", "tfds:cifar10:train", "Class folders, an .npz file, or tfds:NAME[:SPLIT].")
TEST_DATA = flags.DEFINE_string("test_data", "tfds:cifar10:test", "The data that measures accuracy.")
JOBS = flags.DEFINE_integer("jobs", 1, "The jobs of an array. They only measure; run it once more to draw.", 1)
JOB = flags.DEFINE_integer("job", 0, "Which of them this is.", 0)
PAPER = PaperFlags("capacity", EXPERIMENTS, __name__)
SETTINGS = as_flags(lambda parser: add_settings(parser, StudySettings, "the study", over_preset=True))


def measure() -> None:
    settings = override(PRESETS[PAPER.preset], SETTINGS())
    data, test = (load_data(each.value, settings.image_size or None) for each in (DATA, TEST_DATA))
    study = Study(settings, data, test, PAPER.work)
    if conditions := conditions_of(PAPER.chosen):
        study.run(conditions, JOB.value, JOBS.value)
    if JOBS.value == 1:
        PAPER.write(study, dataclasses.asdict(settings))


if __name__ == "__main__":
    launch(lambda: PAPER.run(measure))
