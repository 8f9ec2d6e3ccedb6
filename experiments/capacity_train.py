"""Trains a reference classifier. Run the same command again to resume.

python -m experiments.capacity_train --data=tfds:cifar10:train --test_data=tfds:cifar10:test --output=runs/cifar
"""

from absl import flags

from capacity_jax import load_data
from capacity_jax.classifiers.networks import NETWORKS
from capacity_jax.classifiers.training import train_classifier
from capacity_jax.settings import TrainingSettings
from experiments.launch import as_flags, launch
from watermark_common.cli.flags import add_settings, read_settings
from watermark_common.io.files import local_path
from watermark_common.training.cluster import ClusterSettings, join_cluster

DATA = flags.DEFINE_string("data", None, "Class folders, an .npz file, or tfds:NAME[:SPLIT].", required=True)
TEST_DATA = flags.DEFINE_string("test_data", None, "Data on which to report the accuracy.", required=True)
OUTPUT = flags.DEFINE_string("output", None, "The folder for checkpoints.", required=True)
NETWORK = flags.DEFINE_enum("network", "small", list(NETWORKS), "The architecture.")
SETTINGS = as_flags(lambda parser: add_settings(parser, TrainingSettings, "the training"))
CLUSTER = as_flags(lambda parser: add_settings(parser, ClusterSettings, "several hosts"))


def main() -> None:
    join_cluster(read_settings(CLUSTER(), ClusterSettings))
    settings = read_settings(SETTINGS(), TrainingSettings)
    data, test = load_data(DATA.value), load_data(TEST_DATA.value)
    network = NETWORKS[NETWORK.value](data.count_classes())
    test.require_labels(data.count_classes())  # Before the long work.
    model = train_classifier(network, data, settings, local_path(OUTPUT.value), progress=True)
    print(f"Test accuracy is {test.right(model).mean():.2%}.")


if __name__ == "__main__":
    launch(main)
