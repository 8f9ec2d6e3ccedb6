"""Marks pictures of any size with a payload of up to 16 bytes, and reads it back."""

import functools
import os
from collections.abc import Iterator, Sequence
from typing import TypeVar

import cv2
import numpy as np
from PIL import Image

from hiwl_jax.model import Model, load
from hiwl_jax.pictures.embedding import add_mark, draw_tile
from hiwl_jax.pictures.layout import PILOTS, SHORTEST_SIDE, Layout, check_aspect, check_size
from hiwl_jax.pictures.payload import CODED_BITS, Payload, frame
from hiwl_jax.pictures.reader import MOST_KEYS, read_marks
from hiwl_jax.pictures.reading import Reading
from hiwl_jax.pixels import describe
from watermark_common.images import to_rgb

Picture = TypeVar("Picture", np.ndarray, Image.Image)
Keys = Sequence[bytes | None]
MOST_STRENGTH = 4.0
_shipped = functools.cache(load)


def check_strength(strength: float) -> None:
    if not 0 < strength <= MOST_STRENGTH:
        raise ValueError(f"The strength is {strength}; expected above 0 and at most {MOST_STRENGTH:g}.")


def _as_rgb(image: np.ndarray | Image.Image) -> np.ndarray:
    if isinstance(image, Image.Image):
        return to_rgb(image)
    array = np.asarray(image)
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)) or not array.size:
        raise ValueError(f"Got a picture as {describe(array)}; expected a Pillow image, or uint8 of shape (H, W, 3).")
    return np.ascontiguousarray(array[..., :3]) if array.ndim == 3 else cv2.cvtColor(array, cv2.COLOR_GRAY2RGB)


class Watermarker:
    """With a `key`, only its holders can read the mark or write one. With none, the mark is public.

    `model` is a shipped name, the folder of a checkpoint trained from the `photo` preset, or a loaded one.
    """

    def __init__(self, key: bytes | None = None, model: str | os.PathLike[str] | Model = "photo") -> None:
        if not isinstance(model, Model):
            model = _shipped(model) if model == "photo" else load(model)
        config = model.config
        if (config.architecture, config.bits) != ("tiled", CODED_BITS + PILOTS):
            raise ValueError(
                f"Got a {config.architecture} model of {config.bits} bits; "
                f"expected a tiled one of {CODED_BITS + PILOTS}, as --preset=photo trains."
            )
        self._scanner = model.scanner
        self._own = Layout(key, self._scanner.template.carriers)
        self._layout = functools.lru_cache(16)(lambda key: Layout(key, model.scanner.template.carriers))
        self._tile = functools.lru_cache(16)(functools.partial(draw_tile, self._own))

    def embed(self, image: Picture, payload: Payload, strength: float = 1.0) -> Picture:
        """A marked copy of a Pillow image or a uint8 array: RGB, RGBA or grey. Alpha is left as it is."""
        if isinstance(image, Image.Image):
            if image.mode not in ("L", "LA", "RGB", "RGBA"):
                raise ValueError(f"Got a picture of mode {image.mode}; expected RGB, RGBA, L or LA. Convert it first.")
            marked = Image.fromarray(
                self.embed(np.asarray(image.convert(Image.getmodebase(image.mode))), payload, strength)
            )
            if image.mode.endswith("A"):
                marked.putalpha(image.getchannel("A"))
            marked.info = image.info.copy()
            return marked

        check_strength(strength)
        array, rgb = np.asarray(image), _as_rgb(image)
        check_size(*rgb.shape[:2])
        pixels = add_mark(rgb, self._own, self._tile(frame(payload)), strength)
        if array.ndim == 2:
            return pixels[..., 0].copy()
        return np.dstack([pixels, array[..., 3]]) if array.shape[2] == 4 else pixels

    def read(self, image: np.ndarray | Image.Image, keys: Keys | None = None) -> Reading:
        """Looks for this marker's mark, or for the first that any of `keys` made. None stands for the public key."""
        return next(filter(None, self._readings(image, keys)), Reading(found=False))

    def read_all(self, image: np.ndarray | Image.Image, keys: Keys) -> list[Reading]:
        """The marks of all those `keys` that made one."""
        return list(filter(None, self._readings(image, keys)))

    def _readings(self, image: np.ndarray | Image.Image, keys: Keys | None) -> Iterator[Reading]:
        if keys is not None and (isinstance(keys, bytes | str) or not 0 < len(keys) <= MOST_KEYS):
            raise ValueError(
                f"Got keys as {type(keys).__name__} of length {len(keys)}; expected a list of 1 to {MOST_KEYS}."
            )
        rgb = _as_rgb(image)
        if min(rgb.shape[:2]) < SHORTEST_SIDE // 2:
            return iter(())
        check_aspect(*rgb.shape[:2])
        return read_marks(self._scanner, rgb, [self._own] if keys is None else map(self._layout, keys))
