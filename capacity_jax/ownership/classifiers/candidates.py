"""Finding every copy of a model in a suspect's checkpoint: a student and its teacher, averaged weights, integers.

Nothing here sees a key's message, so a verdict stays exact once its p-value is multiplied by the number of copies.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from flax import traverse_util

from capacity_jax.models.classifier import Classifier, is_matrix
from capacity_jax.weights.trees import named_leaves

Leaves = dict[str, Any]
Shapes = Mapping[str, tuple[int, ...]]
_LEAST_SHARE = 1 / 16  # A part of a checkpoint with fewer of its weights is a layer, and no model.
_INTEGERS_INSIDE = re.compile(r"/(q|q_?values?|values?|quanti[sz]ed|int8|data)$")


def shared_start(*names: str) -> str:
    """The longest text with which all `names` begin."""
    first, last = min(names), max(names)
    return first[: next((at for at, letter in enumerate(first) if letter != last[at]), len(first))]


def _nearest(names: list[str], to: str) -> str | None:
    return max(sorted(names, key=len), key=lambda name: len(shared_start(name, to)), default=None)


def find_copies(leaves: Leaves, kernels: Shapes, others: Shapes | None = None) -> dict[str, Leaves]:
    """Each place in `leaves` that has all of `kernels`, with its arrays under the names that were asked for.

    `others`, such as BatchNorm's statistics, are taken from as near to each place as they are found.
    """
    stem = shared_start(*kernels)
    stem = stem[: stem.rfind("/") + 1]
    ending = next(iter(kernels)).removeprefix(stem)
    places = [name.removesuffix(ending) for name in leaves if f"/{name}".endswith(f"/{ending}")]
    shapes, copies = {**(others or {}), **kernels}, {}

    def locate(name: str, place: str) -> str | None:
        if name.startswith(stem):
            return place + name.removeprefix(stem)
        return _nearest([each for each in leaves if f"/{each}".endswith(f"/{name}")], place)

    for place in sorted(places, key=lambda place: place != stem):
        found = {name: leaves.get(locate(name, place) or "") for name in shapes}
        if all(leaf is not None and np.shape(leaf) == shapes[name] for name, leaf in found.items()):
            copies[place] = found
    return copies


def runnable_parts(
    model: Classifier, inputs: np.ndarray, place: str = "", least: float = 0
) -> Iterator[tuple[str, Classifier]]:
    """The model itself if its code runs on the whole tree, or else each large subtree on which it does."""
    try:
        model.count_classes(inputs)
    except ValueError:
        least = least or _LEAST_SHARE * _count_weights(model.params)
        for name, part in model.params.items() if isinstance(model.params, Mapping) else ():
            if isinstance(part, Mapping) and _count_weights(part) > least:
                yield from runnable_parts(model.replace(params=part), inputs, f"{place}{name}/", least)
    else:
        yield place, model


def _count_weights(tree: Any) -> int:
    return sum(np.size(leaf) for leaf in named_leaves(tree).values())


def _companion(leaves: Leaves, name: str, word: str) -> Any:
    """The array beside the kernel `name`, or in a tree like its own, that has `word` in its name."""
    layer = "/" + name.rpartition("/")[0].removeprefix("params/") + "/"
    shape = np.shape(leaves[name])

    def fits(other: str) -> bool:
        sizes = zip(np.shape(leaves[other])[::-1], shape[::-1], strict=False)
        related = other.startswith(name) or layer in f"/{other}"
        return related and word in other.lower() and all(size in (1, whole) for size, whole in sizes)

    found = _nearest([other for other in leaves if other != name and fits(other)], name)
    return found and np.asarray(leaves[found], np.float32)


def dequantise(params: Any) -> tuple[Any, list[str]]:
    """`params` with its 8-bit kernels as floats, and the names of those whose scale was not found."""
    leaves, unscaled = named_leaves(params), []
    integers = [name for name, leaf in leaves.items() if is_matrix(leaf) and leaf.dtype in (np.int8, np.uint8)]
    floats = dict(leaves)
    for name in integers:
        scale, zero = _companion(leaves, name, "scale"), _companion(leaves, name, "zero")
        if zero is None:
            zero = np.median(leaves[name]) if leaves[name].dtype == np.uint8 else 0
        unscaled += [name] * (scale is None)
        kernel = _INTEGERS_INSIDE.sub("", name)
        floats = {each: leaf for each, leaf in floats.items() if not each.startswith(f"{kernel}/")}
        floats[kernel] = (np.asarray(leaves[name], np.float32) - zero) * (1 if scale is None else scale)
    return traverse_util.unflatten_dict(floats, sep="/") if integers else params, unscaled
