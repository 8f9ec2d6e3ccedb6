"""Marking a classifier by a scheme that trains it, or solves for its kernels."""

import functools

import optax

from capacity_jax.embedding import embed_bits
from capacity_jax.models.classifier import Classifier
from capacity_jax.models.data import Data
from capacity_jax.models.wiring import trace_wiring
from capacity_jax.ownership.key import Key
from capacity_jax.settings import EmbedSettings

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


def train_mark(model: Classifier, key: Key, data: Data, settings: EmbedSettings, progress: bool) -> Classifier:
    """Embeds the key's message, and replaces spare copies of the kernels by the marked ones."""
    if model.fingerprint() != key.clean_model:
        raise ValueError("This key was made for other weights; make a key for this model.")
    model.count_classes(data.sample)
    marked = embed_bits(model, key.scheme, key.message, data, settings, key.noise(settings.rounds), progress=progress)
    if marked.short:
        raise ValueError(
            f"{marked.short} of {key.scheme.units} bits or triggers lack their margin. "
            "Use more steps or a higher learning rate, or a key with fewer bits."
        )
    kernels = marked.model.kernels
    return marked.model.with_leaves({spare: kernels[used] for spare, used in _spare_copies(model, data).items()})
