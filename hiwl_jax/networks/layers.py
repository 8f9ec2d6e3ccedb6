"""Layers that the networks share. Changes of resolution are written as reshapes, whose gradients are cheap on CPU."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

Layer = Callable[[jax.Array], jax.Array]


def layers_in(dtype: DTypeLike) -> tuple[Callable[..., Layer], Callable[..., Layer]]:
    """Makers of dense layers and of 3 x 3 convolutions that multiply in `dtype`, and return float32."""

    def make(kind: Callable[..., Layer], width: int, **options: Any) -> Layer:
        layer = kind(width, dtype=dtype, **options)
        return lambda features: layer(features).astype(jnp.float32)

    return functools.partial(make, nn.Dense), functools.partial(make, nn.Conv, kernel_size=(3, 3))


def _blocks(features: jax.Array, factor: int) -> jax.Array:
    count, height, width, channels = features.shape
    return features.reshape(count, height // factor, factor, width // factor, factor, channels)


def shrink(features: jax.Array, factor: int = 2) -> jax.Array:
    """Average pooling: (N, H, W, C) to (N, H / factor, W / factor, C)."""
    return _blocks(features, factor).mean((2, 4))


def enlarge(features: jax.Array, factor: int = 2) -> jax.Array:
    """Nearest-neighbour upsampling: (N, H, W, C) to (N, H * factor, W * factor, C)."""
    return jnp.repeat(jnp.repeat(features, factor, 1), factor, 2)


def space_to_depth(features: jax.Array, factor: int = 2) -> jax.Array:
    """Moves each block of pixels into the channels: (N, H, W, C) to (N, H / factor, W / factor, C * factor²)."""
    blocks = _blocks(features, factor).swapaxes(2, 3)
    return blocks.reshape(*blocks.shape[:3], -1)


def depth_to_space(features: jax.Array, factor: int = 2) -> jax.Array:
    """The inverse of `space_to_depth`, also known as pixel shuffle."""
    count, height, width, _ = features.shape
    blocks = features.reshape(count, height, width, factor, factor, -1).swapaxes(2, 3)
    return blocks.reshape(count, height * factor, width * factor, -1)
