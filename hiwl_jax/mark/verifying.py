"""Marking frames with its checks: no earlier mark under the key, and a result that reads back."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from hiwl_jax.formats.picture import Frame
from hiwl_jax.mark.cover import on_backgrounds
from hiwl_jax.mark.embedding import Options, is_animation, mark_frames
from hiwl_jax.mark.inputs import MOST_STRENGTH, check_strength
from hiwl_jax.mark.layout import SHORTEST_SIDE, check_aspect, check_size
from hiwl_jax.mark.models import Models
from hiwl_jax.mark.payload import Message, Payload, check_payload
from hiwl_jax.mark.reader import read_marks
from hiwl_jax.mark.reading import Reading, describe
from hiwl_jax.mark.scenes import Scenes, Stage

UNEDITED_ZOOM = 1.2  # The scale of an unedited mark under any key.
_STRENGTH_STEPS = 1, 1.4, 2, 2.8, 4
_EARLIER_MARK_STAGES = Scenes.from_a_clip, Scenes.turned_or_cropped, Scenes.in_a_page
_FRAMES_CHECKED = 3  # Of an animation.


class AlreadyMarkedError(ValueError):
    """The picture carries a mark under the same key.

    `payload` is that mark's, or None if it was copied there. `index` is the picture's place, if it is in a batch.
    """

    def __init__(self, payload: Payload | None, index: int | None = None) -> None:
        super().__init__(payload, index)
        self.payload, self.index = payload, index

    def __str__(self) -> str:
        shown = self.payload.hex() if isinstance(self.payload, bytes) else str(self.payload)
        mark = "a copied mark" if self.payload is None else f"the mark {shown!r}"
        picture = "It" if self.index is None else f"Picture {self.index} of the batch"
        return f"{picture} already carries {mark} under this key; mark the original instead."


def readings(
    models: Models, keys: Iterable[bytes], frames: Iterable[Frame], stages: Sequence[Stage]
) -> Iterator[Reading]:
    """Each mark that these stages of the search find in the frames."""
    layouts = [models.readers(key) for key in keys]
    for frame in frames:
        height, width, _ = frame.pixels.shape
        if min(height, width) >= SHORTEST_SIDE // 2:
            check_aspect(height, width)
            for index, finding in read_marks(frame.to_rgb(), layouts, stages):
                yield describe(finding, layouts[index][0](), index, frame.full_size or (height, width), frame.reduction)


def refuse_marked(models: Models, key: bytes, frames: list[Frame]) -> None:
    """Raises AlreadyMarkedError if a page, or one of some frames of an animation, has a mark under the key."""
    step = max(len(frames) // _FRAMES_CHECKED, 1) if is_animation(frames) else 1
    if (earlier := next(readings(models, [key], frames[::step], _EARLIER_MARK_STAGES), None)) is not None:
        raise AlreadyMarkedError(earlier.payload)


def _first_failure(models: Models, key: bytes, frames: Iterable[Frame], payload: Payload) -> Reading | None:
    """The reading of the first page that, on a white or a black background, does not give the payload."""
    for frame in frames:
        for image in on_backgrounds(frame):
            reading = next(readings(models, [key], [Frame(image, "RGB")], [Scenes.unedited]), Reading(found=False))
            if reading.payload != payload:
                return reading
    return None


def rising_strengths(strength: float) -> list[float]:
    """The strengths to try in turn, from the one that was asked for."""
    return sorted({min(strength * step, MOST_STRENGTH) for step in _STRENGTH_STEPS})


def mark_and_save[Saved](
    models: Models,
    key: bytes,
    frames: list[Frame],
    payload: Payload,
    strength: float,
    verify: bool,
    save: Callable[[list[Frame]], Saved],
    reopen: Callable[[Saved], Iterable[Frame]],
    compact: bool = False,
) -> tuple[Saved, float, list[Message]]:
    """Marks and saves the frames, more strongly each time, until what was saved reads back."""
    check_strength(strength)
    check_payload(payload)
    for frame in frames:
        check_size(*frame.pixels.shape[:2])
    layout, painter = models.writer(key)
    if verify:
        refuse_marked(models, key, frames)
    attempts = [Options(each, fit=verify, compact=compact) for each in rising_strengths(strength)]
    while attempts:
        options = attempts[0]
        marked = mark_frames(layout, painter, frames, payload, options)
        saved, messages = save(marked.frames), marked.messages
        del marked  # A large picture's buffers should not pile up.
        failure = _first_failure(models, key, reopen(saved), payload) if verify else None
        if failure is None:
            return saved, options.strength, messages
        # A bond that fails on the unedited picture would have genuine copies called forgeries.
        attempts = [each._replace(bind=False) for each in attempts] if failure.copied else attempts[1:]
    raise ValueError(
        f"The mark did not read back, even at strength {options.strength:g}. Use a larger copy, or --format tiff."
    )
