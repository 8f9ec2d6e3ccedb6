"""Opening picture files on many threads, within one budget of memory."""

import contextlib
import contextvars
import stat
import threading
from collections.abc import Iterator
from pathlib import Path

from hiwl_jax import formats
from watermark_common.threads import Budget

_LARGEST_FILE = 1 << 31
_LARGE_FILE = 1 << 24
_MEMORY = Budget(5 << 29)  # 2.5 GB. However many cores there are, large pictures take turns within this.
_LARGE_FILE_TURN = threading.Lock()
_HAS_ROOM = contextvars.ContextVar("has_room", default=False)


def _read_picture(path: Path) -> bytes:
    with path.open("rb", buffering=0) as file:
        if formats.sniff(start := file.read(formats.SNIFFED_BYTES)) is None:
            formats.inspect(start)  # Raises, and spares reading a large file that is something else.
        file.seek(0)
        return file.read()


@contextlib.contextmanager
def opened(path: Path, target_format: str | None = None) -> Iterator[bytes]:
    """A picture file's bytes, once there is room to decode it, mark it and write it in `target_format` or its own.

    A file that is opened within the block, such as an earlier copy, shares that room: a wait for more might not end.
    """
    status = path.stat()
    if not stat.S_ISREG(status.st_mode) and not stat.S_ISDIR(status.st_mode):
        raise ValueError("It is not an ordinary file.")
    if status.st_size > _LARGEST_FILE:
        raise ValueError(f"It is over {_LARGEST_FILE >> 30} GB, which is the limit.")
    if _HAS_ROOM.get():
        yield _read_picture(path)
        return
    with contextlib.ExitStack() as reserved:
        # A file must be read to tell how much room it needs. Only one large file at a time may be read and waiting.
        with _LARGE_FILE_TURN if status.st_size > _LARGE_FILE else contextlib.nullcontext():
            with _MEMORY.reserve(status.st_size):
                data = _read_picture(path)
            reserved.enter_context(_MEMORY.reserve(formats.memory_needed(data, target_format)))
        reserved.callback(_HAS_ROOM.reset, _HAS_ROOM.set(True))
        yield data
