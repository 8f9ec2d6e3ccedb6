"""`Watermarker`: marks pictures and clips with a payload of up to 16 bytes, and reads it back."""

import dataclasses
import functools
import io
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from hiwl_jax import formats, video
from hiwl_jax.formats.picture import SIGNATURE_REMOVED, VIDEO, Frame, Picture
from hiwl_jax.mark.arrays import Axes
from hiwl_jax.mark.batching import mark_each, read_each
from hiwl_jax.mark.cover import Cover, serial_of
from hiwl_jax.mark.inputs import (
    File,
    Readable,
    as_candidates,
    as_frame,
    as_key,
    check_extras,
    check_strength,
    file_bytes,
    like_original,
    pages_of,
    views_of,
)
from hiwl_jax.mark.layout import PUBLIC_KEY, check_size
from hiwl_jax.mark.models import Models
from hiwl_jax.mark.payload import SERIAL_BYTES, Payload, check_payload
from hiwl_jax.mark.reader import MOST_KEYS
from hiwl_jax.mark.reading import Reading
from hiwl_jax.mark.scenes import ALL_STAGES, LARGEST_ZOOM, Scenes, Stage
from hiwl_jax.mark.verifying import UNEDITED_ZOOM, AlreadyMarkedError, mark_and_save, readings
from hiwl_jax.model import Model
from hiwl_jax.tracing.matching import Match
from hiwl_jax.tracing.tracer import SIGNIFICANCE, strongest, trace
from watermark_common.io.files import local_path, mode_of_copy, write_new
from watermark_common.io.protection import Inputs

Keys = Sequence[bytes | None]
UNBOUND = "its mark is not bound to it, so the mark could be copied onto another picture"


class MarkedFile(NamedTuple):
    """An encoded picture or clip with a mark."""

    data: bytes
    strength: float  # The factor that was asked for, or a larger one if that did not read back.
    notes: tuple[str, ...]  # How else it differs from the original.
    bound: bool = False  # Whether the mark is tied to the picture's content, on every page.
    serials: tuple[bytes, ...] = ()  # The keyed hash of the original's pixels that each page's mark carries.


class Watermarker:
    """Marks pictures and clips, and reads them back after edits. Clips need the `video` extra.

    Any number of threads may share one marker. It can be pickled, key included, and made before a fork.

    Args:
        key: Only its holders can read the mark or write one. With None, the mark is public.
        model: A shipped name, the folder of a checkpoint trained from the `photo` preset, or a loaded model. The
            first two run on the CPU, and leave any GPU's memory alone.

    >>> from skimage import data
    >>> marker = Watermarker(key=b"an example")
    >>> marker.read(marker.embed(data.coffee(), "my photo")[60:, 100:]).payload
    'my photo'
    """

    def __init__(self, key: bytes | None = None, model: str | os.PathLike[str] | Model = "photo") -> None:
        self._arguments = key, model
        self._key, self._models = as_key(key), Models(model)
        self._marked = functools.partial(mark_and_save, self._models, self._key)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def embed(
        self,
        image: Any,
        payload: Payload | Iterable[Payload],
        strength: float = 1.0,
        *,
        verify: bool = True,
        layout: Axes | None = None,
    ) -> Any:
        """A marked copy of a picture or a batch, of the same kind. A path gives the marked file's bytes.

        Args:
            image: A file's path or bytes, a Pillow image, or a NumPy, JAX or PyTorch array of uint8 or of floats in
                [0, 1]. A batch is a list of those, or an array with a first axis for it. Alpha is kept.
            payload: 1 to 16 bytes, as text, a UUID or bytes. A batch takes one, or a list with one for each picture.
            strength: A factor on the strength that this picture would get.
            verify: Refuse a picture that is already marked, fit the strength to the picture, and read the result back.
                Without it, marking is one addition at the usual strength.
            layout: An array's axes, such as "CHW" or "NHW". It is needed only where the shape leaves them in doubt.

        Raises:
            AlreadyMarkedError: The picture carries a mark under this key.
            ValueError: The input is not as described, or no strength gives a mark that reads.
        """
        cautions: set[str] = set()

        def mark(picture: Readable, payload: Payload) -> Any:
            result: Any
            if isinstance(picture, File):
                file = self.embed_file(picture, payload, strength, verify=verify)
                if SIGNATURE_REMOVED in file.notes:
                    cautions.add(f"This picture was signed: {SIGNATURE_REMOVED}.")
                result, bound = file.data, file.bound
            else:
                (frame,), _, (message,) = self._marked([as_frame(picture)], payload, strength, verify, list, iter)
                result, bound = like_original(frame, picture), message.bound
            if not bound:
                cautions.add(f"{self._why_unbound().capitalize()}.")
            return result

        check_strength(strength)
        marked = mark_each(mark, image, payload, layout)
        for caution in sorted(cautions):
            warnings.warn(caution, stacklevel=2)
        return marked

    def embed_file(
        self,
        data: File,
        payload: Payload,
        strength: float = 1.0,
        *,
        format: str | None = None,
        verify: bool = True,
        drop_extras: bool = False,
    ) -> MarkedFile:
        """As `embed`, for one file's bytes or path. It keeps the format, quality, frames and metadata.

        It raises ValueError rather than lose anything, unless `drop_extras` lets it leave out what no copy can hold,
        such as a TIFF's layers. `format` converts a picture. For a long clip, `embed_clip` needs less memory.
        """
        if video.as_clip(data):
            if format:
                raise ValueError(f"A clip keeps its container and codec, so it cannot be converted to {format}.")
            clip = self.embed_clip(
                data, file := io.BytesIO(), payload, strength, verify=verify, drop_extras=drop_extras
            )
            return MarkedFile(file.getvalue(), *clip)
        check_strength(strength)
        check_payload(payload)
        own_format, header = formats.inspect(data := file_bytes(data))
        check_size(header.height, header.width)
        format = formats.EXTENSIONS.get(f".{format.lower()}", format) if format else own_format
        picture = formats.decode(data, format)
        video_notes = self._mark_motion(picture, payload, strength, verify, drop_extras)
        notes = [*picture.notes, *video_notes, *check_extras(picture.extras, drop_extras)]

        def save(frames: list[Frame]) -> bytes:
            return formats.encode(dataclasses.replace(picture, frames=frames), format)

        reopen = functools.partial(views_of, zoom=UNEDITED_ZOOM)
        compact = picture.lossless and format in formats.COMPRESSED_WITHOUT_LOSS
        saved, strength, messages = self._marked(picture.frames, payload, strength, verify, save, reopen, compact)
        bound = all(message.bound for message in messages)
        notes += [] if bound else [self._why_unbound()]
        return MarkedFile(saved, strength, tuple(notes), bound, tuple(each.serial for each in messages if each.serial))

    def _mark_motion(
        self, picture: Picture, payload: Payload, strength: float, verify: bool, drop_extras: bool
    ) -> list[str]:
        """Marks a motion photo's videos, so that they are no longer among its extras. It returns notes on them."""
        if picture.motion is None:
            return []
        try:
            if not all(map(video.as_clip, videos := picture.motion.videos)):
                raise ValueError("It is in no known container.")
            marked = [self.embed_file(x, payload, strength, verify=verify, drop_extras=drop_extras) for x in videos]
        except AlreadyMarkedError:
            raise
        except ValueError as error:
            if drop_extras:
                return []
            cause = str(error).removesuffix(" --drop-extras allows that.").removesuffix(".")
            raise ValueError(
                f"It holds {VIDEO}, which cannot be marked ({cause}). --drop-extras allows that."
            ) from None
        picture.motion = picture.motion._replace(marked=tuple(each.data for each in marked))
        picture.extras.remove(VIDEO)
        return [f"in its video: {note}" for each in marked for note in each.notes]

    def embed_clip(
        self,
        clip: File,
        output: str | os.PathLike[str] | BinaryIO,
        payload: Payload,
        strength: float = 1.0,
        *,
        verify: bool = True,
        drop_extras: bool = False,
        overwrite: bool = False,
        progress: bool = False,
    ) -> video.MarkedClip:
        """As `embed_file`, from one clip's file to another, in memory that does not grow with its length.

        Args:
            output: A path, where the file appears whole or not at all, or an empty file that can be written and read.
            overwrite: Whether that path may exist. The clip itself is never replaced.
            progress: Show a progress bar, if there is a terminal.
        """
        source = video.as_clip(clip) or file_bytes(clip)  # What is no clip gets its cause from one of the two.
        guard = self._clip_guard if verify else None
        options: dict[str, Any] = {"guard": guard, "drop_extras": drop_extras, "progress": progress}
        original, results = video.Clip(source), []

        def fill(file: BinaryIO) -> None:
            results.append(video.mark_clip(self._models, self._key, original, file, payload, strength, **options))

        if isinstance(output, str | os.PathLike):
            sources = [source] if isinstance(source, Path) else []
            Inputs(sources).check_output(output := local_path(output))
            video.check_name(output, original.kind)
            write_new(output, fill, overwrite, mode=mode_of_copy(*sources) if sources else 0o666)
        else:
            fill(output)
        return results[-1]._replace(notes=results[-1].notes + (() if results[-1].bound else (self._why_unbound(),)))

    @functools.cached_property
    def _clip_guard(self) -> video.Guard:
        return video.Guard(self._models, self._key)

    def _why_unbound(self) -> str:
        cause = "the model writes format 1" if self._models.format == 1 else "the picture has too little structure"
        return f"{cause}: {UNBOUND}"

    def fresh_payload(self, data: File) -> Payload | None:
        """This marker's payload in a file that was not edited since. Quicker than `read` when there is none."""
        if source := video.as_clip(data):
            try:
                self._clip_guard.refuse_marked(video.Clip(source))
            except AlreadyMarkedError as error:
                return error.payload
            return None
        _, header = formats.inspect(data := file_bytes(data))
        check_size(header.height, header.width)
        stages = Scenes.unedited, Scenes.turned_or_cropped
        found = filter(None, self._readings(views_of(data, UNEDITED_ZOOM), None, stages))
        return next(found, Reading(found=False)).payload

    def read(self, image: Any, keys: Keys | None = None, *, layout: Axes | None = None) -> Any:
        """The `Reading` of the first mark found in a picture, however it was edited. A batch gives a list of them.

        With no mark, the reading is that of a copied mark, or else empty. A clip is read only as far as its first mark.

        Args:
            image: Anything that `embed` takes.
            keys: Keys to try in place of the marker's own. None among them stands for the public key.
            layout: As for `embed`.
        """
        return read_each(functools.partial(self._first_reading, keys=keys), image, layout)

    def read_all(
        self, image: Any, keys: Keys | None = None, *, layout: Axes | None = None, progress: bool = False
    ) -> Any:
        """A list of every mark in a picture, each with its region, in the order of their keys. Copied marks come last.

        A batch gives such a list for each picture. A clip's marks come in order of appearance, each with its `times`,
        and `progress` shows a bar meanwhile.
        """
        return read_each(functools.partial(self._all_readings, keys=keys, progress=progress), image, layout)

    def _first_reading(self, image: Readable, keys: Keys | None) -> Reading:
        best = Reading(found=False)
        if source := video.as_clip(image):
            return next(iter(self._clip_readings(source, keys, first=True)), best)
        for reading in self._readings(views_of(image, LARGEST_ZOOM), keys, ALL_STAGES):
            if reading.found:
                return reading
            best = best if best.copied else reading
        return best

    def _all_readings(self, image: Readable, keys: Keys | None, progress: bool) -> list[Reading]:
        if source := video.as_clip(image):
            return self._clip_readings(source, keys, progress=progress)
        found: list[Reading] = []
        for frame in views_of(image, LARGEST_ZOOM):
            known = {(each.key_index, each.payload) for each in found}  # Pages and frames repeat one mark.
            found += [
                each
                for each in self._readings([frame], keys, ALL_STAGES)
                if (each.key_index, each.payload) not in known
            ]
        return sorted(found, key=lambda reading: (reading.copied, reading.key_index))

    def serials(self, original: Readable) -> list[bytes]:
        """The serial that marking gives each page of an original: a keyed hash of its pixels, whatever its metadata."""
        if source := video.as_clip(original):
            return [video.serial_of_clip(self._key, video.Clip(source).summarise_packets())]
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
            suspect: The leaked picture or clip, of any kind that `read` takes.
            original: The unmarked picture or clip that the copies were made from.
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
        if clip := video.as_clip(original):
            frames = list(views_of(suspect, None))
            options: dict[str, Any] = {"serials": serials, "originals": originals, "significance": significance}
            pairings = self.trace_frames(frames, clip, payloads, **options)
            return strongest(match for pairing in pairings for match in pairing.matches)
        candidates, pages = as_candidates(payloads), pages_of(original)
        self._check_tracing(serials, len(pages), originals, significance)
        for page in pages:
            check_size(*page.pixels.shape[:2])
        writer = self._models.writer(self._key)
        covers = (
            Cover(*writer, page, serial) for page, serial in zip(pages, serials or [b""] * len(pages), strict=True)
        )
        return trace(list(views_of(suspect, None)), covers, candidates, originals * len(pages), significance)

    def trace_frames(
        self,
        frames: Sequence[Frame],
        original: File,
        payloads: Iterable[Payload],
        *,
        serials: Sequence[bytes] | None = None,
        originals: int = 1,
        significance: float = SIGNIFICANCE,
    ) -> Iterator[video.Pairing]:
        """As `trace` against a clip, for a suspect's frames. It pairs each with the original's frame that it shows."""
        self._check_tracing(serials, 1, originals, significance)
        clip = video.Clip(video.as_clip(original) or file_bytes(original))
        check_size(clip.height, clip.width)
        (serial,), writer = serials or self.serials(original), self._models.writer(self._key)
        return video.trace_clip(*writer, frames, clip, serial, as_candidates(payloads), originals, significance)

    def _check_tracing(self, serials: Sequence[bytes] | None, pages: int, originals: int, significance: float) -> None:
        if self._key == PUBLIC_KEY:
            raise ValueError("Tracing needs a key: anyone can write a public mark, so it names nobody.")
        if self._models.format == 1:
            raise ValueError("This model writes format 1, which cannot be traced; mark with the shipped model.")
        if serials is not None and [len(x) for x in serials if isinstance(x, bytes)] != [SERIAL_BYTES] * pages:
            raise ValueError(f"Expected a list of {pages} serials of {SERIAL_BYTES} bytes, one for each page.")
        if not (0 < significance < 1 and originals >= 1):
            raise ValueError(
                f"Got a significance of {significance} and {originals} originals; expected under 1, and 1 or more."
            )

    def _keys(self, keys: Keys | None) -> list[bytes]:
        if keys is not None and (isinstance(keys, bytes | str) or not 0 < len(keys) <= MOST_KEYS):
            raise ValueError(
                f"Got keys as {type(keys).__name__} of length {len(keys)}; expected a list of 1 to {MOST_KEYS}."
            )
        return [self._key] if keys is None else [as_key(key) for key in keys]

    def _readings(self, frames: Iterable[Frame], keys: Keys | None, stages: Sequence[Stage]) -> Iterator[Reading]:
        return readings(self._models, self._keys(keys), frames, stages)

    def _clip_readings(self, source: Path | bytes, keys: Keys | None, **options: bool) -> list[Reading]:
        return video.read_clip(video.Clip(source), [self._models.readers(key) for key in self._keys(keys)], **options)
