"""Straight-through estimators: useful gradients for operations that have none, such as rounding."""

import jax
import jax.numpy as jnp


def with_gradient_of(exact: jax.Array, smooth: jax.Array) -> jax.Array:
    """The value of `exact` with the gradient of `smooth`.

    >>> value, gradient = jax.value_and_grad(lambda x: with_gradient_of(jnp.round(x), x))(2.3)
    >>> float(value), float(gradient)
    (2.0, 1.0)
    """
    return jax.lax.stop_gradient(exact) + (smooth - jax.lax.stop_gradient(smooth))


def quantise(image: jax.Array) -> jax.Array:
    """Clips and rounds to 8 bits. The gradient passes through the rounding but not the clipping."""
    clipped = jnp.clip(image, 0, 1)
    return with_gradient_of(jnp.round(255 * clipped) / 255, clipped)
