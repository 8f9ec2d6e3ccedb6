"""Reading a picture file from disk, within the limit on its size."""

import stat
from pathlib import Path

from hiwl_jax import formats

LARGEST_FILE = 1 << 31


def check_file_size(size: int) -> int:
    """Returns the size, or raises ValueError if it is past the limit."""
    if size > LARGEST_FILE:
        raise ValueError(f"It is over {LARGEST_FILE >> 30} GB, which is the limit.")
    return size


def size_of(path: Path) -> int:
    """A file's size. Raises ValueError if it is too large, or is a pipe or device, whose reading might never end."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode) and not stat.S_ISDIR(status.st_mode):
        raise ValueError("It is not an ordinary file.")
    return check_file_size(status.st_size)


def read_picture(path: Path) -> bytes:
    """A picture file's bytes. Raises ValueError if it is no picture, or past the limit."""
    size_of(path)
    with path.open("rb", buffering=0) as file:
        if formats.sniff(start := file.read(formats.SNIFFED_BYTES)) is None:
            formats.inspect(start)  # Raises, and spares reading a large file that is something else.
        file.seek(0)
        return file.read()
