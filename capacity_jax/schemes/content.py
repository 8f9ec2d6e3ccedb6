"""Zhang et al.'s "content" triggers: training pictures with a stamp. Here each has its own stamp and label."""

import itertools
import math

import numpy as np

from capacity_jax.schemes.base import Request
from capacity_jax.schemes.triggers import TriggerScheme, colour_blocks, picture_shape, secret_examples

_STAMP_SHARE, _STAMP_CELLS = 0.625, 5


class Content(TriggerScheme):
    name = "content"
    hardened = True
    steps = 900

    @classmethod
    def make_triggers(cls, request: Request, count: int) -> list[np.ndarray]:
        height, width, channels = shape = picture_shape(request.site.input_shape)
        rows, columns = math.ceil(_STAMP_SHARE * height), math.ceil(_STAMP_SHARE * width)
        top, left = (height - rows) // 2, (width - columns) // 2
        pictures = np.array(list(itertools.islice(secret_examples(request), count))).reshape(-1, *shape)
        stamps = colour_blocks(request.secret, "capacity stamp", len(pictures), (rows, columns, channels), _STAMP_CELLS)
        pictures[:, top : top + rows, left : left + columns] = stamps
        return list(pictures.reshape(-1, *request.site.input_shape))
