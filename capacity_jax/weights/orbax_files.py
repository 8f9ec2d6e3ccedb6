"""Orbax checkpoints as owners and suspects save them: one tree, a manager's steps, or several items of a step."""

import re
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from watermark_common.io.files import new_folder
from watermark_common.training.checkpoints import forget_paths


def _latest_step(folder: Path, inside: list[Path]) -> Path | None:
    """Steps are numbered folders with one prefix. A step's own items may be numbered too, as `opt_1` is."""
    saved = [path for path in inside if any(path.glob("_*METADATA")) or any(path.glob("*/_METADATA"))]
    numbered = {path: found for path in saved if (found := re.fullmatch(r"(\w+_)?(\d+)", path.name))}
    prefixes = {found[1] for found in numbered.values()}
    only_steps = len(numbered) == len(saved) or prefixes == {None}
    if (folder / "_CHECKPOINT_METADATA").exists() or len(prefixes) != 1 or not only_steps:
        return None
    return max(numbered, key=lambda path: int(numbered[path][2]))


def tree_folders(folder: Path) -> list[Path]:
    """The saved trees in `folder`, or in its latest step."""
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is not a folder; expected an Orbax checkpoint.")
    if (folder / "_METADATA").exists():
        return [folder]
    inside = sorted(path for path in folder.iterdir() if path.is_dir() and "orbax-checkpoint-tmp" not in path.name)
    if step := _latest_step(folder, inside):
        return tree_folders(step)
    if not (trees := [path for path in inside if (path / "_METADATA").exists()]):
        raise ValueError(f"{folder} holds no Orbax checkpoint.")
    return trees


def weights_folder(folder: Path) -> Path:
    """The one tree in `folder` that is an owner's model."""
    trees = tree_folders(folder)
    trees = [path for path in trees if path.name == "params"] or trees
    if len(trees) > 1:
        raise ValueError(f"{folder} holds {', '.join(path.name for path in trees)}; name the folder with the weights.")
    return trees[0]


def _how_to_restore(stored: Any) -> ocp.RestoreArgs:
    if isinstance(stored, ocp.metadata.StringMetadata | ocp.metadata.ScalarMetadata):
        return ocp.RestoreArgs()
    if stored.dtype == np.uint32:  # It may be a typed PRNG key, which only a JAX array can be.
        return ocp.ArrayRestoreArgs(sharding=jax.sharding.SingleDeviceSharding(jax.local_devices()[0]))
    return ocp.RestoreArgs(restore_type=np.ndarray)


def read_tree(folder: Path) -> Any:
    """One saved tree, on the host, whatever devices saved it."""
    try:
        with ocp.PyTreeCheckpointer() as reader:
            # The checkpointer's own `metadata` warns about every tree that is an item of a step.
            layout = reader.handler.metadata(folder.resolve()).tree
            return jax.device_get(reader.restore(folder.resolve(), restore_args=jax.tree.map(_how_to_restore, layout)))
    except Exception as error:  # Orbax and TensorStore raise many kinds, including plain Exception.
        raise ValueError(f"{folder} cannot be read; expected a whole Orbax checkpoint of arrays.") from error


def read_all_trees(folder: Path) -> Any:
    """The tree in `folder`, or if it holds several, all of them under their names."""
    trees = {path.name: read_tree(path) for path in tree_folders(folder)}
    return trees if len(trees) > 1 else trees.popitem()[1]


def write_tree(folder: Path, tree: Any) -> None:
    with new_folder(folder) as partial, ocp.PyTreeCheckpointer() as writer:
        writer.save(partial, jax.device_get(tree), force=True)
        forget_paths(partial)
