"""Marking or reading whatever a caller gives, one picture or a batch, and answering in kind."""

from collections.abc import Callable, Iterable
from typing import Any

from PIL import Image

from hiwl_jax.mark.arrays import Axes, Pictures
from hiwl_jax.mark.inputs import File
from hiwl_jax.mark.payload import Payload, check_payload
from hiwl_jax.mark.verifying import AlreadyMarkedError
from watermark_common.threads import count_cores, lazy_map

Mark = Callable[[Any, Payload], Any]  # From a path, bytes, a Pillow image or uint8 (H, W, channels), to a marked one.
_NOT_ARRAYS = File | Image.Image
_MOST_THREADS = 8  # Each holds a picture, and the GIL for part of its time.


def _each[Result](work: Callable[[int], Result], count: int) -> list[Result]:
    """`work` for each picture, on several cores. The first error stops it, and names its picture."""
    results = []
    for index, future in enumerate(lazy_map(work, range(count), min(count_cores(), _MOST_THREADS))):
        try:
            results.append(future.result())
        except AlreadyMarkedError as error:
            raise AlreadyMarkedError(error.payload, index) from None
        except ValueError as error:
            raise ValueError(f"Picture {index} of the batch: {error}") from error
    return results


def _payloads(payload: Any, count: int) -> list[Payload]:
    """One for each picture, checked before any work is done."""
    is_one = isinstance(payload, Payload | bytearray) or not isinstance(payload, Iterable)
    if len(payloads := [payload] * count if is_one else list(payload)) != count:
        raise ValueError(f"Got {len(payloads)} payloads for {count} pictures; expected one for each, or one for all.")
    for each in payloads:
        check_payload(each)
    return payloads


def mark_each(mark: Mark, image: Any, payload: Any, layout: Axes | None) -> Any:
    """The marked picture or batch, of the kind that `image` is."""
    if isinstance(image, _NOT_ARRAYS):
        return mark(image, payload)
    if isinstance(image, list | tuple):
        payloads = _payloads(payload, len(image))
        marked = _each(lambda index: mark_each(mark, image[index], payloads[index], layout), len(image))
        return tuple(marked) if isinstance(image, tuple) else marked
    if not (pictures := Pictures(image, layout)).is_batch:
        return pictures.replaced(mark(pictures[0], payload))
    payloads, copy = _payloads(payload, len(pictures)), pictures.empty_copy()
    _each(lambda index: pictures.put(copy, index, mark(pictures[index], payloads[index])), len(pictures))
    return pictures.like_original(copy)


def read_each(read: Callable[[Any], Any], image: Any, layout: Axes | None) -> Any:
    """What `read` gives for a picture, or a list of that for a batch."""
    if isinstance(image, _NOT_ARRAYS):
        return read(image)
    if isinstance(image, list | tuple):
        return _each(lambda index: read_each(read, image[index], layout), len(image))
    pictures = Pictures(image, layout)
    return _each(lambda index: read(pictures[index]), len(pictures)) if pictures.is_batch else read(pictures[0])
