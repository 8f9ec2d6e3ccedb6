"""Opening the key and the data that several subcommands take. Only the data needs JAX."""

import argparse
from typing import TYPE_CHECKING

import capacity_jax
from capacity_jax.ownership.key import Key

if TYPE_CHECKING:
    from capacity_jax.models.classifier import Classifier
    from capacity_jax.models.data import Data


def open_key(options: argparse.Namespace) -> Key:
    """Also imports the scheme that --scheme names, if the key's is the user's own."""
    key = Key.load(options.key)
    if options.scheme and ":" in options.scheme:
        from capacity_jax.schemes import find_scheme

        if (name := find_scheme(options.scheme).name) != key.scheme_name:
            raise ValueError(f"{options.scheme} is the scheme {name!r}, and the key is for {key.scheme_name!r}.")
    return key


def has_code(options: argparse.Namespace) -> bool:
    """Whether --model and --data were given. They go together."""
    if bool(options.model) != bool(options.data):
        raise ValueError("Got only one of --model and --data; give both, or for the spread scheme, neither.")
    return bool(options.model)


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
