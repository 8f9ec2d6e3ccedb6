"""Measures how often a picture's mark can be erased or copied without its key, and prints JSON.

python -m experiments.hiwl_attacks --data=photos [--limit=24] [--size=384]
"""

import json

import numpy as np
from absl import flags

import hiwl_jax
from experiments.hiwl.attacks import measure_attacks
from experiments.launch import launch
from hiwl_jax.evaluation import load_covers
from watermark_common.io.files import local_path

DATA = flags.DEFINE_string("data", None, "A folder of pictures.", required=True)
MODEL = flags.DEFINE_string("model", "photo", "A shipped name or a checkpoint folder.")
LIMIT = flags.DEFINE_integer("limit", 24, "Use only the first so many pictures.", lower_bound=3)
SIZE = flags.DEFINE_integer("size", 384, "Side of the centre crop that is marked.", lower_bound=128)
SEED = flags.DEFINE_integer("seed", 0, "Seeds the key.", lower_bound=0)


def main() -> None:
    covers = load_covers(local_path(DATA.value), SIZE.value, LIMIT.value)
    key = np.random.default_rng(SEED.value).bytes(32)
    print(json.dumps(measure_attacks(hiwl_jax.load(MODEL.value), key, covers), indent=1))


if __name__ == "__main__":
    launch(main)
