"""NumPy arrays, JAX arrays and PyTorch tensors as uint8 pictures, and back to the kind that they were."""

import sys
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np

from hiwl_jax.pixels import describe

Axes = Literal["HW", "HWC", "CHW", "NHW", "NHWC", "NCHW"]
MODES = {1: "L", 3: "RGB", 4: "RGBA"}  # By the number of channels.
_OVERSHOOT = 0.5 / 255  # A float this far outside [0, 1] still rounds to a level.


def _is_tensor(array: Any) -> bool:
    """PyTorch is never imported here: whoever holds a tensor has done that."""
    return isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ()))


def _on_host(array: Any) -> np.ndarray:
    if isinstance(array, jax.core.Tracer):
        raise ValueError("Got an array that JAX is tracing; mark and read outside jit, vmap and grad.")
    if not _is_tensor(array):
        return np.asarray(array)
    torch, tensor = sys.modules["torch"], array.detach().cpu()
    if tensor.dtype == torch.bfloat16:  # PyTorch does not know NumPy's type for it.
        return tensor.view(torch.int16).numpy().view(jnp.bfloat16)
    return tensor.numpy()


def _like(values: np.ndarray, array: Any) -> Any:
    """The inverse of `_on_host`. The values go to the array's devices."""
    if _is_tensor(array):
        torch = sys.modules["torch"]
        bits = torch.from_numpy(values.view(np.int16) if values.dtype == jnp.bfloat16 else values)
        return bits.view(array.dtype).to(array.device)
    return jax.device_put(values, array.sharding) if isinstance(array, jax.Array) else values


def _layouts_that_fit(shape: tuple[int, ...]) -> list[Axes]:
    fitting = (each for each in get_args(Axes) if len(each) == len(shape))
    return [each for each in fitting if "C" not in each or shape[each.index("C")] in MODES]


def _layout_of(values: np.ndarray, stated: Axes | None, is_tensor: bool) -> Axes:
    """No picture is as narrow as its channels are few, so only a first axis of three can have two meanings."""
    fitting = _layouts_that_fit(values.shape)
    if stated is not None:
        if stated not in fitting:
            expected = f"one of {', '.join(fitting)}" if fitting else "2 to 4 axes, and 1, 3 or 4 channels"
            raise ValueError(f"Got the layout {stated!r} for {describe(values)}; expected {expected}.")
        return stated
    if not fitting or (fitting == ["NHW"] and values.shape[-1] < 2 * max(MODES)):
        raise ValueError(
            f"Got a picture as {describe(values)}; expected a file's path or bytes, a Pillow image, "
            "or an array such as (H, W, 3) or (N, 3, H, W), with 1, 3 or 4 channels."
        )
    if fitting[0] == "NHW" or (fitting[0] == "CHW" and len(values) > 1 and not is_tensor):
        colour = 'layout="CHW" for one picture in colour, or ' * (fitting[0] == "CHW")
        raise ValueError(
            f'The axes of {describe(values)} are ambiguous. Pass {colour}layout="NHW" for a batch of grey pictures.'
        )
    return fitting[0]


def _as_levels(floats: np.ndarray) -> np.ndarray:
    """Floats in [0, 1] as unrounded levels out of 255."""
    levels = floats.astype(np.promote_types(floats.dtype, np.float32), order="C")
    low, high = levels.min(), levels.max()
    if not np.isfinite([low, high]).all():
        raise ValueError("Got a picture with NaN or infinity; expected floats in [0, 1].")
    if not -_OVERSHOOT < low <= high < 1 + _OVERSHOOT:
        raise ValueError(
            f"Got floats from {low:.3g} to {high:.3g}; expected [0, 1]. "
            "Convert [-1, 1] with x / 2 + 0.5 and [0, 255] with x / 255, and clip what overshoots."
        )
    return np.multiply(levels, 255, out=levels)


def _rounded(levels: np.ndarray) -> np.ndarray:
    return np.rint(levels).astype(np.uint8)


class Pictures:
    """The picture in an array, or its batch of pictures. Each is converted when it is asked for."""

    def __init__(self, array: Any, layout: Axes | None = None) -> None:
        self._array, self._values = array, _on_host(array)
        self._layout = _layout_of(self._values, layout, _is_tensor(array))
        self._is_float = jnp.issubdtype(self._values.dtype, jnp.floating)
        self._nhwc = self._as_nhwc(self._values)
        self.is_batch = "N" in self._layout
        if not (self._is_float or self._values.dtype == np.uint8) or 0 in self._nhwc.shape[1:]:
            raise ValueError(f"Got a picture as {describe(self._values)}; expected uint8, or floats in [0, 1].")

    def _as_nhwc(self, values: np.ndarray) -> np.ndarray:
        missing = [axis for axis in "NC" if axis not in self._layout]
        axes = [*self._layout, *missing]
        return values[(..., *[None] * len(missing))].transpose([axes.index(axis) for axis in "NHWC"])

    def __len__(self) -> int:
        return len(self._nhwc)

    def __getitem__(self, index: int) -> np.ndarray:
        """One picture as uint8 (H, W, channels)."""
        picture = self._nhwc[index]
        return _rounded(_as_levels(picture)) if self._is_float else np.ascontiguousarray(picture)

    def replaced(self, marked: np.ndarray) -> Any:
        """The array with its only picture replaced."""
        if self._is_float or self._layout == "CHW":
            self.put(copy := self.empty_copy(), 0, marked)
            return self.like_original(copy)
        return self.like_original(marked.reshape(self._values.shape))

    def empty_copy(self) -> np.ndarray:
        """Room for `put` to fill."""
        return np.empty(self._values.shape, self._values.dtype)

    def put(self, copy: np.ndarray, index: int, marked: np.ndarray) -> None:
        """Writes a marked picture into the copy. Floats keep what they held between two levels, and round to it."""
        if self._is_float and copy.itemsize > 2:
            levels = _as_levels(self._nhwc[index])
            levels -= np.rint(levels)
            marked = np.clip(np.add(levels, marked, out=levels), 0, 255, out=levels)
        target = self._as_nhwc(copy)[index]
        target[...] = marked / np.float32(255) if self._is_float else marked

    def like_original(self, copy: np.ndarray) -> Any:
        """The filled copy as the kind of array that was given, on its devices."""
        return _like(copy, self._array)
