"""Scores a HiWL model on the centre crops of a folder of pictures, as `hiwl evaluate` does.

python -m experiments.hiwl_evaluate --data=photos [--model=hiwl-128] [--lpips] [--fid] [--output=output/evaluation]
"""

from experiments.launch import as_flags, launch
from hiwl_jax.cli.evaluate import add_arguments, evaluate

OPTIONS = as_flags(add_arguments)

if __name__ == "__main__":
    launch(lambda: evaluate(OPTIONS()))
