"""The models that ship in `weights/`.

They are ordinary Orbax checkpoints. Importing Orbax would add a tenth to every command's start, so they are read here
with TensorStore, the library beneath it. That is safe for these few files, which the tests also open with Orbax.
"""

import json
from pathlib import Path
from typing import Any

import tensorstore
from flax import traverse_util

_FOLDER = Path(__file__).parent / "weights"


def shipped_names() -> list[str]:
    return sorted(path.name for path in _FOLDER.iterdir() if path.is_dir())


def shipped_folder(name: str) -> Path:
    return _FOLDER / name


def stored_settings(folder: Path) -> dict[str, Any]:
    """The settings of any checkpoint's latest step. Orbax would start JAX to read them, which must wait for a fork."""
    steps = [int(path.name) for path in folder.iterdir() if path.name.isdecimal() and path.is_dir()]
    if not steps:
        raise FileNotFoundError(f"{folder} holds no checkpoint; expected a folder with numbered steps inside.")
    try:
        return dict(json.loads((folder / f"{max(steps)}/settings/metadata").read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise ValueError(
            f"Step {max(steps)} in {folder} has no readable 'settings'; expected a whole checkpoint."
        ) from error


def shipped_params(name: str) -> dict[str, Any]:
    """A shipped model's weights, as nested dictionaries of NumPy arrays."""
    step = _FOLDER / name / "0"
    leaves = json.loads((step / "params/_METADATA").read_bytes())["tree_metadata"].values()
    paths = [tuple(part["key"] for part in leaf["key_metadata"]) for leaf in leaves]
    store = tensorstore.KvStore.open(
        {"driver": "ocdbt", "base": {"driver": "file", "path": f"{step}/params/"}}
    ).result()
    opening = {path: tensorstore.open({"driver": "zarr"}, kvstore=store / f"{'.'.join(path)}/") for path in paths}
    reading = {path: array.result().read() for path, array in opening.items()}
    return traverse_util.unflatten_dict({path: array.result() for path, array in reading.items()})
