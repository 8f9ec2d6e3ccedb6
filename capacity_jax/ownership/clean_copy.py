"""The clean model against which a spread key is read: where it is kept, and the check that it is the right one."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import safetensors.numpy

from capacity_jax.spread.clean import fingerprint
from capacity_jax.weights.files import open_checkpoint
from capacity_jax.weights.tensors import Tensor, Tensors, in_memory
from watermark_common.io.files import local_path, write_new


def is_path(model: Any) -> bool:
    return isinstance(model, str | os.PathLike)


def as_clean(model: Any) -> Path | Tensors:
    """A checkpoint's path, or a `Classifier`'s tensors."""
    if is_path(model):
        return local_path(model)
    if not hasattr(model, "params"):
        raise ValueError(f"The model is a {type(model).__name__}; expected a Classifier or the path of a checkpoint.")
    from capacity_jax.weights.trees import named_leaves

    return in_memory(named_leaves(model.params))


def open_clean(model: Any) -> tuple[Path | None, Tensors]:
    """A clean model's tensors, after the path that holds exactly them, if it has one."""
    if not isinstance(clean := as_clean(model), Path):
        return None, clean
    checkpoint = open_checkpoint(clean)
    return checkpoint.path.resolve(), checkpoint.tensors


def checked(
    clean: Path | Tensors | None, shapes: Sequence[tuple[str, tuple[int, ...]]], expected: str, progress: bool
) -> list[Tensor]:
    """The tensors of `clean` that `shapes` names, if their fingerprint is the `expected` one.

    Were any other copy allowed, a claimant could offer a victim's model less the coins. Only the hashed tensors are
    returned, since others could be chosen after the coins, to steer the matching.
    """
    if clean is None or (isinstance(clean, Path) and not clean.exists()):
        was = f", which was at {clean}" if clean else ""
        raise ValueError(f"This key is read against the clean model{was}. Say where it is with --clean.")
    tensors = open_checkpoint(clean).tensors if isinstance(clean, Path) else clean
    found = [tensors[name] for name, shape in shapes if name in tensors and tensors[name].shape == shape]
    if len(found) < len(shapes) or fingerprint(found, progress) != expected:
        which = str(clean) if isinstance(clean, Path) else "That model"
        raise ValueError(f"This key was made for other weights: {which} is not the clean one.")
    return found


def remember(clean: Path | Tensors, digest: str, key_path: Path) -> list[str]:
    """The clean model's path, in full and from the key's folder, so that either or both together may move."""
    if not isinstance(clean, Path):
        arrays = {name: tensor.read() for name, tensor in clean.items()}
        clean = key_path.with_name(f"{key_path.name}.clean-{digest[:12]}.safetensors")
        write_new(clean, safetensors.numpy.save(arrays), overwrite=True, mode=0o600)
    places = [str(clean.resolve())]
    with contextlib.suppress(ValueError):  # On Windows, no relative path leads to another drive.
        places.append(Path(os.path.relpath(places[0], key_path.resolve().parent)).as_posix())
    return places


def recall(places: list[str], key_path: Path) -> Path | None:
    """The first of `remember`'s places that exists, or else the first."""
    paths = [key_path.resolve().parent / place for place in places]
    return next((path for path in paths if path.exists()), next(iter(paths), None))
