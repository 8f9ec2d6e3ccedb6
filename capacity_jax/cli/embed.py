"""`capacity embed`: marks a model, and checks that the saved copy reads back."""

import argparse

import numpy as np

import capacity_jax
from capacity_jax.algorithm_1 import paired_drop
from capacity_jax.cli.inputs import open_data
from capacity_jax.models.loading import load_model, save_model
from capacity_jax.ownership.key import Key
from capacity_jax.settings import EmbedSettings
from watermark_common.cli.flags import read_settings
from watermark_common.cli.terminal import say
from watermark_common.io.files import refuse_used_folder

_EXAMPLES_COMPARED = 1000


def embed(options: argparse.Namespace) -> int:
    refuse_used_folder(options.output)
    key, settings = Key.load(options.key), read_settings(options, EmbedSettings)
    clean = load_model(options.checkpoint, options.model)
    data = open_data(options.data, options, clean, key)
    test = open_data(options.test_data, options, clean, key) if options.test_data else None
    labels = test and test.require_labels(clean.count_classes(test.sample))
    marked = capacity_jax.embed(clean, key, data, settings, progress=True)
    save_model(marked, options.output)
    verdict = capacity_jax.verify(key, load_model(options.output, clean.apply), key.commitment)
    say(f"Wrote {options.output}, which reads back with {verdict.errors} errors in {verdict.length} bits.")
    inputs = (test or data.draw(_EXAMPLES_COMPARED, np.random.default_rng(0))).inputs
    before, after = clean.predict(inputs), marked.predict(inputs)
    say(f"Its class changed for {np.mean(before != after):.2%} of {len(inputs)} inputs.")
    if test:
        drop, error = paired_drop(before == labels, after == labels)
        say(f"Accuracy is {np.mean(after == labels):.2%}, a cost of {100 * drop:.2f} ± {100 * error:.2f} points.")
    return 0
