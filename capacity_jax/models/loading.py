"""An owner's own model: its code from an import path, and its weights from a checkpoint."""

import dataclasses
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from capacity_jax.import_paths import import_object
from capacity_jax.models.classifier import Classifier
from capacity_jax.weights.files import Checkpoint, open_checkpoint
from capacity_jax.weights.orbax_files import write_tree
from capacity_jax.weights.trees import named_leaves
from watermark_common.io.files import local_path

_INFERENCE: dict[str, Any] = {"train": False, "training": False, "is_training": False, "deterministic": True}


def _is_nnx(kind: type) -> bool:
    """NNX is imported only by a user whose model needs it, since it does not load on every release of JAX."""
    return "flax.nnx" in sys.modules and issubclass(kind, sys.modules["flax.nnx"].Module)


def _switches(module: Any) -> dict[str, Any]:
    """The arguments that put a module's call in inference mode."""
    return {name: _INFERENCE[name] for name in inspect.signature(module.__call__).parameters.keys() & _INFERENCE.keys()}


def import_callable(path: str) -> Callable[..., Any]:
    """The function or Flax module at `package.module:name`."""
    found = import_object(path)
    try:
        if isinstance(found, type):
            needs_rngs = _is_nnx(found) and "rngs" in inspect.signature(found.__init__).parameters  # type: ignore[misc]
            found = found(rngs=sys.modules["flax.nnx"].Rngs(0)) if needs_rngs else found()
    except Exception as error:  # The user's code can raise anything.
        raise ValueError(f"Cannot load {path!r} as module:name ({type(error).__name__}: {error}).") from error
    if not callable(found):
        raise ValueError(f"{path} is a {type(found).__name__}; expected module:name of a function or a Flax module.")
    return found


@dataclasses.dataclass(frozen=True)
class _FlaxApply:
    """Runs a module in inference mode, on its variables, its bare parameters, or a training state that holds them."""

    module: nn.Module

    def __call__(self, tree: dict[str, Any], inputs: jax.Array) -> Any:
        variables = tree if "params" in tree else {"params": tree}
        collections = {name: part for name, part in variables.items() if isinstance(part, dict)}
        return self.module.apply(collections, inputs, **_switches(self.module))


@dataclasses.dataclass(frozen=True, eq=False)
class _NnxApply:
    """Runs a copy of an NNX module in inference mode, on its saved `State` or the pure dictionary of that."""

    module: Any

    def __call__(self, tree: Any, inputs: jax.Array) -> Any:
        from flax import nnx

        module = nnx.clone(self.module)
        module.eval()
        graph, *states = nnx.split(module, nnx.Not(nnx.RngState), nnx.RngState)
        weights, streams = states
        saved = {name.removesuffix("/value"): leaf for name, leaf in named_leaves(tree).items()}

        def restored(name: str) -> Any:
            """The model's state may lie within a training state, beside an optimiser's."""
            name = name.removesuffix("/value")
            if not (found := [each for each in saved if f"/{each}".endswith(f"/{name}")]):
                raise KeyError(f"the checkpoint lacks {name}")
            return saved[min(found, key=len)]

        weights = jax.tree.unflatten(jax.tree.structure(weights), map(restored, named_leaves(weights)))
        return nnx.merge(graph, *jax.tree.map(jax.numpy.asarray, (weights, streams)))(inputs, **_switches(module))


def with_code(checkpoint: Checkpoint, apply: Callable[..., Any] | str | None) -> Classifier:
    """An opened checkpoint as a model. Safetensors give a flat dictionary of arrays."""
    params = checkpoint.tree
    if params is None:
        params = {name: np.array(tensor.read()) for name, tensor in checkpoint.tensors.items()}
    if apply is None:
        return Classifier.of_weights(params)
    apply = import_callable(apply) if isinstance(apply, str) else apply
    if isinstance(apply, nn.Module):
        return Classifier(_FlaxApply(apply), params)
    return Classifier(_NnxApply(apply) if _is_nnx(type(apply)) else apply, params)


def load_model(checkpoint: str | os.PathLike[str], apply: Callable[..., Any] | str | None = None) -> Classifier:
    """Reads a model into memory.

    Args:
        checkpoint: A safetensors or Flax msgpack file, a Hub folder, a tree that Orbax saved from any devices, or a
            manager's folder, whose latest step is used.
        apply: A pure `apply(params, x)`, a Linen or NNX module, or the import path of one. Schemes that read only
            weights need none.
    """
    return with_code(open_checkpoint(local_path(checkpoint)), apply)


def save_model(model: Classifier, folder: str | os.PathLike[str]) -> None:
    """Writes the params into a new folder, for `load_model` or Orbax's `StandardCheckpointer`."""
    write_tree(local_path(folder), model.params)
