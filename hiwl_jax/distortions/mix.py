"""A weighted mix of distortions, in which each has a slice of fixed size and runs as one vectorised op.

The mix is a wheel with an arc for each chain of distortions. A batch's groups of images sit evenly around it, and the
wheel is spun once a step. So every batch is as near the mix as it can be, whatever its size and the device count, and
the most groups that an arc can ever cover, which is the size of its slice, is known before compiling.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from hiwl_jax.distortions.catalogue import CATALOGUE, Scene
from hiwl_jax.straight_through import quantise

_TICKS = 4096  # Between two groups on the wheel. Whole numbers keep the slices' sizes exact.


class Mix(NamedTuple):
    """Chains of distortions by name, and the share of images that each chain gets."""

    chains: tuple[tuple[str, ...], ...]
    shares: tuple[float, ...]


class Draws(NamedTuple):
    """The random choices for a batch of G groups of K images. Split both along G to share it among devices."""

    chains: jax.Array  # (G,) indices into the mix
    keys: jax.Array  # (G, K)
    reach: jax.Array  # (G, K): see `Scene.reach`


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


def _seats(groups: int) -> np.ndarray:
    """Each group's place on the wheel, in bit-reversed order, so that any device's groups are spread evenly too."""
    return _TICKS * np.argsort(np.argsort([f"{index:032b}"[::-1] for index in range(groups)]))


def _arc_ends(mix: Mix, groups: int) -> np.ndarray:
    return np.rint(np.cumsum(mix.shares) * groups * _TICKS).astype(int)


def draw(key: jax.Array, mix: Mix, groups: int, group_size: int, reach: ArrayLike = 1.0) -> Draws:
    """Spins the wheel, which picks a chain for each group, and draws a random key for each image's strength."""
    spin_key, strength_key = jax.random.split(key)
    places = (_seats(groups) + jax.random.randint(spin_key, (), 0, groups * _TICKS)) % (groups * _TICKS)
    chains = jnp.sum(places[:, None] >= _arc_ends(mix, groups), 1)
    return Draws(chains, jax.random.split(strength_key, (groups, group_size)), jnp.full((groups, group_size), reach))


def slice_sizes(mix: Mix, groups: int, devices: int = 1) -> list[int]:
    """For each chain, the most groups that it can get on one of the devices that share a batch of `groups`.

    Where a device's share of the batch divides as the weights do, no room is left over.

    >>> slice_sizes(parse_mix("jpeg:3, rotate"), 16, devices=2)
    [6, 2]
    """
    seats = _seats(groups).reshape(devices, -1)
    ahead = (seats[:, None, :] - seats[:, :, None]) % (groups * _TICKS)
    return [max(1, int((ahead < arc).sum(-1).max())) for arc in np.diff(_arc_ends(mix, groups), prepend=0)]


def _apply_chain(names: tuple[str, ...], key: jax.Array, scene: Scene) -> tuple[jax.Array, jax.Array]:
    with jax.default_matmul_precision("highest"):  # An accelerator's default rounds by more than the mark's size.
        for name, own_key in zip(names, jax.random.split(key, len(names)), strict=True):
            scene = CATALOGUE[name](own_key, scene)
            scene = scene._replace(image=quantise(scene.image))
    return scene.image, scene.transform


def distort(
    mix: Mix, draws: Draws, images: jax.Array, covers: jax.Array, others: jax.Array, devices: int = 1
) -> tuple[jax.Array, jax.Array]:
    """Returns the distorted images (N, H, W, 3) and their true transforms (N, 3, 3).

    `draws` and the images are one device's equal share of what was drawn for all `devices`.
    """
    groups, group_size = draws.keys.shape
    sizes = group_size * np.array(slice_sizes(mix, groups * devices, devices))
    starts = np.cumsum(sizes) - sizes
    members = jax.nn.one_hot(jnp.repeat(draws.chains, group_size), len(sizes), dtype=jnp.int32)
    slots = jnp.sum(members * (starts + jnp.cumsum(members, 0) - 1), 1)
    # A slot that no image takes repeats the first, and its result is dropped.
    rows = jnp.zeros(sizes.sum(), jnp.int32).at[slots].set(jnp.arange(len(images)))

    slices = []
    for names, own_rows, own_images in zip(
        mix.chains, jnp.split(rows, starts[1:]), jnp.split(images[rows], starts[1:]), strict=True
    ):
        untouched = jnp.broadcast_to(jnp.eye(3), (len(own_rows), 3, 3))
        scenes = Scene(own_images, covers[own_rows], others[own_rows], untouched, draws.reach.ravel()[own_rows])
        slices.append(jax.vmap(functools.partial(_apply_chain, names))(draws.keys.ravel()[own_rows], scenes))
    distorted, transforms = (jnp.concatenate(parts)[slots] for parts in zip(*slices, strict=True))
    return distorted, transforms
