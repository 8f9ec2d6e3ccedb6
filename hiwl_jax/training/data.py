"""Batches of random crops, read as they are needed from a folder or a TFDS source."""

import dataclasses
import functools
from collections.abc import Callable, Iterator

import cv2
import numpy as np

from hiwl_jax.masking import texture_mask
from hiwl_jax.networks import NetworkConfig
from hiwl_jax.pixels import crop
from hiwl_jax.training.config import TrainingConfig
from watermark_common.io.files import local_path
from watermark_common.io.images import list_images, read_image
from watermark_common.threads import lazy_map
from watermark_common.training.datasets import open_tfds

Crops = tuple[np.ndarray, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Source:
    """Random access to uint8 RGB pictures of any size."""

    count: int
    read: Callable[[int], np.ndarray]


def open_source(name: str) -> Source:
    """Opens a folder of pictures, or `tfds:NAME[:SPLIT]` where NAME is a data set or the folder of a prepared one."""
    if not name.startswith("tfds:"):
        paths = list_images(local_path(name))
        return Source(len(paths), lambda index: read_image(paths[index]))

    records = open_tfds(name)

    def read(index: int) -> np.ndarray:
        image = records[index]["image"]
        return np.repeat(image, 3, -1) if image.shape[-1] == 1 else image[..., :3]

    return Source(len(records), read)


def _restyle(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Photos seldom have the flat and clipped areas of drawings and documents, so some are given them."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    match rng.integers(4):
        case 0:
            styled = grey
        case 1:
            return cv2.convertScaleAbs(image, alpha=rng.uniform(1.5, 4))
        case _:
            edges = cv2.Canny(cv2.GaussianBlur(grey, (0, 0), rng.uniform(1.5, 3)), 20, 50)
            styled = 255 - cv2.dilate(edges, np.ones((rng.integers(1, 4),) * 2, np.uint8))
    return cv2.cvtColor(styled, cv2.COLOR_GRAY2RGB)


@functools.lru_cache(maxsize=2)
def _order(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(count)


def load_batch(
    source: Source, network: NetworkConfig, config: TrainingConfig, step: int, share: slice = slice(None)
) -> Crops:
    """A step's crops and masks. They depend on the seed and the step alone. Each epoch visits each picture once.

    Only the rows in `share` are read, with the one before them, which stage 2 needs. The rest stay black.
    """
    pictures, rows = config.batch_size // network.views, range(config.batch_size)[share]
    covers = np.zeros((config.batch_size, network.image_size, network.image_size, 3), np.uint8)
    for slot in sorted({row // network.views % pictures for row in (rows[0] - 1, *rows)}):
        rng = np.random.default_rng([config.seed, 1, step, slot])
        epoch, place = divmod(step * pictures + slot, source.count)
        picture = source.read(int(_order(source.count, config.seed, epoch)[place]))
        if rng.random() < config.restyled_share:
            picture = _restyle(picture, rng)
        for row in range(slot * network.views, (slot + 1) * network.views):
            covers[row] = crop(picture, network.image_size, (rng.random(), rng.random()))[:, :: rng.choice([-1, 1])]
    masks = np.stack([texture_mask(each) for each in covers]) if config.masked else np.ones((len(covers), 1, 1))
    return covers, masks[..., None].astype(np.float32)


def prefetch(load: Callable[[int], Crops], steps: range) -> Iterator[Crops]:
    """Yields `load(step)` in order, while threads load the next few."""
    return (future.result() for future in lazy_map(load, steps))
