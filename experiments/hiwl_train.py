"""Trains a HiWL model through both stages. Run the same command again to resume.

python -m experiments.hiwl_train --data=photos --output=runs/mine [--preset=hiwl-128] [--SETTING=VALUE ...]
"""

import dataclasses

from absl import flags

from hiwl_jax import Model, load
from hiwl_jax.networks import NetworkConfig
from hiwl_jax.training import PRESETS, TrainingConfig, open_source, train
from watermark_common.cli.launch import define_cluster_flags, define_flags, join_cluster, launch, with_flags
from watermark_common.io.files import local_path
from watermark_common.training import checkpoints

DATA = flags.DEFINE_string("data", None, "A folder of pictures, or tfds:NAME[:SPLIT].", required=True)
OUTPUT = flags.DEFINE_string("output", None, "The folder for checkpoints and metrics.jsonl.", required=True)
PRESET = flags.DEFINE_enum("preset", "hiwl-128", list(PRESETS), "The settings that other flags override.")
START_FROM = flags.DEFINE_string("start_from", None, "Fine-tune this shipped model or checkpoint folder.")
EXPORT = flags.DEFINE_string("export", None, "A new folder for the finished weights, without the training state.")
EXPORT_PSNR = flags.DEFINE_float("export_psnr", None, "tiled: export at this strength, in place of the trained one.")
CHECKPOINT_EVERY = flags.DEFINE_integer("checkpoint_every", 500, "Steps between checkpoints.", lower_bound=1)
define_flags(NetworkConfig, __name__)
define_flags(TrainingConfig, __name__)
define_cluster_flags(__name__)


def main() -> None:
    join_cluster()
    preset, output = PRESETS[PRESET.value], local_path(OUTPUT.value)
    export = EXPORT.value and local_path(EXPORT.value)
    if export:
        if export.resolve() == output.resolve():
            raise ValueError(f"--export and --output are both {export}; expected a folder for each.")
        checkpoints.refuse_existing(export)  # Before the long work.
    network, training = with_flags(preset.network), with_flags(preset.training)
    exported = network if EXPORT_PSNR.value is None else dataclasses.replace(network, psnr=EXPORT_PSNR.value)
    source, parent = open_source(DATA.value), load(START_FROM.value) if START_FROM.value else None
    model = train(network, training, source, output, checkpoint_every=CHECKPOINT_EVERY.value, start_from=parent)
    if export:
        Model(exported, model.params).save(export)
    # A bare name such as `photo` would open the shipped model instead.
    print(f"Trained {training.steps} steps. Open the model with hiwl_jax.load({str((export or output).resolve())!r}).")


if __name__ == "__main__":
    launch(main)
