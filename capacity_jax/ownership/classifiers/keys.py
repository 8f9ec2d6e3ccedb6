"""KeyGen (Eq. 1) for a scheme that chooses its layers or triggers from a model's code and data."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from capacity_jax.models.classifier import Classifier, are_tokens
from capacity_jax.models.data import Data
from capacity_jax.models.wiring import trace_wiring
from capacity_jax.mrov.generator import fit_generator
from capacity_jax.ownership.key import Key
from capacity_jax.schemes import find_scheme
from capacity_jax.schemes.base import Request
from capacity_jax.schemes.triggers import TriggerScheme
from capacity_jax.settings import GeneratorSettings
from capacity_jax.sites import Site


def make_key(
    model: object,
    data: Data | None,
    secret: bytes,
    identity: bytes,
    scheme_name: str,
    length: int,
    layers: Sequence[str],
    noise: float,
    rounds: int,
    generator: GeneratorSettings | None,
    progress: bool,
) -> Key:
    """The arguments are `keygen`'s."""
    scheme = find_scheme(scheme_name)
    if data is None or not isinstance(model, Classifier):
        raise ValueError(f"The {scheme.name} scheme needs the model's code and data: --model and --data.")
    if issubclass(scheme, TriggerScheme) and are_tokens(data.inputs):
        raise ValueError(f"The {scheme.name} scheme's triggers are pictures; for tokens, use spread, uchida or stdm.")
    classes, kernels = model.count_classes(data.sample), model.kernels
    outputs = model.logits(data.sample)
    if not np.isfinite(outputs).all() or (outputs.min() >= 0 and np.allclose(outputs.sum(-1), 1, atol=1e-3)):
        raise ValueError("The model returned probabilities or NaN; expected finite logits, from before any softmax.")
    used = [name for name in trace_wiring(model, data.sample).order if name in kernels]
    if not used:
        raise ValueError("The model uses no matrix or convolution from its params, so it has nowhere to hold a mark.")
    for name in layers:
        if name not in used:
            raise ValueError(f"The model has no kernel {name!r}; expected one of {', '.join(used)}.")

    blank = Site(length, classes, data.inputs.shape[1:])
    site = scheme.choose(Request(secret, model, data, blank, tuple(used), tuple(dict.fromkeys(layers))))
    power = sum(np.square(np.ma.masked_invalid(kernels[name]).filled(0), dtype=float).sum() for name in used)
    sigma = noise * math.sqrt(power / sum(kernels[name].size for name in used))
    names = data.class_names or data.numbered_folders
    names = names if len(names) == classes else ()
    key = Key(secret, identity, scheme.name, site, model.fingerprint(), sigma, rounds, names)
    if generator is None:
        return key
    return dataclasses.replace(key, generator=fit_generator(key.scheme, model, sigma, generator, progress=progress))
