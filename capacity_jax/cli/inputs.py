"""Opening the data that several subcommands take."""

import argparse

import capacity_jax
from capacity_jax.models.classifier import Classifier
from capacity_jax.models.data import Data
from capacity_jax.ownership.key import Key


def open_data(source: str, options: argparse.Namespace, model: Classifier, key: Key | None = None) -> Data:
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
