"""Any pure `apply(params, inputs)` classifier, with its kernels named and its outputs checked."""

import dataclasses
import functools
import hashlib
import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from capacity_jax.models.convolutions import run_quickly
from capacity_jax.weights.trees import named_leaves, with_leaves
from watermark_common.batching import in_batches

Kernels = dict[str, jax.Array]
_VALUES_PER_BATCH = 1 << 20


def to_floats(inputs: Any) -> jax.Array:
    """Pictures become floats in [0, 1]. Other inputs go to the model as they are."""
    return inputs / np.float32(255) if inputs.dtype == np.uint8 else inputs


def are_tokens(inputs: Any) -> bool:
    return inputs.dtype == np.int32


def batch_size_for(shape: tuple[int, ...]) -> int:
    """How many inputs of this shape go through a model at once."""
    return int(np.clip(_VALUES_PER_BATCH // math.prod(shape), 8, 256))


def is_matrix(leaf: Any) -> bool:
    """Whether an array has two or more axes that are longer than 1."""
    return sum(size > 1 for size in np.shape(leaf)) > 1


def _is_kernel(leaf: Any) -> bool:
    return is_matrix(leaf) and jnp.issubdtype(leaf.dtype, jnp.floating)


def _no_apply(params: Any, inputs: jax.Array) -> jax.Array:
    raise ValueError("This needs to run the model, and got only its weights; give its apply function too.")


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True)
class Classifier:
    """A model: `apply(params, inputs)` gives logits (N, classes), in inference mode, from any tree of arrays.

    A language model may give (N, tokens, vocabulary): its class is then the token that it predicts after the last.
    Marking and attacks change only its *kernels*, the float arrays with two or more long axes. Biases and BatchNorm's
    statistics stay as they are, whatever they are called.

    >>> model = Classifier(lambda params, x: x @ params["w"] + params["b"], {"w": np.eye(2), "b": np.zeros(2)})
    >>> list(model.kernels), model.predict(np.array([[0.2, 0.9]])).tolist()
    (['w'], [1])
    """

    apply: Callable[[Any, jax.Array], Any]
    params: Any

    def tree_flatten(self) -> tuple[list[Any], Any]:
        """Text in a checkpoint, such as the name of its run, cannot be traced, so it travels with the structure."""
        leaves, structure = jax.tree.flatten(self.params)
        texts = tuple(leaf if isinstance(leaf, str | bytes) else None for leaf in leaves)
        arrays = [leaf for leaf, text in zip(leaves, texts, strict=True) if text is None]
        return arrays, (self.apply, structure, texts)

    @classmethod
    def tree_unflatten(cls, static: Any, children: Any) -> Self:
        (apply, structure, texts), arrays = static, iter(children)
        return cls(apply, structure.unflatten([next(arrays) if text is None else text for text in texts]))

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    @classmethod
    def of_weights(cls, params: Any) -> Self:
        return cls(_no_apply, params)

    def __call__(self, inputs: Any) -> jax.Array:
        return run_quickly(lambda: self.as_written(inputs).astype(jnp.float32))

    def as_written(self, inputs: Any) -> Any:
        """The logits, by the very operations that `apply` names."""
        outputs = self.apply(self.params, to_floats(inputs))
        is_language_model = are_tokens(inputs) and len(getattr(outputs, "shape", ())) == 3
        return outputs[:, -1] if is_language_model else outputs

    @property
    def kernels(self) -> Kernels:
        leaves = named_leaves(self.params).items()
        return {name: jnp.asarray(leaf, jnp.float32) for name, leaf in leaves if _is_kernel(leaf)}

    def with_leaves(self, changed: dict[str, Any]) -> Self:
        """The model with some arrays replaced, each rounded to the type in which it is deployed."""
        return self.replace(params=with_leaves(self.params, changed))

    def count_classes(self, inputs: Any) -> int:
        """Also checks that the model takes such inputs, without running it."""
        try:
            logits = jax.eval_shape(Classifier.as_written, self, inputs)
        except Exception as error:  # The user's code can raise anything.
            cause = str(error).partition("\n")[0]
            raise ValueError(
                f"The model does not run on these weights and inputs of shape {inputs.shape[1:]}: {cause}"
            ) from error
        shape: tuple[int, ...] = getattr(logits, "shape", ())
        if len(shape) != 2 or shape[0] != len(inputs) or shape[1] < 2:
            got = f"shape {shape}" if shape else f"a {type(logits).__name__}"
            raise ValueError(f"The model returned {got}; expected logits of shape ({len(inputs)}, classes), 2 or more.")
        return shape[1]

    def fingerprint(self) -> str:
        """SHA-256 of the kernels' names, shapes and float32 values."""
        digest = hashlib.sha256()
        for name, kernel in sorted(self.kernels.items()):
            digest.update(
                f"{name}\0{'x'.join(map(str, kernel.shape))}\0".encode() + np.asarray(kernel, "<f4").tobytes()
            )
        return digest.hexdigest()

    def logits(self, inputs: Any) -> np.ndarray:
        """Runs the model on any number of inputs."""
        run = functools.partial(_run, jax.device_put(self))
        return in_batches(lambda rows: run(inputs[rows]), len(inputs), batch_size_for(inputs.shape[1:]))

    def predict(self, inputs: Any) -> np.ndarray:
        return self.logits(inputs).argmax(-1)


_run = jax.jit(Classifier.__call__)
