"""Measures one of the tables in docs/model-results.md, and writes it as JSON. Run it again to resume.

python -m experiments.capacity_checks --check=survival --checkpoint=runs/cifar --data=... --test_data=...
"""

import json

from absl import flags

from capacity_jax import load_data, load_model
from capacity_jax.schemes import SCHEMES
from capacity_jax.sites import SPREAD
from experiments.capacity.checks import marks
from experiments.capacity.checks.false_claims import count_false_claims
from experiments.launch import launch
from watermark_common.io.files import local_path

_ON_MARKS = {check.__name__: check for check in (marks.survival, marks.keyed_attacks, marks.theorem_5)}
CHECK = flags.DEFINE_enum("check", None, [*_ON_MARKS, "false_claims"], "What to measure.", required=True)
MODEL = flags.DEFINE_string("model", "capacity_jax:SmallResNet", "The classifier's import path.")
CHECKPOINT = flags.DEFINE_string("checkpoint", "runs/cifar", "Its clean weights.")
DATA = flags.DEFINE_string("data", "tfds:cifar10:train", "Its training data.")
TEST_DATA = flags.DEFINE_string("test_data", "tfds:cifar10:test", "The data that measures accuracy.")
CHOSEN = flags.DEFINE_multi_enum("scheme", [], list(SCHEMES), "A scheme to check; may be repeated. Default: all.")
SEEDS = flags.DEFINE_integer("seeds", 2, "keyed_attacks: attackers to try.", lower_bound=1)
PAIRS = flags.DEFINE_integer("pairs", 1000, "false_claims: secrets for each scheme.", lower_bound=1)
OUTPUT = flags.DEFINE_string("output", "runs/checks", "The folder for trial marks and the JSON file.")


def main() -> None:
    output = local_path(OUTPUT.value)
    schemes = CHOSEN.value or [name for name in SCHEMES if name != SPREAD or CHECK.value != "theorem_5"]
    if CHECK.value in _ON_MARKS:
        given = load_model(CHECKPOINT.value, MODEL.value), load_data(DATA.value), load_data(TEST_DATA.value)
        subjects = (marks.Subject(*given, scheme, output / scheme, SEEDS.value) for scheme in schemes)
        record = {each.scheme: _ON_MARKS[CHECK.value](each) for each in subjects}
    else:
        record = count_false_claims(schemes, PAIRS.value)
    output.mkdir(parents=True, exist_ok=True)
    (path := output / f"{CHECK.value}.json").write_text(json.dumps(record, indent=1) + "\n")
    print(f"Wrote {path}.")


if __name__ == "__main__":
    launch(main)
