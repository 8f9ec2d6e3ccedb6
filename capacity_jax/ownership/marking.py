"""Marking a model with a key."""

import functools

import numpy as np
import optax

from capacity_jax.embedding import embed_bits
from capacity_jax.models.classifier import Classifier
from capacity_jax.models.data import Data
from capacity_jax.models.wiring import trace_wiring
from capacity_jax.ownership.key import Key
from capacity_jax.ownership.reading import check_classes
from capacity_jax.settings import EmbedSettings

_INPUTS_COMPARED = 256
_LIKENESS_OF_A_COPY = 0.7  # A cosine. An optimiser's moments stay far below it, and averaged weights far above.


def _spare_copies(model: Classifier, data: Data) -> dict[str, str]:
    """Unused kernels that resemble a used one, as averaged weights do. They would give a thief the unmarked model."""
    kernels, order = model.kernels, trace_wiring(model, data.sample).order

    def likeness(spare: str, used: str) -> float:
        if used not in kernels or kernels[used].shape != kernels[spare].shape:
            return 0
        return float(optax.cosine_similarity(kernels[spare].ravel(), kernels[used].ravel(), epsilon=1e-30))

    twins = {spare: max(order, key=functools.partial(likeness, spare)) for spare in kernels.keys() - set(order)}
    return {spare: used for spare, used in twins.items() if likeness(spare, used) > _LIKENESS_OF_A_COPY}


def embed(
    model: Classifier, key: Key, data: Data, settings: EmbedSettings | None = None, *, progress: bool = False
) -> Classifier:
    """Returns `model` with the key's message in it. Raises ValueError for a weak mark or a damaged model.

    `data` keeps the model's outputs in place, so it should be like the inputs that the model will meet. Spare copies
    of the weights in a training state are marked too.
    """
    settings = settings or EmbedSettings()
    if data.inputs.shape[1:] != key.site.input_shape:
        raise ValueError(f"The inputs have shape {data.inputs.shape[1:]}, and the key is for {key.site.input_shape}.")
    if model.fingerprint() != key.clean_model:
        raise ValueError("This key was made for other weights; make a key for this model.")
    check_classes(key, model)
    marked = embed_bits(model, key.scheme, key.message, data, settings, key.noise(settings.rounds), progress=progress)
    if marked.short:
        raise ValueError(
            f"{marked.short} of {key.scheme.units} bits or triggers lack their margin. "
            "Use more steps or a higher learning rate, or a key with fewer bits."
        )
    inputs = data.draw(_INPUTS_COMPARED, np.random.default_rng(0)).inputs
    if (change := np.mean(model.predict(inputs) != marked.model.predict(inputs))) > settings.max_change:
        raise ValueError(
            f"Marking changed the class of {change:.0%} of the data, and max_change is {settings.max_change:g}. "
            "Use a lower learning rate with more steps or larger batches, or the uchida scheme."
        )
    kernels = marked.model.kernels
    return marked.model.with_leaves({spare: kernels[used] for spare, used in _spare_copies(model, data).items()})
