"""What the `capacity` commands that need JAX do with their arguments."""

import argparse
import dataclasses
import json
import re

import numpy as np

import capacity_jax
from capacity_jax.classifiers.classifier import Classifier
from capacity_jax.classifiers.data import Data
from capacity_jax.classifiers.loading import import_callable, load_model, load_suspect, save_model
from capacity_jax.estimation.curves import paired_drop
from capacity_jax.ownership.identity import show
from capacity_jax.ownership.key import Key
from capacity_jax.ownership.verdict import CONDITION
from capacity_jax.settings import AttackSettings, EmbedSettings, GeneratorSettings
from watermark_common.cli.flags import read_settings
from watermark_common.cli.terminal import NOT_FOUND, say
from watermark_common.io.files import local_path, refuse_used_folder
from watermark_common.keys import read_ascii, refuse_existing_key

_EXAMPLES_COMPARED = 1000
_LONGEST_ANNOUNCEMENT = 1 << 20


def _data(source: str, options: argparse.Namespace, model: Classifier, key: Key | None = None) -> Data:
    """A key remembers the size of square pictures. Grey ones get three channels if the model cannot take one."""
    shape = key.site.input_shape if key else ()
    size = options.image_size or (shape[0] if shape[:1] == shape[1:2] != () else None)
    data = capacity_jax.load_data(source, size)
    if data.inputs.shape[3:] == (1,):
        try:
            model.count_classes(data.sample)
        except ValueError:
            return capacity_jax.load_data(source, size, rgb=True)
    return data


def keygen(options: argparse.Namespace) -> int:
    refuse_existing_key(options.key)
    clean = load_model(options.checkpoint, options.model)
    key = capacity_jax.keygen(
        clean,
        _data(options.data, options, clean),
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


def embed(options: argparse.Namespace) -> int:
    refuse_used_folder(options.output)
    key, settings = Key.load(options.key), read_settings(options, EmbedSettings)
    clean = load_model(options.checkpoint, options.model)
    data = _data(options.data, options, clean, key)
    test = _data(options.test_data, options, clean, key) if options.test_data else None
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


def _commitment(text_or_path: str) -> str:
    is_text = re.search(r"^\s*[0-9a-f]{64}\s*$|capacity-commitment-\d+:", text_or_path, re.IGNORECASE)
    return text_or_path if is_text else read_ascii(local_path(text_or_path), _LONGEST_ANNOUNCEMENT)


def verify(options: argparse.Namespace) -> int:
    key, commitment = Key.load(options.key), _commitment(options.commitment)
    needs_code = options.align_to or (options.checkpoint and key.scheme.runs_model)
    if needs_code and not options.model:
        raise ValueError(f"{'Aligning' if options.align_to else f'The {key.scheme_name} scheme'} needs --model too.")
    remote = options.labels or (options.predict and import_callable(options.predict))
    suspect = remote or load_suspect(options.checkpoint, options.model)
    verdict = capacity_jax.verify(
        key,
        suspect,
        commitment,
        identity=options.identity,
        vote=options.vote,
        align_to=options.align_to and load_model(options.align_to, options.model),
        significance=options.significance,
    )
    if options.json:
        names = {"identity": show(verdict.identity), "recovered": verdict.recovered and show(verdict.recovered)}
        print(json.dumps(dataclasses.asdict(verdict) | names | {"commitment": key.commitment, "condition": CONDITION}))
    else:
        say(*str(verdict).splitlines())
    return 0 if verdict else NOT_FOUND


def export_triggers(options: argparse.Namespace) -> int:
    count = capacity_jax.export_triggers(Key.load(options.key), options.output, options.vote)
    say(f"Wrote {count} triggers to {options.output}. Put the suspect's class for each in its labels.csv.")
    return 0


def estimate(options: argparse.Namespace) -> int:
    from capacity_jax.estimation.report import table, write_report

    if not 0 < options.max_drop < 1:
        raise ValueError(f"--max-drop is {options.max_drop}; expected a fraction, such as 0.03 for 3 points.")
    if options.lengths and options.align_to:
        raise ValueError("--align-to goes with --key. With --lengths, suspects are always aligned to --checkpoint.")
    key, model = options.key and Key.load(options.key), load_model(options.checkpoint, options.model)
    data, test = (_data(source, options, model, key) for source in (options.data, options.test_data))
    shared = {"settings": read_settings(options, AttackSettings), "folder": options.output / "curves", "progress": True}
    shared |= {
        name: value
        for name in ("attacks", "seeds", "learning_rates", "vote")
        if (value := getattr(options, name)) is not None
    }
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


def demo(options: argparse.Namespace) -> int:
    from capacity_jax.demo import run_demo

    for line in run_demo(options.output):
        say(line)
    return 0
