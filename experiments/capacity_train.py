"""Trains a reference classifier, as `capacity train` does. Run the same command again to resume.

python -m experiments.capacity_train --data=tfds:cifar10:train --test_data=tfds:cifar10:test --output=runs/cifar
"""

from capacity_jax.cli.train import add_arguments, train
from experiments.launch import as_flags, launch

OPTIONS = as_flags(add_arguments)

if __name__ == "__main__":
    launch(lambda: train(OPTIONS()))
