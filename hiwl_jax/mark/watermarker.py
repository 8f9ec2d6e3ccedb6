"""`Watermarker`: marks pictures of any size with a payload of up to 16 bytes, and reads it back."""

import dataclasses
import functools
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from PIL import Image

from hiwl_jax import formats
from hiwl_jax.formats.picture import SIGNATURE_REMOVED, Frame
from hiwl_jax.mark.cover import Cover, on_backgrounds, serial_of
from hiwl_jax.mark.embedding import Options, is_animation, mark_frames
from hiwl_jax.mark.inputs import (
    MOST_STRENGTH,
    FileBytes,
    Readable,
    as_candidates,
    as_frame,
    as_key,
    check_strength,
    like_original,
    pages_of,
    views_of,
)
from hiwl_jax.mark.layout import PUBLIC_KEY, SHORTEST_SIDE, check_aspect, check_size
from hiwl_jax.mark.models import Models
from hiwl_jax.mark.payload import SERIAL_BYTES, Message, Payload, check_payload
from hiwl_jax.mark.reader import MOST_KEYS, read_marks
from hiwl_jax.mark.reading import Reading, describe
from hiwl_jax.mark.scenes import ALL_STAGES, LARGEST_ZOOM, Scenes, Stage
from hiwl_jax.model import Model
from hiwl_jax.tracing.matching import Match
from hiwl_jax.tracing.tracer import SIGNIFICANCE, trace

Picture = TypeVar("Picture", np.ndarray, Image.Image, bytes)
Saved = TypeVar("Saved")
Keys = Sequence[bytes | None]
UNBOUND = "its mark is not bound to it, so the mark could be copied onto another picture"
_STRENGTH_STEPS = 1, 1.4, 2, 2.8, 4
_UNEDITED_ZOOM = 1.2  # The scale of an unedited mark under any key.
_EARLIER_MARK_STAGES = Scenes.turned_or_cropped, Scenes.in_a_page
_FRAMES_CHECKED = 3  # Of an animation.


class MarkedFile(NamedTuple):
    """An encoded picture with a mark."""

    data: bytes
    strength: float  # The factor that was asked for, or a larger one if that did not read back.
    notes: tuple[str, ...]  # How else it differs from the original.
    bound: bool = False  # Whether the mark is tied to the picture's content, on every page.
    serials: tuple[bytes, ...] = ()  # The keyed hash of the original's pixels that each page's mark carries.


class AlreadyMarkedError(ValueError):
    """The picture carries a mark under the same key. `payload` is that mark's, or None if it was copied there."""

    def __init__(self, payload: Payload | None) -> None:
        super().__init__(payload)
        self.payload = payload

    def __str__(self) -> str:
        shown = self.payload.hex() if isinstance(self.payload, bytes) else str(self.payload)
        mark = "a copied mark" if self.payload is None else f"the mark {shown!r}"
        return f"It already carries {mark} under this key; mark the original instead."


class Watermarker:
    """Marks pictures, and reads them back after edits.

    Any number of threads may share one marker. It can be pickled, key included, and made before a fork.

    Args:
        key: Only its holders can read the mark or write one. With None, the mark is public.
        model: A shipped name, the folder of a checkpoint trained from the `photo` preset, or a loaded model.

    >>> from skimage import data
    >>> marker = Watermarker(key=b"an example")
    >>> marker.read(marker.embed(data.coffee(), "my photo")[60:, 100:]).payload
    'my photo'
    """

    def __init__(self, key: bytes | None = None, model: str | os.PathLike[str] | Model = "photo") -> None:
        self._arguments = key, model
        self._key, self._models = as_key(key), Models(model)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def embed(self, image: Picture, payload: Payload, strength: float = 1.0, *, verify: bool = True) -> Picture:
        """A marked copy of a file's bytes, a Pillow image, or a uint8 array (RGB, RGBA or grey). Alpha is kept.

        Args:
            image: The original. The result is of the same kind.
            payload: 1 to 16 bytes, as text, a UUID or bytes.
            strength: A factor on the strength that this picture would get.
            verify: Refuse a picture that is already marked, fit the strength to the picture, and read the result back.
                Without it, marking is one addition at the usual strength.

        Raises:
            AlreadyMarkedError: The picture carries a mark under this key.
            ValueError: The input is not as described, or no strength gives a mark that reads.
        """
        result: Any
        if isinstance(image, FileBytes):
            file = self.embed_file(bytes(image), payload, strength, verify=verify)
            if SIGNATURE_REMOVED in file.notes:
                warnings.warn(f"This picture was signed: {SIGNATURE_REMOVED}.", stacklevel=2)
            result, bound = file.data, file.bound
        else:
            (marked,), _, (message,) = self._marked([as_frame(image)], payload, strength, verify, list, iter)
            result, bound = like_original(marked, image), message.bound
        if not bound:
            warnings.warn(f"{self._why_unbound().capitalize()}.", stacklevel=2)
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
        """As `embed`, for an encoded picture. It keeps the format, quality, frames and metadata.

        It raises ValueError rather than lose anything, unless `drop_extras` lets it leave out what no copy can hold,
        such as a motion photo's video. `format` converts the picture.
        """
        check_strength(strength)
        check_payload(payload)
        own_format, header = formats.inspect(data)
        check_size(header.height, header.width)
        format = formats.EXTENSIONS.get(f".{format.lower()}", format) if format else own_format
        picture = formats.decode(data, format)
        if picture.extras and not drop_extras:
            raise ValueError(
                f"It holds {' and '.join(picture.extras)}, which a copy cannot keep. --drop-extras allows that."
            )
        notes = [*picture.notes, *(f"left out {extra}" for extra in picture.extras)]

        def save(frames: list[Frame]) -> bytes:
            return formats.encode(dataclasses.replace(picture, frames=frames), format)

        reopen = functools.partial(views_of, zoom=_UNEDITED_ZOOM)
        saved, strength, messages = self._marked(picture.frames, payload, strength, verify, save, reopen)
        bound = all(message.bound for message in messages)
        notes += [] if bound else [self._why_unbound()]
        return MarkedFile(saved, strength, tuple(notes), bound, tuple(each.serial for each in messages if each.serial))

    def _why_unbound(self) -> str:
        cause = "the model writes format 1" if self._models.format == 1 else "the picture has too little structure"
        return f"{cause}: {UNBOUND}"

    def _marked(
        self,
        frames: list[Frame],
        payload: Payload,
        strength: float,
        verify: bool,
        save: Callable[[list[Frame]], Saved],
        reopen: Callable[[Saved], Iterable[Frame]],
    ) -> tuple[Saved, float, list[Message]]:
        """Marks and saves the frames, more strongly each time, until what was saved reads back."""
        check_strength(strength)
        check_payload(payload)
        for frame in frames:
            check_size(*frame.pixels.shape[:2])
        layout, painter = self._models.writer(self._key)
        if verify:
            self._refuse_marked(frames)
        attempts = [
            Options(each, fit=verify)
            for each in sorted({min(strength * step, MOST_STRENGTH) for step in _STRENGTH_STEPS})
        ]
        while attempts:
            options = attempts[0]
            marked = mark_frames(layout, painter, frames, payload, options)
            saved, messages = save(marked.frames), marked.messages
            del marked  # A large picture's buffers should not pile up.
            failure = self._first_failure(reopen(saved), payload) if verify else None
            if failure is None:
                return saved, options.strength, messages
            # A bond that fails on the unedited picture would have genuine copies called forgeries.
            attempts = [each._replace(bind=False) for each in attempts] if failure.copied else attempts[1:]
        raise ValueError(
            f"The mark did not read back, even at strength {options.strength:g}. Use a larger copy, or --format tiff."
        )

    def _refuse_marked(self, frames: list[Frame]) -> None:
        step = max(len(frames) // _FRAMES_CHECKED, 1) if is_animation(frames) else 1
        if (earlier := next(self._readings(frames[::step], None, _EARLIER_MARK_STAGES), None)) is not None:
            raise AlreadyMarkedError(earlier.payload)

    def _first_failure(self, frames: Iterable[Frame], payload: Payload) -> Reading | None:
        """The reading of the first page that, on a white or a black background, does not give the payload."""
        for frame in frames:
            for image in on_backgrounds(frame):
                reading = next(self._readings([Frame(image, "RGB")], None, [Scenes.unedited]), Reading(found=False))
                if reading.payload != payload:
                    return reading
        return None

    def fresh_payload(self, data: bytes) -> Payload | None:
        """This marker's payload in a file that was not edited since. Quicker than `read` when there is none."""
        _, header = formats.inspect(data)
        check_size(header.height, header.width)
        stages = Scenes.unedited, Scenes.turned_or_cropped
        return next(
            filter(None, self._readings(views_of(data, _UNEDITED_ZOOM), None, stages)), Reading(found=False)
        ).payload

    def read(self, image: Readable, keys: Keys | None = None) -> Reading:
        """The first mark found in a picture, however it was edited. Failing that, a copied mark, or an empty reading.

        Args:
            image: A file's bytes, a Pillow image or a uint8 array.
            keys: Keys to try in place of the marker's own. None among them stands for the public key.
        """
        best = Reading(found=False)
        for reading in self._readings(views_of(image, LARGEST_ZOOM), keys, ALL_STAGES):
            if reading.found:
                return reading
            best = best if best.copied else reading
        return best

    def read_all(self, image: Readable, keys: Keys | None = None) -> list[Reading]:
        """Every mark in a picture, each with its region, in the order of their keys. Copied marks come last."""
        readings: list[Reading] = []
        for frame in views_of(image, LARGEST_ZOOM):
            known = {(each.key_index, each.payload) for each in readings}  # Pages and frames repeat one mark.
            readings += [
                each
                for each in self._readings([frame], keys, ALL_STAGES)
                if (each.key_index, each.payload) not in known
            ]
        return sorted(readings, key=lambda reading: (reading.copied, reading.key_index))

    def serials(self, original: Readable) -> list[bytes]:
        """The serial that marking gives each page of an original: a keyed hash of its pixels, whatever its metadata."""
        return [serial_of(self._key, frame) for frame in pages_of(original)]

    def trace(
        self,
        suspect: Readable,
        original: Readable,
        payloads: Iterable[Payload],
        *,
        serials: Sequence[bytes] | None = None,
        originals: int = 1,
        significance: float = SIGNIFICANCE,
    ) -> list[Match]:
        """The recipients whose copies of `original` went into `suspect`, strongest first. It may name several, or none.

        It works after edits that defeat `read`, and when recipients have averaged their copies.

        Args:
            suspect: The leaked picture, of any kind that `read` takes.
            original: The unmarked picture that the copies were made from.
            payloads: The payloads of all who were given a copy.
            serials: Those of the true original's pages, if `original` was saved again since. Take them from your own
                records or from a copy that you kept, and never from the suspect.
            originals: How many pictures this one was chosen from. P-values allow for that, and for the payloads.
            significance: The largest p-value that names anyone.

        >>> from skimage import data
        >>> marker, original = Watermarker(key=b"an example"), data.coffee()
        >>> leak = marker.embed(original, "studio b")[100:300, 200:500]
        >>> [match.payload for match in marker.trace(leak, original, ["studio a", "studio b"])]
        ['studio b']
        """
        if self._key == PUBLIC_KEY:
            raise ValueError("Tracing needs a key: anyone can write a public mark, so it names nobody.")
        if self._models.format == 1:
            raise ValueError("This model writes format 1, which cannot be traced; mark with the shipped model.")
        candidates, pages = as_candidates(payloads), pages_of(original)
        if serials is not None and [len(each) for each in serials if isinstance(each, bytes)] != [SERIAL_BYTES] * len(
            pages
        ):
            raise ValueError(f"Expected a list of {len(pages)} serials of {SERIAL_BYTES} bytes, one for each page.")
        if not (0 < significance < 1 and originals >= 1):
            raise ValueError(
                f"Got a significance of {significance} and {originals} originals; expected under 1, and 1 or more."
            )
        for page in pages:
            check_size(*page.pixels.shape[:2])
        writer = self._models.writer(self._key)
        covers = (
            Cover(*writer, page, serial) for page, serial in zip(pages, serials or [b""] * len(pages), strict=True)
        )
        return trace(list(views_of(suspect, None)), covers, candidates, originals * len(pages), significance)

    def _readings(self, frames: Iterable[Frame], keys: Keys | None, stages: Sequence[Stage]) -> Iterator[Reading]:
        if keys is not None and (isinstance(keys, bytes | str) or not 0 < len(keys) <= MOST_KEYS):
            raise ValueError(
                f"Got keys as {type(keys).__name__} of length {len(keys)}; expected a list of 1 to {MOST_KEYS}."
            )
        layouts = [self._models.readers(key) for key in ([self._key] if keys is None else map(as_key, keys))]
        for frame in frames:
            height, width, _ = frame.pixels.shape
            if min(height, width) >= SHORTEST_SIDE // 2:
                check_aspect(height, width)
                for index, finding in read_marks(frame.to_rgb(), layouts, stages):
                    yield describe(finding, layouts[index][0](), index, (height, width), frame.reduction)
