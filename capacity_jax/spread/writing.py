"""Adding a mark to a clean model's tensors, a band at a time."""

import collections

import ml_dtypes
import numpy as np

from capacity_jax.spread.clean import find_ties, over_bands
from capacity_jax.spread.coins import Mark, scales
from capacity_jax.weights.tensors import Tensor, Tensors, Write, as_floats, matrix_shape
from watermark_common.keys import derive


def _dithered_to_bfloat16(values: np.ndarray, seed: bytes) -> np.ndarray:
    """Rounds up or down by lot, without bias. Rounding to the nearest would undo each coin under half a step."""
    noise = np.random.default_rng(list(seed)).integers(1 << 16, size=values.shape, dtype=np.uint16)
    return ((values.view(np.uint32) + noise) >> 16).astype(np.uint16).view(ml_dtypes.bfloat16)


def marked_band(mark: Mark, tensor: Tensor, number: int, rows: slice) -> np.ndarray:
    """One band with its coins, in the tensor's own type. Zeros, NaN and infinity stay as they are."""
    stored = tensor.matrix()[rows]
    clean = as_floats(stored)
    row_scales, column_scales = scales(clean * clean)
    coins = mark.coins(tensor.name, number, clean.size)
    coins *= np.tile(mark.signs, clean.size // len(mark.signs) + 1)[: clean.size]
    marked = coins.reshape(clean.shape)
    marked *= np.float32(mark.strengths[tensor.name]) * row_scales[:, None]
    marked *= column_scales
    marked += clean
    if tensor.dtype == ml_dtypes.bfloat16:
        marked = _dithered_to_bfloat16(
            marked, derive(mark.seed, "capacity dither", 16, f"{number} {tensor.name}".encode())
        )
    elif tensor.dtype == np.float16:
        marked = marked.clip(-np.finfo(np.float16).max, np.finfo(np.float16).max)
    marked = marked.astype(tensor.dtype, copy=False)
    return marked if clean.all() else np.where(clean == 0, stored, marked)


def write_mark(mark: Mark, tensors: Tensors, write: Write, progress: bool = False) -> None:
    """Writes the marked form of the mark's tensors, and of all that are tied to them."""
    marked = [tensors[name] for name in mark.strengths]
    others = (tensor for name, tensor in tensors.items() if name not in mark.strengths)
    copies, transposes = collections.defaultdict(list), {}
    for name, (original, transposed) in find_ties([*marked, *others]).items():
        if original in mark.strengths and transposed:
            transposes[name] = original
        else:
            copies[original].append(name)
    held = {name: np.empty(matrix_shape(tensors[name].shape), tensors[name].dtype) for name in transposes.values()}

    def write_band(tensor: Tensor, number: int, rows: slice) -> None:
        values = marked_band(mark, tensor, number, rows)
        for name in (tensor.name, *copies.get(tensor.name, ())):
            write(name, rows.start * values.shape[1], values)
        if tensor.name in held:
            held[tensor.name][rows] = values

    collections.deque(over_bands(write_band, marked, "marking", progress), 0)
    for name, original in transposes.items():
        write(name, 0, held[original].T)
