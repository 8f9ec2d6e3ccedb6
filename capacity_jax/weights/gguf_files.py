"""The weights in a GGUF file, read and dequantised by llama.cpp's own `gguf` package."""

import functools
from pathlib import Path

import numpy as np

from capacity_jax.weights.tensors import Tensor, Tensors
from watermark_common.extras import import_extra


def read_gguf(path: Path) -> Tensors:
    gguf = import_extra("gguf", "gguf", "Reading a GGUF file")
    try:
        stored = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    except (ValueError, IndexError, KeyError) as error:
        raise ValueError(f"{path} is cut short or damaged; expected a GGUF model.") from error
    shapes = {name: tuple(tensor.shape[::-1].tolist()) for name, tensor in stored.items()}

    @functools.lru_cache(maxsize=2)
    def read(name: str) -> np.ndarray:
        tensor = stored[name]
        try:
            return gguf.dequantize(tensor.data, tensor.tensor_type).reshape(shapes[name])
        except NotImplementedError:
            raise ValueError(f"{path} holds {tensor.tensor_type.name} arrays, which `gguf` cannot decode.") from None

    return {name: Tensor(name, shapes[name], np.dtype(np.float32), functools.partial(read, name)) for name in stored}
