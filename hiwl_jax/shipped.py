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


def shipped_settings(name: str) -> dict[str, Any]:
    return json.loads((_FOLDER / name / "0/settings/metadata").read_bytes())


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
