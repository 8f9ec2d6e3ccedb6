"""Trees of arrays, as JAX holds weights: their leaves by name."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from capacity_jax.weights.tensors import Tensors, in_memory


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def named_leaves(tree: Any) -> dict[str, Any]:
    """A tree's arrays and numbers, by their paths. Text is left out."""
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree) if not isinstance(leaf, str | bytes)}


def with_leaves(tree: Any, changed: Mapping[str, Any]) -> Any:
    """`tree` with the named arrays replaced, each rounded to the type that it had."""

    def replaced(path: Any, leaf: Any) -> Any:
        return changed[name].astype(leaf.dtype) if (name := _name(path)) in changed else leaf

    return jax.tree.map_with_path(replaced, tree)


class TreeEditor:
    """Collects changes to a tree's arrays, and leaves the tree itself as it was."""

    def __init__(self, tree: Any) -> None:
        self._tree, self._changed = tree, dict[str, np.ndarray]()
        self.tensors: Tensors = in_memory(named_leaves(tree))

    def write(self, name: str, start: int, values: np.ndarray) -> None:
        if name not in self._changed:
            self._changed.setdefault(name, self.tensors[name].read().copy())  # Of two threads' copies, one is kept.
        self._changed[name].reshape(-1)[start : start + values.size] = values.ravel()

    def edited(self) -> Any:
        return with_leaves(self._tree, self._changed)
