"""A variant of Le Merrer et al.'s frontier stitching: adversarial pictures, labelled by the message.

The original keeps the true labels, and so carries no message.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax

from capacity_jax.models.classifier import Classifier, batch_size_for, to_floats
from capacity_jax.schemes.base import Request
from capacity_jax.schemes.triggers import TriggerScheme, secret_examples
from watermark_common.batching import in_batches

_CANDIDATES_PER_TRIGGER = 4
_STEPS_IN_LEVELS = 3, 1, 6, 12, 24, 48  # The usual 0.01 first; the others fill a half that it leaves short.


@jax.jit
def _ascent(model: Classifier, pictures: jax.Array) -> jax.Array:
    def loss(inputs: jax.Array) -> jax.Array:
        logits = model(inputs)
        return optax.softmax_cross_entropy_with_integer_labels(logits, logits.argmax(-1)).sum()

    return jnp.sign(jax.grad(loss)(to_floats(pictures))).astype(jnp.int16)


class Frontier(TriggerScheme):
    name = "frontier"

    @classmethod
    def make_triggers(cls, request: Request, count: int) -> list[np.ndarray]:
        """Half fool the model and half do not, as nearly as the bounded search allows."""
        model = request.model
        sources = np.array(list(itertools.islice(secret_examples(request), _CANDIDATES_PER_TRIGGER * count)))
        ascents = in_batches(
            lambda rows: _ascent(model, sources[rows]), len(sources), batch_size_for(sources.shape[1:])
        )
        classes, chosen, wanted = model.predict(sources), {}, {True: count // 2, False: count - count // 2}

        def stepped(levels: int) -> np.ndarray:
            return np.clip(sources + levels * ascents, 0, 255).astype(np.uint8)

        for levels in _STEPS_IN_LEVELS:
            pictures = stepped(levels)
            for row, fools in enumerate((model.predict(pictures) != classes).tolist()):
                if wanted[fools] and row not in chosen:
                    chosen[row], wanted[fools] = pictures[row], wanted[fools] - 1
            if len(chosen) == count:
                break
        rest = (picture for row, picture in enumerate(stepped(_STEPS_IN_LEVELS[0])) if row not in chosen)
        return [*chosen.values(), *itertools.islice(rest, count - len(chosen))]
