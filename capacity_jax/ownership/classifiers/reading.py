"""Reading a key's bits from a model that the verifier holds."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from capacity_jax.models.classifier import Classifier
from capacity_jax.models.wiring import Wiring, trace_wiring
from capacity_jax.mrov.voting import read_signs
from capacity_jax.ownership.classifiers.alignment import align
from capacity_jax.ownership.classifiers.candidates import (
    Leaves,
    Shapes,
    dequantise,
    find_copies,
    runnable_parts,
    shared_start,
)
from capacity_jax.ownership.key import Key
from capacity_jax.schemes import Scheme
from capacity_jax.settings import Rounds
from capacity_jax.weights.trees import named_leaves

_MOST_NOT_FINITE = 0.01  # Up to this share of a kernel may be NaN or infinite, and is read as 0.


class Copy(NamedTuple):
    """A model as a scheme reads it, and its `place` in the suspect's checkpoint."""

    place: str
    scheme: Scheme
    model: Classifier


def _mostly_finite(arrays: Leaves) -> bool:
    return all(np.mean(~np.isfinite(array)) <= _MOST_NOT_FINITE for array in arrays.values())


def _same_layer(name: str, shape: tuple[int, ...], kernels: Shapes) -> tuple[str, tuple[int, ...]] | None:
    """The kernel of this shape whose name ends most like `name`. It may lie at another depth than the owner's."""
    fitting = [(each, shape) for each in reversed(list(kernels)) if kernels[each] == shape]
    return max(fitting, key=lambda layer: len(shared_start(layer[0][::-1], name[::-1])), default=None)


def check_classes(key: Key, model: Classifier) -> None:
    """Raises ValueError unless `model` takes the key's inputs and has its number of classes."""
    if (classes := model.count_classes(key.site.blank_inputs)) != key.site.classes:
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
        inputs = self.key.site.blank_inputs
        try:
            self.clean.count_classes(inputs)
        except ValueError:  # A key records the inputs' shape, and not that they are tokens.
            inputs = inputs.astype(np.int32)
        return trace_wiring(self.clean, inputs)

    def _in_weights(self, suspect: Classifier) -> Iterator[Copy]:
        """The copies that need none of the suspect's code: they are read as arrays, or run by the clean model's."""
        scheme, clean = self.key.scheme, self.clean
        kernels, others, rescaled = dict(scheme.layers), {}, () if scheme.runs_model else tuple(dict(scheme.layers))
        if clean is not None:
            # Reading weights needs only kernels, and those no later than the last that holds bits.
            order, leaves, clean_kernels = self._wiring.order, named_leaves(clean.params), clean.kernels
            needed = order[: max(map(order.index, rescaled), default=len(order)) + 1]
            kernels = {name: leaves[name].shape for name in needed if name in clean_kernels}
            others = {} if rescaled else {name: np.shape(leaves[name]) for name in needed}
        if not (found := find_copies(named_leaves(dequantise(suspect.params)[0]), kernels, others)):
            needs = ", ".join(f"{name} of shape {shape}" for name, shape in scheme.layers)
            raise ValueError(f"The model has another architecture: the key needs {needs}.")
        for place, arrays in found.items():
            if _mostly_finite({name: arrays[name] for name in dict(scheme.layers)}):
                arrays |= {name: np.nan_to_num(np.asarray(arrays[name], "f"), posinf=0, neginf=0) for name in kernels}
                if clean is not None:
                    aligned = align(clean.with_leaves(arrays), clean, self._wiring, rescaled)
                    if scheme.runs_model:
                        yield Copy(place, scheme, aligned)
                        continue
                    arrays = named_leaves(aligned.params)
                yield Copy(place, scheme, Classifier.of_weights({name: arrays[name] for name in rescaled}))

    def _in_code(self, suspect: Classifier) -> Iterator[Copy]:
        """The copies that the suspect's own code runs. That code may expect integer kernels, or floats."""
        scheme, inputs, floats = self.key.scheme, self.key.site.blank_inputs, dequantise(suspect.params)[0]
        seen = set()
        for whole in [suspect] if floats is suspect.params else [suspect.replace(params=floats), suspect]:
            for root, model in runnable_parts(whole, inputs):
                check_classes(self.key, model)
                own, kernels = named_leaves(model.params), model.kernels
                used = {name: np.shape(own[name]) for name in trace_wiring(model, inputs).order}
                used_kernels = {name: shape for name, shape in used.items() if name in kernels}
                layers = tuple(filter(None, (_same_layer(*layer, used_kernels) for layer in scheme.layers)))
                if len(layers) < len(scheme.layers):
                    continue
                twins = find_copies(named_leaves(whole.params), used_kernels, used) if used_kernels else {}
                for place, arrays in [(root, {name: own[name] for name in used}), *twins.items()]:
                    if (identity := frozenset(id(arrays[name]) for name in used_kernels or used)) not in seen:
                        seen.add(identity)
                        changed = {name: array for name, array in arrays.items() if array is not own[name]}
                        copy = model.with_leaves({name: np.asarray(array) for name, array in changed.items()})
                        yield Copy(place, scheme.replace(layers=layers), copy)
        if not seen:
            check_classes(self.key, suspect)
            raise ValueError(f"The model has another architecture: the key needs {scheme.layers}.")

    def copies(self, suspect: Classifier) -> Iterator[Copy]:
        """Every copy of the model in `suspect`, beginning with the one that is where the owner's was."""
        needs_its_code = self.key.scheme.runs_model and self.clean is None
        return self._in_code(suspect) if needs_its_code else self._in_weights(suspect)

    def first_copy(self, model: Classifier) -> Copy:
        if (copy := next(self.copies(model), None)) is None:
            raise ValueError("The weights that the key reads hold NaN or infinity; expected finite numbers.")
        return copy

    def seed(self, suspect: Classifier) -> int:
        """That of the vote on `suspect`, as it was given."""
        return 0 if self.vote == "none" else self.key.vote_seed(suspect)

    def read(self, copy: Copy, seed: int) -> np.ndarray:
        return read_signs(copy.scheme, copy.model, self.key.noise(self.vote), self.key.rounds, seed)

    def __call__(self, model: Classifier) -> np.ndarray:
        """The signs of a model that has the owner's own tree, as one under attack does."""
        as_it_is = self.key.scheme.runs_model and self.clean is None
        return self.read(Copy("", self.key.scheme, model) if as_it_is else self.first_copy(model), self.seed(model))
