"""`capacity embed`: marks a model, and checks that the saved copy reads back."""

import argparse

import numpy as np

import capacity_jax
from capacity_jax.cli.inputs import has_code, open_data, open_key
from capacity_jax.ownership.key import Key
from capacity_jax.ownership.verdict import Verdict
from capacity_jax.settings import EmbedSettings
from capacity_jax.weights.files import check_output, edited_copy, left_out, open_checkpoint
from watermark_common.cli.flags import read_settings
from watermark_common.cli.terminal import say

_EXAMPLES_COMPARED = 1000


def _embed_with_code(key: Key, options: argparse.Namespace) -> tuple[Verdict, list[str]]:
    """The verdict on the saved copy, and lines about the harm that marking did. Too much, and nothing is written."""
    from capacity_jax.algorithm_1 import paired_drop
    from capacity_jax.models.loading import load_model, with_code
    from capacity_jax.weights.trees import named_leaves

    settings, checkpoint = read_settings(options, EmbedSettings), open_checkpoint(options.checkpoint)
    clean = with_code(checkpoint, options.model)
    data = open_data(options.data, options, clean, key)
    test = open_data(options.test_data, options, clean, key) if options.test_data else None
    labels = test and test.require_labels(clean.count_classes(test.sample))
    marked = capacity_jax.embed(clean, key, data, settings, progress=True)
    with edited_copy(checkpoint, options.output) as write:
        arrays = named_leaves(marked.params)
        for name in marked.kernels:
            write(name, 0, np.asarray(arrays[name]))
    saved = load_model(options.output, clean.apply)
    verdict = capacity_jax.verify(key, saved, key.commitment, clean=clean if key.is_spread else None)
    inputs = (test or data.draw(_EXAMPLES_COMPARED, np.random.default_rng(0))).inputs
    before, after = clean.predict(inputs), saved.predict(inputs)
    lines = [f"Its class changed for {np.mean(before != after):.2%} of {len(inputs)} inputs."]
    if test:
        drop, error = paired_drop(before == labels, after == labels)
        lines += [f"Accuracy is {np.mean(after == labels):.2%}, a cost of {100 * drop:.2f} ± {100 * error:.2f} points."]
    return verdict, lines


def embed(options: argparse.Namespace) -> int:
    check_output(options.checkpoint, options.output)
    key = open_key(options)
    if has_code(options):
        verdict, lines = _embed_with_code(key, options)
    elif options.test_data:
        raise ValueError("--test-data needs --model and --data too.")
    else:
        verdict, lines = capacity_jax.embed_file(options.checkpoint, key, options.output, progress=True), []
    say(f"Wrote {options.output}, which reads back with {verdict.errors} errors in {verdict.length} bits.", *lines)
    for path in left_out(options.checkpoint):
        say(f"Left out {path}, which would have held the model unmarked. Export it again from the marked one.")
    return 0
