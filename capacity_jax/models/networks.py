"""Reference networks for 32 x 32 pictures. Both take floats in [0, 1], and run in inference mode by default."""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike


class ReferenceNetwork(nn.Module, kw_only=True):
    """What the reference networks share, and what training sets on them.

    Attributes:
        dtype: The type that convolutions and dense layers compute in. By default it is that of their inputs.
        axis_name: The axis of devices over which BatchNorm takes its statistics.
    """

    dtype: DTypeLike | None = None
    axis_name: str | None = None

    @nn.nowrap
    def _convolve(
        self, x: jax.Array, width: int, size: int, stride: int = 1, *, train: bool, gain: float = 1
    ) -> jax.Array:
        x = nn.Conv(width, (size, size), stride, use_bias=False, dtype=self.dtype)(x)
        return nn.BatchNorm(
            not train, momentum=0.9, scale_init=nn.initializers.constant(gain), axis_name=self.axis_name
        )(x)


def _halve(x: jax.Array) -> jax.Array:
    """Max pooling. `nn.max_pool`'s gradient is slower on a CPU, and `max`'s is NaN if XLA recomputes x inexactly."""
    count, height, width, channels = x.shape
    blocks = x.reshape(count, height // 2, 2, width // 2, 2, channels)
    rows = jnp.maximum(blocks[:, :, 0], blocks[:, :, 1])
    return jnp.maximum(rows[:, :, :, 0], rows[:, :, :, 1])


class SmallResNet(ReferenceNetwork):
    """A strided stem, then a convolution and a residual one at each further width. Small enough for a CPU."""

    classes: int = 10
    widths: tuple[int, ...] = (32, 64, 128)

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        convolve = functools.partial(self._convolve, train=train)
        x = nn.relu(convolve(4 * images - 2, self.widths[0], 4, 2))
        for width in self.widths[1:]:
            x = nn.relu(convolve(_halve(x), width, 3))
            x += nn.relu(convolve(x, width, 3))
        return nn.Dense(self.classes, dtype=self.dtype)(x.mean((1, 2)))


class ResNet50(ReferenceNetwork):
    """ResNet-50 (He et al.) in its CIFAR form: a 3 x 3 stem and no pooling before the first stage."""

    classes: int = 10

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        convolve = functools.partial(self._convolve, train=train)
        x = nn.relu(convolve(4 * images - 2, 64, 3))
        for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
            for block in range(blocks):
                stride = 2 if block == 0 and width > 64 else 1
                branch = nn.relu(convolve(nn.relu(convolve(x, width, 1)), width, 3, stride))
                branch = convolve(branch, 4 * width, 1, gain=0.1)
                x = nn.relu(branch + (convolve(x, 4 * width, 1, stride) if block == 0 else x))
        return nn.Dense(self.classes, dtype=self.dtype)(jnp.mean(x, (1, 2)))


NETWORKS: dict[str, Callable[[int], ReferenceNetwork]] = {
    "tiny": functools.partial(SmallResNet, widths=(8, 16)),
    "narrow": functools.partial(SmallResNet, widths=(16, 32, 64)),
    "small": SmallResNet,
    "resnet50": ResNet50,
}
