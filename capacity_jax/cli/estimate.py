"""`capacity estimate`: attacks a mark, and reports how many bits survive."""

import argparse

import capacity_jax
from capacity_jax.cli.inputs import open_data, open_key
from capacity_jax.estimation.report import table, write_report
from capacity_jax.models.loading import load_model
from capacity_jax.settings import AttackSettings, EmbedSettings, GeneratorSettings
from watermark_common.cli.flags import read_settings
from watermark_common.cli.terminal import say
from watermark_common.io.protection import Inputs


def estimate(options: argparse.Namespace) -> int:
    if not 0 < options.max_drop < 1:
        raise ValueError(f"--max-drop is {options.max_drop}; expected a fraction, such as 0.03 for 3 points.")
    if options.lengths and options.align_to:
        raise ValueError("--align-to goes with --key. With --lengths, suspects are always aligned to --checkpoint.")
    inputs = Inputs([options.key, options.checkpoint, options.align_to, options.base, options.data, options.test_data])
    for name in ("capacity.json", "capacity.png"):
        inputs.check_output(options.output / name)
    key, model = options.key and open_key(options), load_model(options.checkpoint, options.model)
    data, test = (open_data(source, options, model, key) for source in (options.data, options.test_data))
    shared = {"settings": read_settings(options, AttackSettings), "folder": options.output / "curves", "progress": True}
    shared |= {
        name: value
        for name in ("attacks", "seeds", "learning_rates", "vote")
        if (value := getattr(options, name)) is not None
    }
    shared["base"] = options.base and load_model(options.base, options.model)
    if key:
        clean = options.align_to and load_model(options.align_to, options.model)
        found = [capacity_jax.estimate(model, key, data, test, align_to=clean, **shared)]
    else:
        found = capacity_jax.estimate_lengths(
            model,
            data,
            test,
            options.scheme,
            options.lengths,
            options.identity_bits,
            embedding=read_settings(options, EmbedSettings, "embed_"),
            generator=read_settings(options, GeneratorSettings, "generator_"),
            **shared,
        )
    write_report(options.output, found, options.max_drop)
    say(*table(found, options.max_drop), "", f"Wrote capacity.json and capacity.png in {options.output}.")
    return 0
