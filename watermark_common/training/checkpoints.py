"""Orbax checkpoints: a folder for each step, holding JSON `settings` and named trees of arrays.

Trees are saved as NumPy arrays, so a checkpoint restores on any number and kind of devices.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp

_STEPS_KEPT = 2


def latest_step(folder: Path) -> int | None:
    """The number of the last whole checkpoint in `folder`, or None."""
    return max(ocp.utils.checkpoint_steps(folder.resolve()), default=None) if folder.is_dir() else None


def refuse_existing(folder: Path) -> None:
    """Raises FileExistsError if `folder` holds a checkpoint."""
    if latest_step(folder) is not None:
        raise FileExistsError(f"{folder} already holds a checkpoint; expected a new folder.")


def save(folder: Path, step: int, settings: dict[str, Any], **trees: Any) -> None:
    """Writes a step's settings and trees, and deletes all but the last two steps."""
    items = {name: ocp.args.StandardSave(jax.device_get(tree)) for name, tree in trees.items()}
    options = ocp.CheckpointManagerOptions(max_to_keep=_STEPS_KEPT, enable_async_checkpointing=False)
    with ocp.CheckpointManager(folder.resolve(), options=options) as manager:
        manager.save(step, args=ocp.args.Composite(settings=ocp.args.JsonSave(settings), **items))
    forget_paths(folder / str(step))


def forget_paths(folder: Path) -> None:
    """Empties Orbax's completion markers. It needs only that they exist, and they hold the local path."""
    for marker in folder.rglob("commit_success.txt"):
        marker.write_bytes(b"")


def _restore(folder: Path, name: str, how: Any) -> Any:
    step = latest_step(folder)
    if step is None:
        raise FileNotFoundError(f"{folder} holds no checkpoint; expected a folder with numbered steps inside.")
    options = ocp.CheckpointManagerOptions(create=False)
    try:
        with ocp.CheckpointManager(folder.resolve(), options=options) as manager:
            return manager.restore(step, args=ocp.args.Composite(**{name: how}))[name]
    except Exception as error:  # Orbax and TensorStore raise many kinds, including plain Exception.
        raise ValueError(f"Step {step} in {folder} has no readable {name!r}; expected a whole checkpoint.") from error


def restore_settings(folder: Path) -> dict[str, Any]:
    """The settings of the latest step."""
    return _restore(folder, "settings", ocp.args.JsonRestore())


def restore_tree(folder: Path, name: str, like: Any = None) -> Any:
    """Reads one tree of the latest step: as nested dictionaries, or with the structure of `like`."""
    return _restore(folder, name, ocp.args.StandardRestore(jax.device_get(like)))


def kept_arrays(folder: Path | None, make: Callable[[], Any]) -> Any:
    """The tree in `folder`, which `make` gives if it is not there yet."""
    if folder is None:
        return make()
    if latest_step(folder) is None:
        save(folder, 0, {}, arrays=make())
    return restore_tree(folder, "arrays")
