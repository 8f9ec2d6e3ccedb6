"""`capacity train`: trains a reference classifier, and resumes if it is run again."""

import argparse
from pathlib import Path

from capacity_jax.models.data import load_data
from capacity_jax.models.networks import NETWORKS
from capacity_jax.models.training import train_classifier
from capacity_jax.settings import TrainingSettings
from watermark_common.cli.flags import add_settings, read_settings
from watermark_common.cli.terminal import say
from watermark_common.training.cluster import ClusterSettings, join_cluster


def add_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--data", required=True, metavar="SOURCE", help="class folders, an .npz file, or tfds:NAME[:SPLIT]")
    add("--test-data", required=True, metavar="SOURCE", help="labelled data on which to report the accuracy")
    add("--output", type=Path, required=True, metavar="FOLDER", help="the folder for checkpoints and metrics.jsonl")
    add("--network", choices=list(NETWORKS), default="small", help="the architecture (default small)")
    add_settings(command, TrainingSettings, "the training")
    add_settings(command, ClusterSettings, "several hosts")


def train(options: argparse.Namespace) -> int:
    join_cluster(read_settings(options, ClusterSettings))
    settings = read_settings(options, TrainingSettings)
    data, test = load_data(options.data), load_data(options.test_data)
    test.require_labels(data.count_classes())  # Checked before the long work.
    network = NETWORKS[options.network](data.count_classes())
    model = train_classifier(network, data, settings, options.output, progress=True)
    say(f"Test accuracy is {test.right(model).mean():.2%}.")
    return 0
