"""A data set that lives on the device and is cropped there. The host sends only where each crop lies."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hiwl_jax.networks import NetworkConfig
from hiwl_jax.pixels import at_least, crop_corner
from hiwl_jax.training.config import TrainingConfig
from hiwl_jax.training.data import Source, choose_crop, choose_picture
from watermark_common.threads import lazy_map

_MOST_BYTES = 2**31 - 1  # JAX indexes with 32 bits.
_SAMPLED_PICTURES = 16


class Windows(NamedTuple):
    """Where each crop of a batch lies in `Resident.pixels`."""

    starts: np.ndarray  # The index of its first byte.
    strides: np.ndarray  # Bytes from one row to the next.
    mirrored: np.ndarray


class Resident(NamedTuple):
    """Pictures of any sizes, laid end to end."""

    pixels: np.ndarray  # uint8, flat
    starts: np.ndarray  # (pictures,)
    shapes: np.ndarray  # (pictures, 3)


def load_resident(source: Source, network: NetworkConfig, config: TrainingConfig) -> Resident | None:
    """Decodes all of `source`. Returns None if it is over 2 GiB, or if the run's crops need OpenCV's work."""
    if config.restyled_share or config.masked or network.architecture == "spectral":
        return None
    if config.steps * config.batch_size < source.count:  # Most pictures would be decoded for nothing.
        return None

    def read(index: int) -> np.ndarray:
        return at_least(source.read(index), network.image_size)

    sample = np.unique(np.linspace(0, source.count - 1, _SAMPLED_PICTURES).astype(int))
    if np.mean([read(int(index)).size for index in sample]) * source.count > 1.25 * _MOST_BYTES:
        return None
    pixels, shapes = bytearray(), []
    for future in lazy_map(read, range(source.count)):
        pixels += (picture := future.result()).tobytes()
        shapes.append(picture.shape)
        if len(pixels) > _MOST_BYTES:
            return None
    sizes = np.prod(shapes, 1)
    return Resident(np.frombuffer(pixels, np.uint8), np.cumsum(sizes) - sizes, np.array(shapes))


def locate_batch(resident: Resident, network: NetworkConfig, config: TrainingConfig, step: int) -> Windows:
    """The windows of the very crops that `load_batch` would give."""
    windows = []
    for slot in range(config.batch_size // network.views):
        index, rng = choose_picture(len(resident.starts), network, config, step, slot)
        rng.random()  # The host's draw for restyling.
        for _ in range(network.views):
            position, mirrored = choose_crop(rng)
            top, left = crop_corner(resident.shapes[index], network.image_size, position)
            stride = 3 * resident.shapes[index, 1]
            windows.append((resident.starts[index] + top * stride + 3 * left, stride, mirrored))
    return Windows(*np.array(windows, np.int32).T)


def cut_windows(pixels: jax.Array, windows: Windows, size: int) -> jax.Array:
    """The uint8 crops (N, size, size, 3), on the device."""
    starts = windows.starts[:, None] + windows.strides[:, None] * jnp.arange(size)
    rows = jax.vmap(lambda start: jax.lax.dynamic_slice(pixels, (start,), (3 * size,)))(starts.ravel())
    crops = rows.reshape(-1, size, size, 3)
    return jnp.where(windows.mirrored[:, None, None, None], crops[:, :, ::-1], crops)
