"""Folders of photos of a chosen size, for the benchmarks of files and commands."""

import shutil
from pathlib import Path

import cv2
import numpy as np
from absl import flags
from PIL import Image
from skimage import data

from watermark_common.io.images import list_images, read_image

PHOTOS = flags.DEFINE_string("photos", None, "A folder of pictures, in place of scikit-image's.")
_GRAIN = 3  # Levels. An enlarged photo would otherwise compress far better than a camera's.


def load_photos() -> list[np.ndarray]:
    if PHOTOS.value:
        return [read_image(path) for path in list_images(Path(PHOTOS.value))[:20]]
    return [data.astronaut(), data.coffee(), data.chelsea(), data.rocket()]


def make_folder(folder: Path, count: int, size: tuple[int, int], suffix: str = ".jpg") -> Path:
    """Fills a new folder with `count` photos of `size` (width, height), named by their numbers."""
    photos = load_photos()
    grain = np.random.default_rng(0).normal(0, _GRAIN, (*size[::-1], 1)).astype(np.int16)
    folder.mkdir()
    for index in range(count):
        path = folder / f"{index}{suffix}"
        if index >= len(photos):
            shutil.copy(folder / f"{index % len(photos)}{suffix}", path)
            continue
        pixels = cv2.resize(photos[index], size, interpolation=cv2.INTER_CUBIC) + grain
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=90)
    return folder


def fresh_output(folder: Path) -> Path:
    """An empty folder beside `folder`."""
    shutil.rmtree(output := folder.with_name("output"), ignore_errors=True)
    output.mkdir()
    return output
