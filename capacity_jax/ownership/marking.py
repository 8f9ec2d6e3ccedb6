"""Marking a model with a key, in memory or from file to file."""

import dataclasses
import os
from typing import TYPE_CHECKING

import numpy as np

from capacity_jax.ownership.key import Key
from capacity_jax.ownership.verdict import Verdict, judge_spread
from capacity_jax.settings import SIGNIFICANCE, EmbedSettings
from capacity_jax.spread.reading import read_mark
from capacity_jax.spread.writing import write_mark
from capacity_jax.weights.files import check_output, edited_copy, open_checkpoint
from capacity_jax.weights.tensors import Tensor, Tensors
from watermark_common.io.files import local_path

if TYPE_CHECKING:
    from capacity_jax.models.classifier import Classifier
    from capacity_jax.models.data import Data

_INPUTS_COMPARED = 256
_WEIGHTS_READ_BACK = 1 << 21


def _read_back(key: Key, cleans: list[Tensor], marked: Tensors) -> Verdict:
    """Verifies a spread mark in a sample of about two million weights, from the tensors nearest to that size."""
    cleans = sorted(cleans, key=lambda tensor: abs(np.log(tensor.size / _WEIGHTS_READ_BACK)))
    sample = cleans[: np.searchsorted(np.cumsum([tensor.size for tensor in cleans]), _WEIGHTS_READ_BACK) + 1]
    reading = read_mark(key.mark, sample, [marked[tensor.name] for tensor in sample], SIGNIFICANCE)
    if not (verdict := judge_spread(key, reading, SIGNIFICANCE)):
        raise ValueError("The mark does not read back from the marked weights. Make a key with a greater strength.")
    return verdict


def embed(
    model: Classifier,
    key: Key,
    data: Data | None = None,
    settings: EmbedSettings | None = None,
    *,
    progress: bool = False,
) -> Classifier:
    """Returns `model` with the key's message in it. Raises ValueError for a weak mark or a damaged model.

    The paper's schemes minimise L_0 + λ L_WM (Eq. 2). The spread scheme adds its coins, with no training.

    Args:
        model: The clean model for which the key was made.
        key: From `keygen`.
        data: Inputs like those that the model will meet, on which its outputs are kept and checked. The spread scheme
            needs none.
        settings: How to train, and how many predictions may change.
        progress: Whether to show the progress of long work.

    >>> from capacity_jax import Classifier, keygen
    >>> clean = Classifier.of_weights({"w": np.random.default_rng(0).normal(size=(200, 200))})
    >>> marked = embed(clean, keygen(clean, identity="our team", strength=0.01))
    >>> f"{np.std(marked.params['w'] - clean.params['w']):.1%}"
    '1.0%'
    """
    from capacity_jax.ownership.classifiers.marking import train_mark
    from capacity_jax.weights.trees import TreeEditor

    settings = settings or EmbedSettings()
    if data is not None and key.site.input_shape not in ((), data.inputs.shape[1:]):
        raise ValueError(f"The inputs have shape {data.inputs.shape[1:]}, and the key is for {key.site.input_shape}.")
    if key.is_spread:
        editor = TreeEditor(model.params)
        cleans = dataclasses.replace(key, clean=editor.tensors).clean_tensors(progress)
        write_mark(key.mark, editor.tensors, editor.write, progress)
        marked = model.replace(params=editor.edited())
        _read_back(key, cleans, TreeEditor(marked.params).tensors)
        remedy = "Make a key with a lower strength."
    elif data is None:
        raise ValueError(f"The {key.scheme_name} scheme needs the model's code and data: --model and --data.")
    else:
        marked = train_mark(model, key, data, settings, progress)
        remedy = "Use a lower learning rate with more steps or larger batches, or the spread scheme."
    if data is not None:
        model.count_classes(data.sample)
        inputs = data.draw(_INPUTS_COMPARED, np.random.default_rng(0)).inputs
        if (change := np.mean(model.predict(inputs) != marked.predict(inputs))) > settings.max_change:
            raise ValueError(
                f"Marking changed the class of {change:.0%} of the data, and max_change is {settings.max_change:g}. "
                + remedy
            )
    return marked


def embed_file(
    checkpoint: str | os.PathLike[str], key: Key, output: str | os.PathLike[str], *, progress: bool = False
) -> Verdict:
    """Writes a copy of a checkpoint with a spread mark in it, and returns the verdict on a sample of that copy.

    Args:
        checkpoint: The clean model: a safetensors or Flax msgpack file, a Hub folder, or an Orbax folder.
        key: A spread key that was made for it.
        output: A new file or folder, which gets the same form.
        progress: Whether to show the progress of long work.
    """
    if not key.is_spread:
        raise ValueError(f"The {key.scheme_name} scheme needs the model's code and data: --model and --data.")
    check_output(source := local_path(checkpoint), output := local_path(output))
    clean = open_checkpoint(source)
    cleans = dataclasses.replace(key, clean=clean.tensors).clean_tensors(progress)
    with edited_copy(clean, output) as write:
        write_mark(key.mark, clean.tensors, write, progress)
    return _read_back(key, cleans, open_checkpoint(output).tensors)
