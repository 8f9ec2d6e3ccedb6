"""What no output may ever replace, even with --overwrite: a key, or anything that the command reads."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

_KEY_FORMAT = re.compile(rb'watermark-key-\d+:\s*[0-9a-f]{64}|"format":\s*"capacity-key-\d+"', re.IGNORECASE)
_BYTES_SEARCHED = 4096


def identity(path: Path) -> tuple[int, int] | None:
    """What tells one file from another however it is named, through links too. None if there is no such file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def refuse_irreplaceable(path: Path) -> None:
    """Raises FileExistsError if `path` is a key of either kind, whatever its name, or is no ordinary file."""
    if not path.exists():
        return
    if not path.is_file():
        raise FileExistsError(f"{path} is a folder, pipe or device; expected the name of an ordinary file.")
    with path.open("rb") as file:
        start = file.read(_BYTES_SEARCHED).replace(b"\0", b"")  # A Windows shell saves text as UTF-16.
    if _KEY_FORMAT.search(start):
        raise FileExistsError(f"{path} is a key, and a key is never replaced. Choose another output.")


class Inputs:
    """The files and folders that a command reads. A folder stands for all that is in it."""

    def __init__(self, paths: Iterable[str | os.PathLike[str] | None]) -> None:
        self._identities = {identity(Path(path)) for path in paths if path} - {None}

    def __contains__(self, path: Path) -> bool:
        """Whether `path` exists, and is an input or lies within one."""
        return path.exists() and any(identity(each) in self._identities for each in (path, *path.resolve().parents))

    def check_output(self, path: Path) -> None:
        """Raises FileExistsError if writing `path` would replace an input or a key."""
        if path.is_file():
            refuse_irreplaceable(path)
        if path in self:
            raise FileExistsError(f"{path} is also an input, and an input is never replaced. Choose another output.")
