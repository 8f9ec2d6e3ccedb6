"""`hiwl train`: trains a model through both stages, and resumes if it is run again."""

import argparse
import dataclasses
from pathlib import Path

from hiwl_jax import training
from hiwl_jax.model import Model, load
from hiwl_jax.networks import NetworkConfig
from watermark_common.cli.flags import add_settings, override, read_settings
from watermark_common.cli.terminal import at_least, say
from watermark_common.training import checkpoints
from watermark_common.training.cluster import ClusterSettings, join_cluster


def add_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--data", required=True, metavar="SOURCE", help="a folder of pictures, or tfds:NAME[:SPLIT]")
    add("--output", type=Path, required=True, metavar="FOLDER", help="the folder for checkpoints and metrics.jsonl")
    add("--preset", choices=list(training.PRESETS), default="hiwl-128", help="the settings that other flags override")
    add("--start-from", metavar="MODEL", help="fine-tune this shipped model or checkpoint folder")
    add("--export", type=Path, metavar="FOLDER", help="a new folder for the weights, without the training state")
    add("--export-psnr", type=float, metavar="DB", help="tiled: export at this strength, not the trained one")
    add("--checkpoint-every", type=at_least(1), default=500, metavar="STEPS", help="steps between saves (default 500)")
    add_settings(command, NetworkConfig, "the network", over_preset=True)
    add_settings(command, training.TrainingConfig, "the training", over_preset=True)
    add_settings(command, ClusterSettings, "several hosts")


def train(options: argparse.Namespace) -> int:
    join_cluster(read_settings(options, ClusterSettings))
    output, export = options.output, options.export
    if export:  # Checked before the long work.
        if export.resolve() == output.resolve():
            raise ValueError(f"--export and --output are both {export}; expected a folder for each.")
        checkpoints.refuse_existing(export)
    preset = training.PRESETS[options.preset]
    network, config = override(preset.network, options), override(preset.training, options)
    exported = network if options.export_psnr is None else dataclasses.replace(network, psnr=options.export_psnr)
    source, parent = training.open_source(options.data), load(options.start_from) if options.start_from else None
    model = training.train(
        network, config, source, output, checkpoint_every=options.checkpoint_every, start_from=parent
    )
    if export:
        Model(dataclasses.replace(model.config, psnr=exported.psnr), model.params).save(export)
    # The path is absolute, since a bare name such as `photo` would open the shipped model instead.
    say(f"Trained {config.steps} steps. Open the model with hiwl_jax.load({str((export or output).resolve())!r}).")
    return 0
