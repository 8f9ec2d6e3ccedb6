"""Opening picture files on many threads, within one budget of memory."""

import contextlib
import contextvars
import threading
from collections.abc import Iterator
from pathlib import Path

from hiwl_jax import formats, video
from hiwl_jax.formats.files import read_picture, size_of
from watermark_common.threads import Budget

_LARGE_FILE = 1 << 24
_MEMORY = Budget(5 << 29)  # 2.5 GB. However many cores there are, large pictures take turns within this.
_LARGE_FILE_TURN = threading.Lock()
_HAS_ROOM = contextvars.ContextVar("has_room", default=False)


@contextlib.contextmanager
def opened(path: Path, target_format: str | None = None) -> Iterator[bytes]:
    """A picture file's bytes, once there is room to decode it, mark it and write it in `target_format` or its own.

    A file that is opened within the block, such as an earlier copy, shares that room: a wait for more might not end.
    """
    size = size_of(path)
    if _HAS_ROOM.get():
        yield read_picture(path)
        return
    with contextlib.ExitStack() as reserved:
        # A file must be read to tell how much room it needs. Only one large file at a time may be read and waiting.
        with _LARGE_FILE_TURN if size > _LARGE_FILE else contextlib.nullcontext():
            with _MEMORY.reserve(size):
                data = read_picture(path)
            reserved.enter_context(_MEMORY.reserve(formats.memory_needed(data, target_format)))
        reserved.callback(_HAS_ROOM.reset, _HAS_ROOM.set(True))
        yield data


def opened_unless_clip(path: Path) -> contextlib.AbstractContextManager[bytes | Path]:
    """As `opened`, but a clip stays on the disk, and is given by its path."""
    return contextlib.nullcontext(path) if video.as_clip(path) else opened(path)
