"""The variational autoencoder whose decoder is G: an MLP for rows of numbers, transposed convolutions for pictures."""

import functools
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from tqdm import trange

from capacity_jax.models.convolutions import run_quickly
from watermark_common.training.compiling import jit_for_one_run

GRID = 32  # Pictures are generated at this size, and resized to a trigger's.
_LATENT = 64
_HIDDEN = 128
_WIDTHS = 32, 32, 16
_UNEXPLAINED = 0.02  # The likelihood's variance, for samples of variance 1. G's output lacks about this much.


class Decoder(nn.Module):
    """Four layers, from a latent vector to `shape`: (numbers,) or (GRID, GRID, channels)."""

    shape: tuple[int, ...]

    @nn.compact
    def __call__(self, latent: jax.Array) -> jax.Array:
        if len(self.shape) == 1:
            x = latent
            for _ in range(3):
                x = nn.elu(nn.Dense(_HIDDEN)(x))
            return nn.Dense(self.shape[0])(x)
        x = latent.reshape(len(latent), 2, 2, -1)
        for width in _WIDTHS:
            x = nn.elu(nn.ConvTranspose(width, (2, 2), (2, 2))(x))
        return nn.ConvTranspose(self.shape[-1], (2, 2), (2, 2))(x)


class Vae(nn.Module):
    @nn.compact
    def __call__(self, samples: jax.Array, rng: jax.Array) -> jax.Array:
        """The negative evidence lower bound."""
        flat = samples.reshape(len(samples), -1)
        hidden = nn.elu(
            nn.Dense(_HIDDEN)(flat * min(1, _LATENT / flat.shape[1]) ** 0.5)
        )  # Adam moves a wide layer fast.
        mean, log_spread = jnp.split(nn.Dense(2 * _LATENT, kernel_init=nn.initializers.zeros)(hidden), 2, -1)
        log_spread = -nn.softplus(log_spread)
        latent = mean + jnp.exp(log_spread) * jax.random.normal(rng, mean.shape)
        error = Decoder(samples.shape[1:], name="decoder")(latent) - samples
        divergence = (mean**2 + jnp.exp(2 * log_spread) - 1) / 2 - log_spread
        return (jnp.sum(error**2) / (2 * _UNEXPLAINED) + divergence.sum()) / samples.size


_initial = jit_for_one_run(Vae().init)


def init(samples: np.ndarray, seed: int) -> tuple[Any, optax.OptState]:
    """The VAE's weights and Adam's moments, before the first step."""
    params = _initial(jax.random.key(seed), samples, jax.random.key(seed))
    return params, optax.adam(1).init(params)


@jax.jit
def step(params: Any, moments: optax.OptState, samples: jax.Array, seed: int, rate: float) -> Any:
    """One step of Adam. Returns the new `params` and `moments`."""
    gradients = jax.grad(lambda params: run_quickly(lambda: Vae().apply(params, samples, jax.random.key(seed))))(params)
    updates, moments = optax.adam(rate).update(gradients, moments)
    return optax.apply_updates(params, updates), moments


def decoder_of(params: Any) -> Any:
    """The part of the VAE's weights that `generate` takes."""
    return {"params": params["params"]["decoder"]}


def fit_decoder(next_batch: Callable[[], np.ndarray], steps: int, seed: int, progress: bool) -> Any:
    """Trains on batches of about unit variance, and returns the decoder's parameters."""
    params, moments = init(next_batch(), seed)
    for done in trange(steps, desc="fitting the key generator", unit="step", disable=not progress):
        rate = 2e-3 * min((done + 1) / 50, 1) * math.cos(math.pi / 2 * done / steps)
        params, moments = step(params, moments, next_batch(), done, rate)
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(params)):
        raise ValueError("The key generator did not converge; try less noise.")
    return decoder_of(params)


@functools.partial(jax.jit, static_argnames="shape")
def generate(params: Any, shape: tuple[int, ...], rngs: jax.Array) -> Any:
    """G(z), with a standard normal z from each of `rngs`."""
    latents = jax.vmap(functools.partial(jax.random.normal, shape=(_LATENT,)))(rngs)
    return run_quickly(lambda: Decoder(shape).apply(params, latents))
