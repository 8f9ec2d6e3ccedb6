"""Trains a HiWL model through both stages, as `hiwl train` does. Run the same command again to resume.

python -m experiments.hiwl_train --data=photos --output=runs/mine [--preset=hiwl-128] [--SETTING=VALUE ...]
"""

from experiments.launch import as_flags, launch
from hiwl_jax.cli.train import add_arguments, train

OPTIONS = as_flags(add_arguments)

if __name__ == "__main__":
    launch(lambda: train(OPTIONS()))
