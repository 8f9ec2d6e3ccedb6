"""`capacity keygen`: writes a secret key for a clean model, and prints its commitment."""

import argparse

import capacity_jax
from capacity_jax.cli.inputs import has_code, open_data
from capacity_jax.settings import GeneratorSettings
from capacity_jax.sites import SPREAD
from watermark_common.cli.flags import read_settings
from watermark_common.cli.terminal import say
from watermark_common.keys import refuse_existing_key


def keygen(options: argparse.Namespace) -> int:
    refuse_existing_key(options.key)
    clean, data = options.checkpoint, None
    if has_code(options):
        model = capacity_jax.load_model(options.checkpoint, options.model)
        model.count_classes((data := open_data(options.data, options, model)).sample)
        # A spread key is made from the files, so that it knows where they are.
        clean = clean if options.scheme in (None, SPREAD) and not options.generator else model
    key = capacity_jax.keygen(
        clean,
        data,
        options.identity,
        options.scheme,
        length=options.length,
        layers=options.layers,
        strength=options.strength,
        noise=options.noise,
        rounds=options.rounds,
        generator=read_settings(options, GeneratorSettings, "generator_") if options.generator else None,
        progress=True,
    )
    key.save(options.key)
    say(f"Wrote {options.key}: {key}. Keep it secret and back it up, with the clean model.", error=True)
    if key.is_spread:
        say(f"No suspect can be verified without {key.clean}, so keep that unchanged.", error=True)
    say("Publish this commitment somewhere that dates it, before you release the model:", error=True)
    say(key.commitment)
    return 0
