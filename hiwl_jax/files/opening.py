"""Opening picture files on many threads, within one budget of memory."""

import contextlib
import stat
from collections.abc import Iterator
from pathlib import Path

from hiwl_jax import formats
from watermark_common.threads import Budget

_LARGEST_FILE = 1 << 31
_BYTES_PER_PIXEL = 10
_MEMORY = Budget(3 << 30)  # However many cores there are, large pictures take turns within this.


@contextlib.contextmanager
def opened(path: Path) -> Iterator[bytes]:
    """A picture file's bytes, once there is room to decode them."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode) and not stat.S_ISDIR(status.st_mode):
        raise ValueError("It is not an ordinary file.")
    if status.st_size > _LARGEST_FILE:
        raise ValueError(f"It is over {_LARGEST_FILE >> 30} GB, which is the limit.")
    with path.open("rb", buffering=0) as file:
        if formats.sniff(start := file.read(formats.SNIFFED_BYTES)) is None:
            formats.inspect(start)  # Raises, and spares reading a large file that is something else.
        file.seek(0)
        data = file.read()
    _, (width, height, frames) = formats.inspect(data)
    with _MEMORY.reserve(_BYTES_PER_PIXEL * width * height * frames):
        yield data
