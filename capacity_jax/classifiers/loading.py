"""An owner's own model: its code from an import path, and its weights from any Orbax checkpoint."""

import dataclasses
import inspect
import os
import pkgutil
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import orbax.checkpoint as ocp

from capacity_jax.classifiers.classifier import Classifier
from watermark_common.io.files import local_path, new_folder
from watermark_common.training.checkpoints import forget_paths

_INFERENCE: dict[str, Any] = {"train": False, "training": False, "is_training": False, "deterministic": True}


def import_callable(path: str) -> Callable[..., Any]:
    """The function or Flax module at `package.module:name`."""
    try:
        found = pkgutil.resolve_name(path)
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


def _tree_folder(folder: Path) -> Path:
    """Descends from a manager's folder, through its latest step, to the saved tree."""
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is not a folder; expected an Orbax checkpoint.")
    if (folder / "_METADATA").exists():
        return folder
    inside = [path for path in folder.iterdir() if path.is_dir()]
    if steps := {int(step[1]): path for path in inside if (step := re.fullmatch(r"(?:\w+_)?(\d+)", path.name))}:
        return _tree_folder(steps[max(steps)])
    trees = sorted(path for path in inside if (path / "_METADATA").exists() and "orbax-checkpoint-tmp" not in path.name)
    if len(trees) > 1 and folder / "params" not in trees:
        raise ValueError(f"{folder} holds {', '.join(path.name for path in trees)}; name the folder with the weights.")
    if not trees:
        raise ValueError(f"{folder} holds no Orbax checkpoint.")
    return trees[0] if len(trees) == 1 else folder / "params"


def load_model(checkpoint: str | os.PathLike[str], apply: Callable[..., Any] | str | None = None) -> Classifier:
    """Reads a tree that Orbax saved, or a manager's latest step, from any devices.

    `apply` is a pure function, a Flax module, or the import path of either. Uchida and STDM verify without one.
    """
    folder = _tree_folder(local_path(checkpoint).resolve())
    try:
        with ocp.PyTreeCheckpointer() as reader:
            layout = reader.metadata(folder).item_metadata.tree
            as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), layout)
            params = reader.restore(folder, restore_args=as_numpy)
    except Exception as error:  # Orbax and TensorStore raise many kinds, including plain Exception.
        raise ValueError(f"{folder} cannot be read; expected a whole Orbax checkpoint of arrays.") from error
    if apply is None:
        return Classifier.of_weights(params)
    apply = import_callable(apply) if isinstance(apply, str) else apply
    return Classifier(_FlaxApply(apply) if isinstance(apply, nn.Module) else apply, params)


def save_model(model: Classifier, folder: str | os.PathLike[str]) -> None:
    """Writes the params into a new folder, for `load_model` or Orbax's `StandardCheckpointer`."""
    with new_folder(local_path(folder)) as partial, ocp.StandardCheckpointer() as writer:
        writer.save(partial, jax.device_get(model.params), force=True)
        writer.wait_until_finished()
        forget_paths(partial)
