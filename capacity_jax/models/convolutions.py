"""A model's convolutions as matrix products, where a CPU runs those faster. Outputs change only by float32 rounding.

XLA's own convolution is slow on a CPU for few channels, small maps and gradients, and slower still under `vmap`. The
forms for classifiers put the batch after the rows and columns, so XLA needs no transposition between layers.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun

Pairs = tuple[tuple[int, int], ...]
_NHWC = jax.lax.conv_dimension_numbers((1,) * 4, (1,) * 4, ("NHWC", "HWIO", "NHWC"))
_NODES = 0, 1, -1, 2, -0.5  # Small and far apart, which keeps rounding small.
_TILE = 4
_MOST_CHANNELS, _MOST_SIDE = 4, 32  # For patches. A larger picture would be cut into too many slices to compile.
_LARGEST_MAP = 8  # For Winograd's form, whose transforms here are dense along each side.


def on_cpu() -> bool:
    """Whether programs are being traced for a CPU."""
    return jax.default_backend() == "cpu"


def _by_patches(strides: tuple[int, int], padding: Pairs, images: jax.Array, kernel: jax.Array) -> jax.Array:
    """One product of the kernel with all patches, which are cut as runs of adjacent values."""
    height, width, channels, filters = kernel.shape
    padded = jnp.pad(images, ((0, 0), *padding, (0, 0)))
    count, rows, columns, _ = padded.shape
    # The barrier keeps XLA from working out the input again for each slice.
    lines = jax.lax.optimization_barrier(padded.reshape(count, rows, -1))
    lefts, tops = range(0, columns - width + 1, strides[1]), range(0, rows - height + 1, strides[0])
    run = width * channels
    strips = jnp.stack([lines[..., left * channels :][..., :run] for left in lefts]).reshape(len(lefts), count, -1)
    patches = jnp.stack([strips[..., top * run : (top + height) * run] for top in tops])
    outputs = patches.reshape(-1, height * run) @ kernel.reshape(-1, filters)
    return outputs.reshape(len(tops), len(lefts), count, filters).transpose(2, 0, 1, 3)


def _by_blocks(images: jax.Array, kernel: jax.Array) -> jax.Array:
    """A transposed convolution whose stride is its size, so that each position becomes a block of its own."""
    blocks = jnp.einsum("nhwc,ijcf->nhiwjf", images, kernel[::-1, ::-1])
    return blocks.reshape(len(images), images.shape[1] * len(kernel), -1, kernel.shape[-1])


def _transforms(side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Lavin and Gray's Bᵀ, G and Aᵀ along one axis, as (nodes, tiles, side), (nodes, 3) and (side, nodes, tiles)."""
    tile = min(side, _TILE)
    tiles = math.ceil(side / tile)

    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(_NODES[: tile + 1], count, increasing=True), np.eye(count)[-1]])

    into, back = np.zeros((tile + 2, tiles, tiles * tile + 2)), np.zeros((tiles * tile, tile + 2, tiles))
    for at in range(tiles):
        into[:, at, at * tile : (at + 1) * tile + 2] = np.linalg.inv(powers(tile + 2)).T
        back[at * tile : (at + 1) * tile, :, at] = powers(tile).T
    return into[..., 1 : side + 1], powers(3), back[:side]


def _by_winograd(images: jax.Array, kernel: jax.Array) -> jax.Array:
    """A padded 3 x 3 convolution by minimal filtering, which takes 36 products for each 4 x 4 tile in place of 144."""
    count, rows, columns, channels = images.shape
    (down, row_taps, up), (across, column_taps, back) = _transforms(rows), _transforms(columns)
    nodes, tiles, _ = down.shape

    def product(matrix: np.ndarray, array: jax.Array, *batch: int) -> jax.Array:
        matrix = matrix.reshape(-1, matrix.shape[-1]).astype(np.float32)
        return jnp.broadcast_to(matrix, (*batch, *matrix.shape)) @ array.reshape(*batch, matrix.shape[1], -1)

    # Each row of tiles is transformed alike. Doing all in one product leaves the nodes ahead of the tiles.
    across = np.einsum("buw,ts->btusw", across, np.eye(tiles)).reshape(-1, tiles * columns)
    back = np.einsum("wbu,ts->swbtu", back, np.eye(tiles)).reshape(tiles * columns, -1)
    filters = product(np.kron(row_taps, column_taps), kernel).reshape(-1, *kernel.shape[2:])
    spectra = product(across, product(down, images.transpose(1, 2, 0, 3)), nodes).reshape(len(filters), -1, channels)
    outputs = product(up.reshape(rows, -1), product(back, spectra @ filters, nodes))
    return outputs.reshape(rows, columns, count, -1).transpose(2, 0, 1, 3)


def _quicker_form(equation: Any) -> Callable[[jax.Array, jax.Array], jax.Array] | None:
    params = equation.params
    if equation.primitive is not jax.lax.conv_general_dilated_p or params["dimension_numbers"] != _NHWC:
        return None
    images, kernel, outputs = (each.aval for each in (*equation.invars, *equation.outvars))
    strides, padding, size = params["window_strides"], params["padding"], kernel.shape[:2]
    factors = {*params["rhs_dilation"], params["feature_group_count"], params["batch_group_count"]}
    in_float32 = all(each.dtype == np.float32 and each.size for each in (images, kernel, outputs))
    if factors != {1} or np.min(padding) < 0 or not in_float32:
        return None
    if params["lhs_dilation"] != (1, 1):
        whole = tuple((side - 1, side - 1) for side in size)
        return _by_blocks if (params["lhs_dilation"], strides, padding) == (size, (1, 1), whole) else None
    side = max(outputs.shape[1:3])
    if kernel.shape[2] <= _MOST_CHANNELS and side <= _MOST_SIDE:
        return functools.partial(_by_patches, strides, padding)
    usual = (size, strides, padding) == ((3, 3), (1, 1), ((1, 1), (1, 1)))
    return _by_winograd if usual and side <= _LARGEST_MAP else None


def _rewritten(program: Any) -> Any:
    """A closed jaxpr in which each convolution that has a quicker form calls that."""

    def rewrite(equation: Any) -> Any:
        params = equation.params
        if equation.primitive.name == "jit":
            inner = _rewritten(params["jaxpr"])
            return equation if inner is params["jaxpr"] else equation.replace(params=params | {"jaxpr": inner})
        if (form := _quicker_form(equation)) is None:
            return equation
        shapes = (jax.ShapeDtypeStruct(each.aval.shape, each.aval.dtype) for each in equation.invars)
        (call,) = jax.make_jaxpr(jax.jit(form))(*shapes).eqns
        return call.replace(invars=equation.invars, outvars=equation.outvars)

    equations = [rewrite(each) for each in program.eqns]
    if all(map(operator.is_, equations, program.eqns, strict=False)):
        return program  # JAX then reuses what it has worked out for this very object.
    return program.replace(jaxpr=program.jaxpr.replace(eqns=equations))


def run_quickly(function: Callable[[], Any]) -> Any:
    """The arrays that `function` returns. On a CPU, its convolutions take their quickest form.

    >>> images, kernel = np.ones((1, 4, 4, 3), np.float32), np.ones((2, 2, 3, 1), np.float32)
    >>> layout = "NHWC", "HWIO", "NHWC"
    >>> run_quickly(lambda: jax.lax.conv_general_dilated(images, kernel, (2, 2), "VALID", None, None, layout)).ravel()
    Array([12., 12., 12., 12.], dtype=float32)
    """
    if not on_cpu():
        return function()
    program, shapes = jax.make_jaxpr(function, return_shape=True)()
    return jax.tree.unflatten(jax.tree.structure(shapes), jaxpr_as_fun(_rewritten(program))())
