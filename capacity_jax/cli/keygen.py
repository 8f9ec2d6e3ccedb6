"""`capacity keygen`: writes a secret key for a clean model, and prints its commitment."""

import argparse

import capacity_jax
from capacity_jax.cli.inputs import open_data
from capacity_jax.models.loading import load_model
from capacity_jax.settings import GeneratorSettings
from watermark_common.cli.flags import read_settings
from watermark_common.cli.terminal import say
from watermark_common.keys import refuse_existing_key


def keygen(options: argparse.Namespace) -> int:
    refuse_existing_key(options.key)
    clean = load_model(options.checkpoint, options.model)
    key = capacity_jax.keygen(
        clean,
        open_data(options.data, options, clean),
        options.identity,
        options.scheme,
        length=options.length,
        layers=options.layers,
        noise=options.noise,
        rounds=options.rounds,
        generator=read_settings(options, GeneratorSettings, "generator_") if options.generator else None,
        progress=True,
    )
    key.save(options.key)
    say(f"Wrote {options.key}: {key}. Keep it secret and back it up, with the clean model.", error=True)
    say("Publish this commitment somewhere that dates it, before you release the model:", error=True)
    say(key.commitment)
    return 0
