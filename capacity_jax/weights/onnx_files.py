"""The weights in an ONNX file, read by the `onnx` package. The graph is never run."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from capacity_jax.weights.tensors import Tensor, Tensors
from watermark_common.extras import import_extra


def _graphs(graph: Any) -> Iterator[Any]:
    """A graph, and those in its branches and loops."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _unpacked(packed: np.ndarray, bits: int) -> np.ndarray:
    """The numbers of `bits` bits in each byte, lowest first."""
    numbers = packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    return numbers.reshape(*packed.shape[:-1], -1).astype(np.float32)


def _in_blocks(stored: Any, inputs: list[str], sizes: dict[str, int]) -> np.ndarray:
    """The weights of a `MatMulNBits` node: rows of packed blocks, each with a scale and perhaps a zero point."""
    rows, bits = sizes["N"], sizes.get("bits", 4)
    numbers = _unpacked(stored(inputs[1]).reshape(rows, -1), bits).reshape(rows, -1, sizes["block_size"])
    zeros: Any = 2 ** (bits - 1)
    if inputs[3:] and inputs[3]:
        zeros = stored(inputs[3]).reshape(rows, -1)
        zeros = (_unpacked(zeros, bits) if zeros.dtype == np.uint8 else zeros)[:, : numbers.shape[1], None]
    return ((numbers - zeros) * stored(inputs[2]).reshape(rows, -1, 1)).reshape(rows, -1)[:, : sizes["K"]]


def _less_zero_point(stored: Any, names: list[str], sizes: dict[str, int]) -> np.ndarray:
    """Integers as floats, for a zero point and scale that hold for the whole array, an axis of it, or blocks."""
    weights, zero_point, scale = names
    values = stored(weights).astype(np.float32)

    def spread(name: str, neutral: float) -> Any:
        part, axis = stored(name).astype(np.float32) if name else np.float32(neutral), sizes["axis"]
        if sizes.get("block_size") and name:
            return np.repeat(part, sizes["block_size"], axis).take(range(values.shape[axis]), axis)
        return part.reshape(-1, *[1] * (values.ndim - axis % values.ndim - 1))

    return (values - spread(zero_point, 0)) * spread(scale, 1)


def read_onnx(path: Path) -> Tensors:
    onnx = import_extra("onnx", "onnx", "Reading an ONNX file")
    try:
        graphs = list(_graphs(onnx.load(path, "protobuf", load_external_data=False).graph))
    except Exception as error:  # Protobuf's errors have no common base but this.
        raise ValueError(f"{path} is cut short or damaged; expected an ONNX model.") from error
    nodes = [node for graph in graphs for node in graph.node]
    protos = {proto.name: proto for graph in graphs for proto in graph.initializer}
    protos |= {node.output[0]: node.attribute[0].t for node in nodes if node.op_type == "Constant"}
    protos = {name: proto for name, proto in protos.items() if proto.data_type}

    def stored(name: str) -> np.ndarray:
        (proto := onnx.TensorProto()).CopyFrom(protos[name])  # Data from a file beside it would stay in the original.
        return onnx.numpy_helper.to_array(proto, str(path.parent))

    readers = {name: (tuple(proto.dims), functools.partial(stored, name)) for name, proto in protos.items()}
    for node in nodes:
        inputs, sizes = [*node.input, "", "", ""], {each.name: each.i for each in node.attribute}
        if node.op_type == "MatMulNBits" and inputs[1] in protos:
            readers[inputs[1]] = (sizes["N"], sizes["K"]), functools.partial(_in_blocks, stored, inputs, sizes)
            continue
        # The places of the weights, their zero point and their scale among the inputs. Matching needs no plain scale.
        places = {"DequantizeLinear": (0, 2, 1), "MatMulInteger": (1, 3, -1), "ConvInteger": (1, 3, -1)}
        places |= {"QLinearMatMul": (3, 5, -1), "QLinearConv": (3, 5, -1)}
        names = [inputs[at] for at in places.get(node.op_type, ())]
        if names and all(name in protos for name in names if name) and len(protos[names[0]].dims) > 1:
            sizes.setdefault("axis", 0 if "Conv" in node.op_type else 1)
            readers[names[0]] = readers[names[0]][0], functools.partial(_less_zero_point, stored, names, sizes)

    @functools.lru_cache(maxsize=2)
    def read(name: str) -> np.ndarray:
        return readers[name][1]().astype(np.float32, copy=False)

    return {
        name: Tensor(name, shape, np.dtype(np.float32), functools.partial(read, name))
        for name, (shape, _) in readers.items()
        if len(shape) > 1 and protos[name].data_type != onnx.TensorProto.STRING
    }
