"""Batches of random crops, read as they are needed from a folder or a TFDS source."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator

import cv2
import numpy as np

from hiwl_jax.masking import mask_features, texture_mask
from hiwl_jax.networks import NetworkConfig
from hiwl_jax.pixels import crop
from hiwl_jax.training.config import TrainingConfig
from watermark_common.io.files import local_path
from watermark_common.io.images import list_images, read_image
from watermark_common.threads import lazy_map
from watermark_common.training.datasets import open_tfds

Crops = tuple[np.ndarray, np.ndarray]
_MARK_AREAS = 80_000, 180_000  # Pixels.
_TEXT_SHARE = 0.3  # Of the restyled crops.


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


def _at_mark_scale(picture: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Shrinks a picture to about the size at which it is marked and read, or less, which hides its own JPEG blocks."""
    factor = min(1.0, math.sqrt(rng.uniform(*_MARK_AREAS) / (picture.shape[0] * picture.shape[1])))
    return cv2.resize(picture, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)


def _page_of_text(rng: np.random.Generator) -> np.ndarray:
    """Lines of random letters on white or pale paper, seen from afar."""
    paper = np.clip(rng.integers(235, 285) + rng.integers(-4, 4, 3) * rng.integers(2), 0, 255)
    page, size = np.full((600, 600, 3), paper, np.uint8), rng.uniform(0.3, 0.9)
    for row in range(rng.integers(20, 150), 580, round(size * rng.uniform(35, 60))):
        line = "".join(rng.choice(list("etaoinshrdlucmfwyp    "), rng.integers(110)))
        cv2.putText(page, line, (40, row), cv2.FONT_HERSHEY_SIMPLEX, size, (0, 0, 0), lineType=cv2.LINE_AA)
    return cv2.resize(page, (240, 240), interpolation=cv2.INTER_AREA)


@functools.lru_cache(maxsize=2)
def _order(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(count)


def choose_picture(
    count: int, network: NetworkConfig, config: TrainingConfig, step: int, slot: int
) -> tuple[int, np.random.Generator]:
    """Which of `count` pictures fills a slot of a step's batch, and the random stream of its crops."""
    epoch, place = divmod(step * (config.batch_size // network.views) + slot, count)
    return int(_order(count, config.seed, epoch)[place]), np.random.default_rng([config.seed, 1, step, slot])


def choose_crop(rng: np.random.Generator) -> tuple[tuple[float, float], bool]:
    """A crop's position, and whether it is mirrored."""
    return (rng.random(), rng.random()), not rng.integers(2)


def load_batch(
    source: Source, network: NetworkConfig, config: TrainingConfig, step: int, share: slice = slice(None)
) -> Crops:
    """A step's crops and masks. They depend on the seed and the step alone. Each epoch visits each picture once.

    Only the rows in `share` are read, with the one before them, which stage 2 needs. The rest stay black.
    """
    spectral = network.architecture == "spectral"
    pictures, rows = config.batch_size // network.views, range(config.batch_size)[share]
    covers = np.zeros((config.batch_size, network.image_size, network.image_size, 3), np.uint8)
    for slot in sorted({row // network.views % pictures for row in (rows[0] - 1, *rows)}):
        index, rng = choose_picture(source.count, network, config, step, slot)
        picture = source.read(index)
        if spectral:
            picture = _at_mark_scale(picture, rng)
        if rng.random() < config.restyled_share:
            picture = _page_of_text(rng) if spectral and rng.random() < _TEXT_SHARE else _restyle(picture, rng)
        for row in range(slot * network.views, (slot + 1) * network.views):
            position, mirrored = choose_crop(rng)
            covers[row] = crop(picture, network.image_size, position)[:, :: -1 if mirrored else 1]
    if spectral:
        return covers, np.stack([mask_features(each) for each in covers])
    masks = np.stack([texture_mask(each) for each in covers]) if config.masked else np.ones((len(covers), 1, 1))
    return covers, masks[..., None].astype(np.float32)


def prefetch(load: Callable[[int], Crops], steps: range) -> Iterator[Crops]:
    """Yields `load(step)` in order, while threads load the next few."""
    return (future.result() for future in lazy_map(load, steps))
