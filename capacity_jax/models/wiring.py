"""How a model's arrays connect, read from its traced program: which axes index the same hidden neurons."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Hashable, Iterable
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal
from scipy.cluster.hierarchy import DisjointSet

from capacity_jax.models.classifier import Classifier
from capacity_jax.weights.trees import named_leaves

Axis = tuple[str, int]
Axes = list[Hashable]

_FIXED = "fixed"  # Joined to every axis whose order matters.
_ELEMENTWISE = frozenset({
    "abs", "add", "add_any", "and", "clamp", "convert_element_type", "copy", "div", "eq", "erf", "erfc", "exp", "expm1",
    "ge", "gt", "integer_pow", "le", "log", "log1p", "logistic", "lt", "max", "min", "mul", "ne", "neg", "not", "or",
    "pow", "rsqrt", "select_n", "sign", "sqrt", "square", "stop_gradient", "sub", "tanh",
})  # fmt: skip
_CALLS = frozenset({"checkpoint", "closed_call", "custom_jvp_call", "custom_vjp_call", "jit", "pjit", "remat2"})


@dataclasses.dataclass(frozen=True)
class Wiring:
    """`order` names the arrays that the model uses, first used first.

    Each of `groups` lists the axes that index one set of neurons: reorder them all alike, and no output changes.
    Operations that are not understood fix their axes, so a group may be missed but is never wrong.
    """

    order: tuple[str, ...]
    groups: tuple[tuple[Axis, ...], ...]


class _Tracer:
    def __init__(self) -> None:
        self.sets, self.counter = DisjointSet([_FIXED]), itertools.count()
        self.used: dict[str, None] = {}

    def fresh(self, count: int) -> Axes:
        axes: Axes = [next(self.counter) for _ in range(count)]
        for axis in axes:
            self.sets.add(axis)
        return axes

    def join(self, pairs: Iterable[tuple[Hashable, Hashable]]) -> None:
        for first, second in pairs:
            self.sets.merge(first, second)

    def fix(self, axes: Iterable[Hashable]) -> None:
        self.join((axis, _FIXED) for axis in axes)

    def run(self, jaxpr: Any, arguments: list[Axes], names: list[str | None]) -> list[Axes]:
        jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
        known = dict(zip(jaxpr.invars, arguments, strict=True))
        named = dict(zip(jaxpr.invars, names, strict=True))

        def axes_of(var: Any) -> Axes:
            return [_FIXED] * var.aval.ndim if isinstance(var, Literal) or var not in known else known[var]

        for equation in jaxpr.eqns:
            inputs = [axes_of(var) for var in equation.invars]
            leaves = [None if isinstance(var, Literal) else named.get(var) for var in equation.invars]
            if equation.primitive.name in _CALLS:
                outputs = self.run(equation.params.get("jaxpr") or equation.params["call_jaxpr"], inputs, leaves)
            elif equation.primitive.name == "scan":
                outputs = self.scan(equation, inputs, leaves)
            else:
                self.used.update(dict.fromkeys(filter(None, leaves)))
                outputs = [self.fresh(var.aval.ndim) for var in equation.outvars]
                self.connect(equation, inputs, outputs)
            known.update(zip(equation.outvars, outputs, strict=True))
        return [axes_of(var) for var in jaxpr.outvars]

    def scan(self, equation: Any, inputs: list[Axes], names: list[str | None]) -> list[Axes]:
        """Layers that `nn.scan` stacks share their groups: each step is reordered alike."""
        body = equation.params["jaxpr"]
        unstacked, carried = (
            sum(outer.aval.ndim == inner.aval.ndim for outer, inner in zip(*pair, strict=True))
            for pair in ((equation.invars, body.invars), (equation.outvars, body.outvars))
        )
        whole, stacked, constants = inputs[:unstacked], inputs[unstacked:], unstacked - carried
        self.fix(axes[0] for axes in stacked)
        outputs = self.run(body, whole + [axes[1:] for axes in stacked], names)
        for before, after in zip(whole[constants:], outputs, strict=False):
            self.join(zip(before, after, strict=True))
        return outputs[:carried] + [[_FIXED, *axes] for axes in outputs[carried:]]

    def connect(self, equation: Any, inputs: list[Axes], outputs: list[Axes]) -> None:
        name, params, output = equation.primitive.name, equation.params, next(iter(outputs), [])
        shapes = [var.aval.shape for var in equation.invars]
        pairs: list[tuple[Hashable, Hashable]] = []
        if name in _ELEMENTWISE:
            for axes, shape in zip(inputs, shapes, strict=True):
                pairs += [(axis, same) for axis, same, size in zip(axes, output, shape, strict=False) if size > 1]
            return self.join(pairs)
        if name == "broadcast_in_dim":
            targets = zip(inputs[0], params["broadcast_dimensions"], shapes[0], strict=True)
            return self.join((axis, output[target]) for axis, target, size in targets if size > 1)
        if name in ("reduce_sum", "reduce_max", "reduce_min"):
            kept = [axis for place, axis in enumerate(inputs[0]) if place not in params["axes"]]
            return self.join(zip(kept, output, strict=True))
        if name == "transpose":
            pairs = [(inputs[0][source], axis) for source, axis in zip(params["permutation"], output, strict=True)]
        elif name in ("reshape", "squeeze") and (name == "squeeze" or params["dimensions"] is None):
            before, after = _places(inputs[0], shapes[0]), _places(output, equation.outvars[0].aval.shape)
            pairs = [(before[place], after[place]) for place in before.keys() & after.keys()]
        elif name == "dot_general":
            pairs = _product_pairs(inputs, output, params["dimension_numbers"])
        elif name == "conv_general_dilated" and params["feature_group_count"] == params["batch_group_count"] == 1:
            (image, kernel), (image_spec, kernel_spec, output_spec) = inputs, params["dimension_numbers"]
            pairs = [(image[image_spec[1]], kernel[kernel_spec[1]]), (kernel[kernel_spec[0]], output[output_spec[1]])]
        elif name in ("reduce_window_sum", "reduce_window_max"):
            windows = zip(params["window_dimensions"], params["window_strides"], params["padding"], strict=True)
            pairs = [(inputs[0][at], output[at]) for at, window in enumerate(windows) if window == (1, 1, (0, 0))]
        elif name == "slice":
            sizes = zip(shapes[0], equation.outvars[0].aval.shape, strict=True)
            pairs = [(inputs[0][at], output[at]) for at, (whole, part) in enumerate(sizes) if whole == part]
        elif name == "gather":  # An embedding's lookup keeps the axes that it takes whole.
            numbers, sizes = params["dimension_numbers"], params["slice_sizes"]
            dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
            offsets = zip((at for at in range(len(sizes)) if at not in dropped), numbers.offset_dims, strict=True)
            pairs = [(inputs[0][at], output[to]) for at, to in offsets if sizes[at] == shapes[0][at]]
        elif name == "pad":
            edges = enumerate(params["padding_config"])
            pairs = [(inputs[0][at], output[at]) for at, edge in edges if not any(edge)]
        self.join(pairs)
        return self.fix(set(itertools.chain(*inputs, *outputs)) - set(itertools.chain(*pairs)))


def _places(axes: Axes, shape: tuple[int, ...]) -> dict[tuple[int, int], Hashable]:
    """A reshape keeps an axis whole if it has the same size, and as many elements before it."""
    return {(math.prod(shape[:at]), shape[at]): axis for at, axis in enumerate(axes)}


def _product_pairs(inputs: list[Axes], output: Axes, numbers: Any) -> list[tuple[Hashable, Hashable]]:
    (left, right), ((left_summed, right_summed), (left_batch, right_batch)) = inputs, numbers
    shared = zip((*left_summed, *left_batch), (*right_summed, *right_batch), strict=True)
    kept = [left[at] for at in left_batch]
    kept += [axis for at, axis in enumerate(left) if at not in (*left_summed, *left_batch)]
    kept += [axis for at, axis in enumerate(right) if at not in (*right_summed, *right_batch)]
    return [(left[first], right[second]) for first, second in shared] + list(zip(kept, output, strict=True))


def trace_wiring(model: Classifier, inputs: np.ndarray) -> Wiring:
    leaves, tracer = named_leaves(model.params), _Tracer()
    axes = {name: tracer.fresh(np.ndim(leaf)) for name, leaf in leaves.items()}
    program = jax.make_jaxpr(Classifier.as_written)(model, inputs)
    (logits,) = tracer.run(program, [*axes.values(), [_FIXED] * inputs.ndim], [*leaves, None])
    tracer.fix(logits)
    groups = collections.defaultdict(list)
    for name in tracer.used:
        for at, axis in enumerate(axes[name]):
            if np.shape(leaves[name])[at] > 1 and not tracer.sets.connected(axis, _FIXED):
                groups[tracer.sets[axis]].append((name, at))
    return Wiring(tuple(tracer.used), tuple(map(tuple, groups.values())))


def reorder(leaves: dict[str, Any], group: tuple[Axis, ...], order: np.ndarray) -> dict[str, Any]:
    """The named arrays, with one group's neurons taken in `order`."""
    leaves = dict(leaves)
    for name, axis in group:
        leaves[name] = np.take(np.asarray(leaves[name]), order, axis)
    return leaves


def neuron_rows(kernel: Any, axis: int) -> np.ndarray:
    """A row of weights for each neuron along `axis`."""
    kernel = np.asarray(kernel, np.float32)
    return np.moveaxis(kernel, axis, 0).reshape(kernel.shape[axis], -1)
