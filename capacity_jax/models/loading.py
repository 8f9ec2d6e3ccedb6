"""An owner's own model: its code from an import path, and its weights from any Orbax checkpoint."""

import dataclasses
import inspect
import os
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax

from capacity_jax.import_paths import import_object
from capacity_jax.models.classifier import Classifier
from capacity_jax.models.orbax_files import read_all_trees, read_tree, weights_folder, write_tree
from watermark_common.io.files import local_path

_INFERENCE: dict[str, Any] = {"train": False, "training": False, "is_training": False, "deterministic": True}


def import_callable(path: str) -> Callable[..., Any]:
    """The function or Flax module at `package.module:name`."""
    found = import_object(path)
    try:
        found = found() if isinstance(found, type) else found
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
        switches = inspect.signature(self.module.__call__).parameters.keys() & _INFERENCE.keys()
        return self.module.apply(collections, inputs, **{name: _INFERENCE[name] for name in switches})


def _with_code(params: Any, apply: Callable[..., Any] | str | None) -> Classifier:
    if apply is None:
        return Classifier.of_weights(params)
    apply = import_callable(apply) if isinstance(apply, str) else apply
    return Classifier(_FlaxApply(apply) if isinstance(apply, nn.Module) else apply, params)


def load_model(checkpoint: str | os.PathLike[str], apply: Callable[..., Any] | str | None = None) -> Classifier:
    """Reads a tree that Orbax saved, or a manager's latest step, from any devices.

    `apply` is a pure function, a Flax module, or the import path of either. Uchida and STDM verify without one.
    """
    return _with_code(read_tree(weights_folder(local_path(checkpoint))), apply)


def load_suspect(checkpoint: str | os.PathLike[str], apply: Callable[..., Any] | str | None = None) -> Classifier:
    """Like `load_model`, but keeps every tree of a checkpoint that has several, so that `verify` reads them all."""
    return _with_code(read_all_trees(local_path(checkpoint)), apply)


def save_model(model: Classifier, folder: str | os.PathLike[str]) -> None:
    """Writes the params into a new folder, for `load_model` or Orbax's `StandardCheckpointer`."""
    write_tree(local_path(folder), model.params)
