"""Marks pictures of any size with a payload of up to 16 bytes, and reads it back."""

import dataclasses
import functools
import math
import os
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image

from hiwl_jax import formats
from hiwl_jax.formats.picture import SIGNATURE_REMOVED, Frame, from_pillow
from hiwl_jax.mark.embedding import Stamp, add_mark
from hiwl_jax.mark.layout import PILOTS, SHORTEST_SIDE, Layout, check_aspect, check_size
from hiwl_jax.mark.payload import CODED_BITS, Payload, frame
from hiwl_jax.mark.reader import MOST_KEYS, needed_scale, read_marks, read_unedited
from hiwl_jax.mark.reading import Reading
from hiwl_jax.model import Model, load
from hiwl_jax.pixels import describe
from watermark_common.io.images import to_rgb

Picture = TypeVar("Picture", np.ndarray, Image.Image, bytes)
Readable = np.ndarray | Image.Image | bytes
Keys = Sequence[bytes | None]
MOST_STRENGTH = 4.0
_STRENGTH_STEPS = 1, 1.4, 2, 2.8
_ARRAY_MODES = {(): "L", (3,): "RGB", (4,): "RGBA"}
_shipped = functools.cache(load)


class MarkedFile(NamedTuple):
    """An encoded picture, the strength that it took, and how else it differs from the original."""

    data: bytes
    strength: float
    notes: tuple[str, ...]


def check_strength(strength: float) -> None:
    if not 0 < strength <= MOST_STRENGTH:
        raise ValueError(f"The strength is {strength}; expected above 0 and at most {MOST_STRENGTH:g}.")


def _as_frame(image: np.ndarray) -> Frame:
    array = np.asarray(image)
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in _ARRAY_MODES or not array.size:
        raise ValueError(
            f"Got a picture as {describe(array)}; expected a file's bytes, a Pillow image, or uint8 of shape (H, W, 3)."
        )
    return Frame(np.atleast_3d(np.ascontiguousarray(array)), _ARRAY_MODES[array.shape[2:]])


class Watermarker:
    """With a `key`, only its holders can read the mark or write one. With none, the mark is public.

    `model` is a shipped name, the folder of a checkpoint trained from the `photo` preset, or a loaded one.
    Any number of threads may share one marker.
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
        self._stamp = functools.lru_cache(4)(functools.partial(Stamp, self._own))

    def embed(self, image: Picture, payload: Payload, strength: float = 1.0) -> Picture:
        """A marked copy of a file's bytes, a Pillow image, or a uint8 array (RGB, RGBA or grey). Alpha is kept."""
        if isinstance(image, bytes | bytearray | memoryview):
            file = self.embed_file(bytes(image), payload, strength)
            if SIGNATURE_REMOVED in file.notes:
                warnings.warn(f"This picture was signed: {SIGNATURE_REMOVED}.", stacklevel=2)
            return file.data
        check_strength(strength)
        if isinstance(image, Image.Image) and image.mode not in ("L", "LA", "RGB", "RGBA", "CMYK"):
            raise ValueError(
                f"Got a picture of mode {image.mode}; expected RGB, RGBA, L, LA or CMYK. Convert it first."
            )
        original = from_pillow(image) if isinstance(image, Image.Image) else _as_frame(image)
        check_size(*original.pixels.shape[:2])
        (marked,) = add_mark([original], self._stamp(frame(payload)), strength)
        if not isinstance(image, Image.Image):
            return marked.pixels.reshape(np.shape(image))
        result = marked.to_pillow()
        result.info = {name: value for name, value in image.info.items() if name != "transparency"}
        return result

    def embed_file(
        self,
        data: bytes,
        payload: Payload,
        strength: float = 1.0,
        *,
        format: str | None = None,
        verify: bool = True,
        drop_extras: bool = False,
    ) -> MarkedFile:
        """Marks an encoded picture, and keeps its format, quality, frames and metadata.

        With `verify`, it raises the strength until the result reads back. Raises ValueError rather than lose anything,
        unless `drop_extras` lets it leave out what no copy can hold, such as a motion photo's video.
        """
        check_strength(strength)
        stamp, (own_format, header) = self._stamp(frame(payload)), formats.inspect(data)
        check_size(header.height, header.width)
        format = formats.EXTENSIONS.get(f".{format.lower()}", format) if format else own_format
        picture = formats.decode(data, format)
        if picture.extras and not drop_extras:
            raise ValueError(
                f"It holds {' and '.join(picture.extras)}, which a copy cannot keep. --drop-extras allows that."
            )
        notes = (*picture.notes, *(f"left out {extra}" for extra in picture.extras))
        for attempt in sorted({min(strength * step, MOST_STRENGTH) for step in _STRENGTH_STEPS}):
            marked = dataclasses.replace(picture, frames=add_mark(picture.frames, stamp, attempt))
            saved = formats.encode(marked, format)
            del marked  # A large picture's buffers should not pile up.
            if not verify or self.fresh_payload(saved) == payload:
                return MarkedFile(saved, attempt, notes)
            if attempt == strength and self.fresh_payload(data) is not None:
                raise ValueError("It already carries a mark under this key; mark the original instead.")
        raise ValueError(
            f"The mark did not read back, even at strength {attempt:g}. Use a larger copy, or --format tiff."
        )

    def fresh_payload(self, data: bytes) -> Payload | None:
        """This marker's payload in a file that was not edited since. Much quicker than `read` when there is none."""
        _, header = formats.inspect(data)
        check_size(header.height, header.width)
        views = formats.views(data, needed_scale(self._scanner, header.height, header.width, zoom=1.2))
        found = (read_unedited(self._scanner, view.to_rgb(), self._own) for view in views)
        return next((payload for payload in found if payload is not None), None)

    def read(self, image: Readable, keys: Keys | None = None) -> Reading:
        """Looks for this marker's mark, or for any one that `keys` made. None stands for the public key."""
        return next(self._found(image, keys), Reading(found=False))

    def read_all(self, image: Readable, keys: Keys) -> list[Reading]:
        """The marks of all those `keys` that made one, in their order."""
        return sorted(self._found(image, keys), key=lambda reading: reading.key_index or 0)

    def _found(self, image: Readable, keys: Keys | None) -> Iterator[Reading]:
        if keys is not None and (isinstance(keys, bytes | str) or not 0 < len(keys) <= MOST_KEYS):
            raise ValueError(
                f"Got keys as {type(keys).__name__} of length {len(keys)}; expected a list of 1 to {MOST_KEYS}."
            )
        if not isinstance(image, bytes | bytearray | memoryview):
            yield from self._search(
                to_rgb(image) if isinstance(image, Image.Image) else _as_frame(image).to_rgb(), keys
            )
            return
        _, (width, height, _) = formats.inspect(data := bytes(image))
        for view in formats.views(data, needed_scale(self._scanner, height, width)):
            # Only a JPEG is decoded smaller than it is, and then by a whole factor.
            factor, reading = round(math.sqrt(width * height / math.prod(view.pixels.shape[:2]))), None
            for reading in self._search(view.to_rgb(), keys):
                region = np.minimum(factor * np.array(reading.region), [width, height] * 2).tolist()
                yield dataclasses.replace(reading, region=tuple(region)) if factor > 1 else reading
            if reading:
                return

    def _search(self, rgb: np.ndarray, keys: Keys | None) -> Iterator[Reading]:
        if min(rgb.shape[:2]) < SHORTEST_SIDE // 2:
            return iter(())
        check_aspect(*rgb.shape[:2])
        if keys is None:
            return read_marks(self._scanner, rgb, lambda _: self._own, 1)
        return read_marks(self._scanner, rgb, lambda index: self._layout(keys[index]), len(keys))
