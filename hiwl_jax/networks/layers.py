"""Changes of resolution, written as reshapes because their gradients are then cheap on CPU."""

import jax
import jax.numpy as jnp


def _blocks(features: jax.Array, factor: int) -> jax.Array:
    count, height, width, channels = features.shape
    return features.reshape(count, height // factor, factor, width // factor, factor, channels)


def shrink(features: jax.Array, factor: int = 2) -> jax.Array:
    return _blocks(features, factor).mean((2, 4))


def enlarge(features: jax.Array, factor: int = 2) -> jax.Array:
    return jnp.repeat(jnp.repeat(features, factor, 1), factor, 2)


def space_to_depth(features: jax.Array, factor: int = 2) -> jax.Array:
    blocks = _blocks(features, factor).swapaxes(2, 3)
    return blocks.reshape(*blocks.shape[:3], -1)


def depth_to_space(features: jax.Array, factor: int = 2) -> jax.Array:
    count, height, width, _ = features.shape
    blocks = features.reshape(count, height, width, factor, factor, -1).swapaxes(2, 3)
    return blocks.reshape(count, height * factor, width * factor, -1)
