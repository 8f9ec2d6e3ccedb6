"""What the schemes that show a model secret pictures share."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from capacity_jax.models.classifier import Classifier, to_floats
from capacity_jax.schemes.base import Request, Scheme
from capacity_jax.sites import Site, count_units
from watermark_common.keys import derive, derive_uniform


def picture_shape(shape: tuple[int, ...]) -> tuple[int, int, int]:
    """An input's shape as (height, width, channels). A flat one is a single row."""
    return (1, shape[0], 1) if len(shape) == 1 else (shape[0], shape[1], math.prod(shape[2:]))


def colour_blocks(secret: bytes, purpose: str, count: int, shape: tuple[int, int, int], cells: int) -> np.ndarray:
    """Pictures of `cells` x `cells` blocks, with each channel of each block off or fully on."""
    height, width, channels = shape
    rows = min(cells, height)
    columns = min(cells * cells // rows, width)
    values = np.frombuffer(derive(secret, purpose, count * rows * columns * channels), np.uint8) >> 7
    blocks = 255 * values.reshape(count, rows, columns, channels)
    return blocks[:, np.arange(height) * rows // height][:, :, np.arange(width) * columns // width]


def secret_examples(request: Request) -> Iterator[np.ndarray]:
    """The data's distinct inputs as uint8, in a secret order."""
    seen = set()
    for row in np.argsort(derive_uniform(request.secret, "capacity trigger order", len(request.data)), kind="stable"):
        example = as_pixels(request.data.inputs[row[None]][0])
        if example.tobytes() not in seen:
            seen.add(example.tobytes())
            yield example


def as_pixels(inputs: np.ndarray) -> np.ndarray:
    if inputs.dtype == np.uint8:
        return inputs
    if inputs.min() < 0 or inputs.max() > 1:
        raise ValueError("Triggers need uint8 inputs, or floats in [0, 1]. Move any normalising into the model.")
    return np.rint(255 * inputs).astype(np.uint8)


class TriggerScheme(Scheme):
    """`probes` holds the uint8 triggers, and the model's class for each spells floor(log2 classes) bits."""

    black_box = True
    margin = 3.0
    steps = 600

    @classmethod
    def make_triggers(cls, request: Request, count: int) -> list[np.ndarray]:
        """`count` triggers, or as many as the data allows."""
        raise NotImplementedError

    @classmethod
    def choose(cls, request: Request) -> Site:
        if request.layers:
            raise ValueError(f"The {cls.name} scheme marks the whole model, so it takes no layers.")
        count = count_units(request.site.length, request.site.classes)
        triggers = cls.make_triggers(request, count)
        if (found := len({trigger.tobytes() for trigger in triggers})) < count:
            raise ValueError(
                f"{request.site.length} bits need {count} triggers, and the data gives {found}. "
                "Use more data or fewer bits."
            )
        return dataclasses.replace(request.site, triggers=np.stack(triggers))

    @classmethod
    def derive(cls, secret: bytes, site: Site) -> Self:
        return cls(jnp.asarray(site.triggers), site.length, site.classes, ())

    def inputs(self, units: jax.Array, shift: jax.Array | None) -> jax.Array:
        """Shifted triggers are rounded, since a remote model can be sent nothing else. Gradients pass through."""
        triggers = to_floats(self.probes[units])
        if shift is None:
            return triggers
        exact = triggers + shift
        return exact + jax.lax.stop_gradient(jnp.rint(255 * jnp.clip(exact, 0, 1)) / 255 - exact)

    def logits(self, model: Classifier, units: jax.Array, shift: jax.Array | None = None) -> jax.Array:
        return model(self.inputs(units, shift))

    @property
    def shift_shape(self) -> tuple[int, ...]:
        return self.probes.shape[1:]
