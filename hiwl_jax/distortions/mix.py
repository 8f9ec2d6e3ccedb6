"""A weighted mix of distortions that works at any batch size and device count."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hiwl_jax.distortions.catalogue import CATALOGUE, Scene
from hiwl_jax.straight_through import quantise


class Mix(NamedTuple):
    """Chains of distortions by name, and the share of images that each chain gets."""

    chains: tuple[tuple[str, ...], ...]
    shares: tuple[float, ...]


class Draws(NamedTuple):
    """The random choices for a batch of G groups of K images. Split both along G to share it among devices."""

    chains: jax.Array  # (G,) indices into the mix
    keys: jax.Array  # (G, K)


def parse_mix(text: str) -> Mix:
    """Reads a weighted list of distortions. A `+` chains two, and a weight defaults to 1.

    >>> parse_mix("jpeg:3, greyscale+rotate")
    Mix(chains=(('jpeg',), ('greyscale', 'rotate')), shares=(0.75, 0.25))
    """
    chains, weights = [], []
    for entry in text.split(","):
        names, _, weight = entry.partition(":")
        chains.append(tuple(name.strip() for name in names.split("+")))
        for name in chains[-1]:
            if name not in CATALOGUE:
                raise ValueError(f"Unknown distortion {name!r}; expected one of {', '.join(CATALOGUE)}.")
        try:
            weights.append(float(weight or 1))
        except ValueError:
            weights.append(np.nan)
        if not 0 < weights[-1] < np.inf:
            raise ValueError(f"The weight in {entry.strip()!r} must be a positive number.")
    return Mix(tuple(chains), tuple(weight / sum(weights) for weight in weights))


def draw(key: jax.Array, mix: Mix, groups: int, group_size: int) -> Draws:
    """Picks a chain for each group at evenly spaced quantiles, so that every batch is as near the mix as it can be."""
    offset_key, strength_key = jax.random.split(key)
    quantiles = (jnp.arange(groups) + jax.random.uniform(offset_key)) / groups
    chains = jnp.searchsorted(jnp.array(np.cumsum(mix.shares)[:-1]), quantiles, side="right")
    return Draws(chains, jax.random.split(strength_key, (groups, group_size)))


def _apply_chain(names: tuple[str, ...], key: jax.Array, scene: Scene) -> tuple[jax.Array, jax.Array]:
    for name, own_key in zip(names, jax.random.split(key, len(names)), strict=True):
        scene = CATALOGUE[name](own_key, scene)
        scene = scene._replace(image=quantise(scene.image))
    return scene.image, scene.transform


def distort(
    mix: Mix, draws: Draws, images: jax.Array, covers: jax.Array, others: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Returns the distorted images (N, H, W, 3) and their true transforms (N, 3, 3).

    A group is vectorised, with a strength for each image. Groups take turns, because a `switch` under `vmap` would
    compute every distortion for every image.
    """
    branches = [jax.vmap(functools.partial(_apply_chain, names)) for names in mix.chains]

    @jax.checkpoint  # Otherwise each group stores the intermediate values of all branches.
    def distort_group(group: tuple[Draws, Scene]) -> tuple[jax.Array, jax.Array]:
        (chain, keys), scenes = group
        return jax.lax.switch(chain, branches, keys, scenes)

    scenes = Scene(images, covers, others, jnp.broadcast_to(jnp.eye(3), (len(images), 3, 3)))
    grouped = jax.tree.map(lambda array: array.reshape(*draws.keys.shape, *array.shape[1:]), scenes)
    distorted, transforms = jax.lax.map(distort_group, (draws, grouped))
    return distorted.reshape(images.shape), transforms.reshape(-1, 3, 3)
