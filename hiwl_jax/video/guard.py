"""The guard against marking a clip twice under one key."""

import collections
import itertools

import numpy as np

from hiwl_jax.formats.picture import Frame
from hiwl_jax.mark.models import Models
from hiwl_jax.mark.verifying import AlreadyMarkedError, refuse_marked
from hiwl_jax.video.clips import Clip
from hiwl_jax.video.pooling import Pool, expected_sides
from hiwl_jax.video.sampling import samples, spread

_FRAMES_CHECKED, _FRAMES_POOLED = 3, 6
_CLIPS_REMEMBERED = 16


def checked_frames(clip: Clip, keyframes: bool) -> list[Frame]:
    """A few frames that stand for the whole clip."""
    return [Frame(each.image, "RGB") for each in spread(clip, _FRAMES_CHECKED, keyframes)]


class Guard:
    """Searches clips for a key's mark. It remembers the latest that had none, so many copies cost one search."""

    def __init__(self, models: Models, key: bytes) -> None:
        self._models, self._key = models, key
        self._unmarked = collections.deque[str](maxlen=_CLIPS_REMEMBERED)  # The digests of their files.

    def refuse_marked(self, clip: Clip, keyframes: list[Frame] | None = None) -> None:
        """Raises AlreadyMarkedError if a few keyframes carry the mark, or any few seconds together do."""
        if (digest := clip.digest()) in self._unmarked:
            return
        refuse_marked(self._models, self._key, keyframes or checked_frames(clip, keyframes=True))
        layout, _ = self._models.writer(self._key)
        for shape, alike in itertools.groupby((each.image for each in samples(clip)), np.shape):
            for window in itertools.batched(alike, _FRAMES_POOLED, strict=False):
                if message := Pool(layout, expected_sides(layout, *shape[:2])[0]).decode_with(list(window)):
                    raise AlreadyMarkedError(message.payload)
        self._unmarked.append(digest)
