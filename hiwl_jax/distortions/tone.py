"""Distortions of tone and colour. None clips: the mix does that after each one."""

import dm_pix
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hiwl_jax.colour import LUMA


def greyscale(image: jax.Array) -> jax.Array:
    """Replaces each channel with the luma."""
    return jnp.broadcast_to((image @ LUMA)[..., None], image.shape)


def colour(image: jax.Array, factor: ArrayLike, kind: ArrayLike) -> jax.Array:
    """Colour jitter: scales the distance from black (kind 0), from the mean grey (1) or from each pixel's grey (2)."""
    grey = greyscale(image)
    base = jnp.select([kind == 1, kind == 2], [grey.mean(), grey])
    return base + factor * (image - base)


def brightness(image: jax.Array, shift: jax.Array) -> jax.Array:
    """Adds `shift` to every channel."""
    return jnp.asarray(dm_pix.adjust_brightness(image, shift))


def contrast(image: jax.Array, factor: ArrayLike) -> jax.Array:
    """Scales the distance from mid-grey."""
    return 0.5 + jnp.asarray(factor) * (image - 0.5)


def crush_shadows(image: jax.Array) -> jax.Array:
    """Flattens all below mid-grey, as brightness and contrast do in the HiWL authors' code."""
    return jnp.maximum(image, 128 / 255)


def saturation(image: jax.Array, factor: ArrayLike) -> jax.Array:
    """Scales HSV saturation. Written in RGB, where the gradient at grey is right."""
    value = image.max(-1, keepdims=True)
    chroma = value - image.min(-1, keepdims=True)
    return value - (value - image) * jnp.minimum(factor, value / jnp.maximum(chroma, 1e-4))


def hue(image: jax.Array, radians: ArrayLike) -> jax.Array:
    """Turns HSV hue by up to a sixth of a circle either way.

    Hue is a position on a hexagon, so the turn moves each channel along a clipped ramp. Unlike a round trip through
    HSV this divides by nothing, and keeps the gradient at grey, where most of a faint mark's colour lives.
    """
    high, low = image.max(-1, keepdims=True), image.min(-1, keepdims=True)
    sixths = jnp.asarray(radians) * 3 / jnp.pi
    before, after = jnp.roll(image, 1, -1), jnp.roll(image, -1, -1)
    leader, follower = jnp.where(sixths > 0, before, after), jnp.where(sixths > 0, after, before)
    step = jnp.abs(sixths) * (high - low)
    rising = image + step - (follower - low)
    falling = image - step + (high - follower)
    return jnp.clip(jnp.where(leader > follower, rising, falling), low, high)
