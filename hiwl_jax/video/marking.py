"""Marking a clip with its checks: nothing lost, no earlier mark under the key, and a result that reads back."""

import functools
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

import av
from tqdm import tqdm

from hiwl_jax.formats.errors import Refusal
from hiwl_jax.formats.picture import Frame
from hiwl_jax.mark.cover import Cover
from hiwl_jax.mark.inputs import check_extras, check_strength
from hiwl_jax.mark.layout import check_size
from hiwl_jax.mark.models import Models
from hiwl_jax.mark.payload import SERIAL_BYTES, Message, Payload, check_payload
from hiwl_jax.mark.verifying import rising_strengths
from hiwl_jax.video.clips import Clip, PacketSummary
from hiwl_jax.video.embedding import mark_frames
from hiwl_jax.video.guard import Guard, checked_frames
from hiwl_jax.video.reading import read_clip
from hiwl_jax.video.transcoding import DAMAGED, extras_of, transcode
from watermark_common.keys import derive

_GROWTH = 1.12  # In bit rate. It pays for the mark, and leaves the encoder room to overshoot.


class MarkedClip(NamedTuple):
    """What marking a clip did."""

    strength: float  # The factor that was asked for, or a larger one if that did not read back.
    notes: tuple[str, ...]  # How else it differs from the original.
    bound: bool  # Whether the mark is tied to the clip's content.
    serials: tuple[bytes]  # The keyed hash of the original's video that the mark carries.


def serial_of_clip(key: bytes, packets: PacketSummary) -> bytes:
    """A keyed hash of a clip's coded video, which names the original whatever its metadata and sound."""
    return derive(key, "hiwl-2 clip serial", SERIAL_BYTES, packets.digest)


def marked_bit_rate(packets: PacketSummary) -> float:
    return _GROWTH * 8 * packets.size / packets.seconds


def mark_clip(
    models: Models,
    key: bytes,
    clip: Clip,
    file: BinaryIO,
    payload: Payload,
    strength: float = 1.0,
    *,
    guard: Guard | None,
    drop_extras: bool = False,
    progress: bool = False,
) -> MarkedClip:
    """Writes a marked copy to a `file` that can also be read, more strongly each time until it reads back.

    With no `guard`, it neither looks for an earlier mark nor reads its own back.
    """
    check_strength(strength)
    check_payload(payload)
    check_size(clip.height, clip.width)
    layout, painter = models.writer(key)
    if layout.format == 1:
        raise Refusal("This model writes format 1, which cannot mark a clip; mark with the shipped model.")
    notes = check_extras(extras_of(clip), drop_extras)
    if not (packets := clip.summarise_packets()).is_whole:
        raise Refusal(DAMAGED)
    keyframes = checked_frames(clip, keyframes=True)
    if guard:
        guard.refuse_marked(clip, keyframes)
    serial = serial_of_clip(key, packets)

    def can_bond(frames: list[Frame]) -> bool:
        return any(Cover(layout, painter, each, serial).can_bond for each in frames)

    # A clip that fades in may have one keyframe, and that a plain one.
    bound = can_bond(keyframes) or can_bond(checked_frames(clip, keyframes=False))

    def marked(message: Message, strength: float, frames: Iterable[av.VideoFrame]) -> Iterator[av.VideoFrame]:
        counted = tqdm(frames, total=packets.frames, unit="frame", leave=False, disable=not progress or None)
        return mark_frames(layout, painter, counted, message, strength)

    # The last try has no bond, in case it is the bond that fails.
    strengths = rising_strengths(strength)[::2]
    for each, binds in [*((each, bound) for each in strengths), *[(strengths[-1], False)] * bound]:
        file.seek(0)
        file.truncate()
        message = Message(payload, serial, binds)
        transcode(clip, file, functools.partial(marked, message, each), marked_bit_rate(packets))
        if not guard or any(x.payload == payload for x in read_clip(Clip(file), [models.readers(key)], first=True)):
            return MarkedClip(each, notes, binds, (serial,))
    raise Refusal(f"The mark did not read back, even at strength {each:g}. Use a copy at a higher bit rate.")
