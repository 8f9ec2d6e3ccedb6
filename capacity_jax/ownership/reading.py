"""Reading a key's bits from a model that the verifier holds."""

import dataclasses
import functools

import numpy as np

from capacity_jax.classifiers.classifier import Classifier, named_leaves
from capacity_jax.classifiers.wiring import Wiring, trace_wiring
from capacity_jax.ownership.alignment import align
from capacity_jax.ownership.key import Key
from capacity_jax.rounds.voting import read_bits
from capacity_jax.settings import Rounds


def _find(leaves: dict[str, np.ndarray], name: str, shape: tuple[int, ...]) -> np.ndarray:
    """A checkpoint may hold the same weights bare, under `params`, or deeper in a training state."""
    ending = "/" + name.removeprefix("params/")
    found = (
        name if name in leaves else min((each for each in leaves if f"/{each}".endswith(ending)), key=len, default=None)
    )
    if found is None or np.shape(leaves[found]) != shape:
        has = "no such array" if found is None else np.shape(leaves[found])
        raise ValueError(
            f"The model has another architecture: the key needs {name} of shape {shape}, and it has {has}."
        )
    return leaves[found]


def check_fits(key: Key, model: Classifier) -> None:
    """Raises ValueError unless `model` is finite and has what the key reads."""
    model.check_finite()
    for name, shape in key.site.layer_shapes:
        _find(named_leaves(model.params), name, shape)
    if key.scheme.runs_model:
        classes = model.count_classes(np.zeros((2, *key.site.input_shape), np.uint8))
        if classes != key.site.classes:
            raise ValueError(f"The model has {classes} classes, and the key is for {key.site.classes}.")


@dataclasses.dataclass(frozen=True)
class Reader:
    """One of Table 2's ways to verify, after aligning to the `clean` model if that is given."""

    key: Key
    vote: Rounds = "none"
    clean: Classifier | None = None

    def __post_init__(self) -> None:
        self.key.noise(self.vote)
        if self.clean is not None and self.key.scheme.black_box:
            raise ValueError(f"The {self.key.scheme_name} scheme reads only labels, so it needs no alignment.")
        # A copy chosen after the message, the marked one included, could put that message into an innocent model.
        if self.clean is not None and self.clean.fingerprint() != self.key.clean_model:
            raise ValueError("The model to align to is not the clean one for which this key was made.")

    @functools.cached_property
    def _wiring(self) -> Wiring:
        assert self.clean is not None
        return trace_wiring(self.clean, np.zeros((2, *self.key.site.input_shape), np.float32))

    def prepare(self, model: Classifier) -> Classifier:
        """The model as the scheme reads it: aligned, and with its layers under the key's names."""
        scheme, leaves = self.key.scheme, named_leaves(model.params)
        if self.clean is not None:
            shapes = {name: np.shape(leaf) for name, leaf in named_leaves(self.clean.params).items()}
            rescaled = () if scheme.runs_model else tuple(name for name, _ in scheme.layers)
            # Reading weights needs only kernels, and those no later than the last that holds bits.
            order = self._wiring.order
            last = max(map(order.index, rescaled), default=len(order))
            needed = [name for name in order[: last + 1] if not rescaled or name in self.clean.kernels]
            model = self.clean.with_leaves({name: _find(leaves, name, shapes[name]) for name in needed})
            model = align(model, self.clean, self._wiring, rescaled)
            leaves = named_leaves(model.params)
        if not scheme.runs_model:
            model = Classifier.of_weights({name: _find(leaves, name, shape) for name, shape in scheme.layers})
        return model

    def __call__(self, model: Classifier) -> np.ndarray:
        return read_bits(self.key.scheme, self.prepare(model), self.key.noise(self.vote), self.key.rounds)
