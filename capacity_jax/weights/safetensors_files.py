"""Safetensors files. Their library checks the header, and each array is then mapped or rewritten where it lies.

So a copy keeps every other byte, and no more than a part of one array is ever in memory.
"""

import functools
import json
import mmap
import shutil
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors

from capacity_jax.weights.tensors import Tensor, Tensors, Write

_TYPES: dict[str, Any] = {
    **{f"F{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
    **{f"{kind}{bits}": f"<{kind.lower()}{bits // 8}" for kind in "IU" for bits in (8, 16, 32, 64)},
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "BOOL": bool,
    "C64": "<c8",
}


def _layout(path: Path) -> dict[str, tuple[int, np.dtype, tuple[int, ...]]]:
    """Each array's place in the file, type and shape. One of a packed type is seen as its bytes."""
    try:
        with safetensors.safe_open(path, "numpy"), path.open("rb") as file:
            header = json.loads(file.read(size := int.from_bytes(file.read(8), "little")))
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is cut short or damaged ({error}).") from None
    header.pop("__metadata__", None)
    layout = {}
    for name, entry in header.items():
        start, stop = entry["data_offsets"]
        shape = tuple(entry["shape"]) if entry["dtype"] in _TYPES else (stop - start,)
        layout[name] = 8 + size + start, np.dtype(_TYPES.get(entry["dtype"], np.uint8)), shape
    return layout


def _mapped(path: Path, offset: int, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    """The mapping, and the memory of all that was read through it, goes when the array does."""
    with path.open("rb") as file:
        return np.ndarray(shape, dtype, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), offset)


def read_safetensors(path: Path) -> Tensors:
    return {
        name: Tensor(name, shape, dtype, functools.partial(_mapped, path, offset, dtype, shape))
        for name, (offset, dtype, shape) in _layout(path).items()
    }


def copy_safetensors(source: Path, copy: Path) -> Write:
    """Copies a file, and returns the function that changes the copy's arrays. Threads may call it at once."""
    layout = _layout(source)
    shutil.copyfile(source, copy)

    def write(name: str, start: int, values: np.ndarray) -> None:
        offset, dtype, _ = layout[name]
        with copy.open("r+b") as file:
            file.seek(offset + start * dtype.itemsize)
            file.write(np.ascontiguousarray(values, dtype).view(np.uint8).data)

    return write
