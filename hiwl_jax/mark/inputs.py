"""The kinds of picture and key that `Watermarker` takes, and the checks on them."""

import itertools
import os
from collections.abc import Iterable, Iterator

import numpy as np
from PIL import Image

from hiwl_jax import formats, video
from hiwl_jax.formats.files import read_picture
from hiwl_jax.formats.picture import Frame, from_pillow
from hiwl_jax.mark.arrays import MODES, Pictures
from hiwl_jax.mark.embedding import is_animation
from hiwl_jax.mark.layout import PUBLIC_KEY
from hiwl_jax.mark.payload import Payload, check_payload
from hiwl_jax.mark.scenes import needed_scale
from watermark_common.io.files import local_path
from watermark_common.io.images import to_rgb
from watermark_common.keys import key_within, strengthened
from watermark_common.keys import load_key as load_key  # Part of the public API.

FileBytes = bytes | bytearray | memoryview
File = FileBytes | str | os.PathLike
Readable = np.ndarray | Image.Image | File  # One picture. JAX arrays and PyTorch tensors serve as arrays.
MOST_STRENGTH = 4.0
MOST_CANDIDATES = 100_000
CLIP_VIEWS = 12  # Frames of a leaked clip that are traced.
_PILLOW_MODES = "RGB", "RGBA", "L", "LA", "CMYK"


def check_strength(strength: float) -> None:
    if not 0 < strength <= MOST_STRENGTH:
        raise ValueError(f"The strength is {strength}; expected above 0 and at most {MOST_STRENGTH:g}.")


def check_extras(extras: list[str], drop_extras: bool) -> tuple[str, ...]:
    """Notes on what a copy cannot hold. It raises ValueError unless that may be dropped."""
    if extras and not drop_extras:
        raise ValueError(f"It holds {' and '.join(extras)}, which a copy cannot keep. --drop-extras allows that.")
    return tuple(f"left out {extra}" for extra in extras)


def as_key(key: bytes | None) -> bytes:
    """The bytes that marks derive from. A key file's content stands for the key in it, and None for the public key."""
    if key is None:
        return PUBLIC_KEY
    if not isinstance(key, bytes | bytearray) or not any(key):
        kind = "an empty or all-zero key" if isinstance(key, bytes | bytearray) else f"a {type(key).__name__} key"
        raise ValueError(f"Got {kind}; expected bytes, such as hiwl_jax.load_key(FILE) returns, or None.")
    return strengthened(key_within(bytes(key)))


def as_candidates(payloads: Iterable[Payload]) -> list[Payload]:
    """The distinct payloads to trace among."""
    if isinstance(payloads, str | bytes) or not isinstance(payloads, Iterable):
        raise ValueError(f"Got payloads as one {type(payloads).__name__}; expected a list of them.")
    listed = list(itertools.islice(payloads, MOST_CANDIDATES + 1))
    if not 0 < len(listed) <= MOST_CANDIDATES:
        raise ValueError(f"Got {'too many' if listed else 'no'} payloads; expected 1 to {MOST_CANDIDATES:,}.")
    for payload in listed:
        check_payload(payload)
    return list(dict.fromkeys(bytes(each) if isinstance(each, bytearray) else each for each in listed))


def file_bytes(file: File) -> bytes:
    """The content of a picture file that is given by its path or its bytes."""
    return bytes(file) if isinstance(file, FileBytes) else read_picture(local_path(file))


def as_frame(image: np.ndarray | Image.Image) -> Frame:
    """A Pillow image or one picture's array, ready to be marked."""
    if isinstance(image, Image.Image):
        if image.mode not in _PILLOW_MODES:
            raise ValueError(
                f"Got a picture of mode {image.mode}; expected RGB, RGBA, L, LA or CMYK. Convert it first."
            )
        return from_pillow(image)
    if (pictures := Pictures(image)).is_batch:
        raise ValueError(f"Got a batch of {len(pictures)}; expected one picture.")
    pixels = pictures[0]
    return Frame(pixels, MODES[pixels.shape[2]])


def like_original(marked: Frame, original: np.ndarray | Image.Image) -> np.ndarray | Image.Image:
    """The inverse of `as_frame`, for a Pillow image or uint8 pixels."""
    if not isinstance(original, Image.Image):
        return marked.pixels.reshape(np.shape(original))
    image = marked.to_pillow()
    image.info = {name: value for name, value in original.info.items() if name != "transparency"}
    return image


def pages_of(image: Readable) -> list[Frame]:
    """The frames that marking gives a serial: every page, or the first frame of an animation or a clip."""
    if source := video.as_clip(image):
        return [next(video.samples(video.Clip(source))).as_frame()]
    if not isinstance(image, File):
        return [as_frame(image)]
    frames = formats.decode(data := file_bytes(image), formats.inspect(data)[0]).frames
    return frames[:1] if is_animation(frames) else frames


def views_of(image: Readable, zoom: float | None) -> Iterator[Frame]:
    """Every page, or some frames of a clip or an animation. A JPEG is decoded no larger than `zoom` needs."""
    if isinstance(image, Image.Image):
        yield as_frame(image) if image.mode in _PILLOW_MODES else Frame(to_rgb(image), "RGB")
    elif source := video.as_clip(image):
        yield from (each.as_frame() for each in video.spread(video.Clip(source), CLIP_VIEWS))
    elif isinstance(image, File):
        _, header = formats.inspect(data := file_bytes(image))
        yield from formats.views(data, needed_scale(header.height, header.width, zoom) if zoom else 1)
    else:
        yield as_frame(image)
