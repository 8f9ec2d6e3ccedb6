"""Marking all the frames of a picture: pages each on their own, and an animation as one."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hiwl_jax.formats.picture import Frame
from hiwl_jax.mark import format_1
from hiwl_jax.mark.adding import with_residual
from hiwl_jax.mark.cover import Cover
from hiwl_jax.mark.layout import Layout
from hiwl_jax.mark.painter import Painter
from hiwl_jax.mark.payload import Message, Payload
from hiwl_jax.mark.strength import fitted_strengths, usual_strength


class Marked(NamedTuple):
    """Marked frames, and the message of each page, or the one message of an animation."""

    frames: list[Frame]
    messages: list[Message]


class Options(NamedTuple):
    strength: float  # A factor on the strength that the picture would get.
    fit: bool  # Try edits to find that strength, rather than take the usual one.
    bind: bool = True  # Bind the mark to the picture, where that can be done.
    compact: bool = False  # The frames will be compressed without loss, so keep flat ground cheap.


def _mark_shot(layout: Layout, painter: Painter, frames: Sequence[Frame], payload: Payload, options: Options) -> Marked:
    """Frames that share one serial, one placement and one strength, so that the mark does not flicker."""
    cover = Cover(layout, painter, frames[0])
    serial = cover.serial
    bound = (
        options.bind and cover.can_bond and all(Cover(layout, painter, each, serial).can_bond for each in frames[1:])
    )
    message = Message(payload, serial, bound)
    strengths = fitted_strengths(cover, message) if options.fit else usual_strength(cover)
    covers = itertools.chain([cover], (Cover(layout, painter, each, serial) for each in frames[1:]))
    marked = [
        with_residual(each.frame, each.residual(message, strengths), options.strength, options.compact)
        for each in covers
    ]
    return Marked(marked, [message])


def _hold_still(frames: Sequence[Frame], marked: Sequence[Frame]) -> None:
    """What stood still in an animation stays still, which also keeps its file small."""
    for (before, marked_before), (frame, marked_frame) in itertools.pairwise(zip(frames, marked, strict=True)):
        if frame.pixels.shape == before.pixels.shape:
            still = (frame.pixels == before.pixels).all(-1, keepdims=True)
            np.copyto(marked_frame.pixels, marked_before.pixels, where=still)


def is_animation(frames: Sequence[Frame]) -> bool:
    return any(frame.duration for frame in frames)


def mark_frames(
    layout: Layout, painter: Painter, frames: Sequence[Frame], payload: Payload, options: Options
) -> Marked:
    """Marked copies of a picture's frames, in the format of the layout's model."""
    if layout.format == 1:
        marked = Marked(
            list(format_1.mark_frames(layout, frames, Message(payload), options.strength)), [Message(payload)]
        )
    elif is_animation(frames):
        marked = _mark_shot(layout, painter, frames, payload, options)
    else:
        pages = [_mark_shot(layout, painter, [frame], payload, options) for frame in frames]
        marked = Marked([page.frames[0] for page in pages], [page.messages[0] for page in pages])
    if is_animation(frames):
        _hold_still(frames, marked.frames)
    return marked
