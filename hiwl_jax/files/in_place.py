"""Changing a file's content and nothing else: its owner, group, mode, extended attributes and links all stay."""

import contextlib
import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path

from watermark_common.io.files import write_new
from watermark_common.io.protection import identity


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Waits until no other thread or run is changing the file, and keeps them waiting until the block ends."""
    while True:
        with path.open("r+b") as file:
            if sys.platform != "win32":
                import fcntl

                fcntl.flock(file, fcntl.LOCK_EX)
            status = os.fstat(file.fileno())
            if identity(path) == (status.st_dev, status.st_ino):  # If not, it was replaced during the wait.
                _check_for_backup(path.resolve())
                yield
                return


def rewrite(path: Path, old: bytes, new: bytes) -> None:
    """Changes the content of a `locked` file from `old` to `new`. If that fails, the old content stays."""
    path = path.resolve()
    if path.read_bytes() != old:
        raise ValueError("Another program changed it while it was being marked. Run the command again.")
    # Swapping in a new file is atomic, but that file must be able to pass for the old one.
    if path.stat().st_nlink == 1 and hasattr(os, "listxattr"):
        with contextlib.suppress(PermissionError):
            write_new(path, new, overwrite=True, mode=0o600, prepare=lambda file: _copy_attributes(path, file))
            return
    write_new(_backup(path), old, mode=0o600)
    try:
        _write_through(path, new)
    except OSError:
        _write_through(path, old)
        _backup(path).unlink()
        raise
    _backup(path).unlink()


def _copy_attributes(path: Path, descriptor: int) -> None:
    """Raises PermissionError if this user may not set one of them."""
    status = path.stat()
    os.fchown(descriptor, status.st_uid, status.st_gid)
    wanted, inherited = _extended_attributes(path), _extended_attributes(descriptor)
    for name in inherited.keys() - wanted.keys():
        os.removexattr(descriptor, name)
    for name, value in wanted.items() - inherited.items():
        os.setxattr(descriptor, name, value)
    os.fchmod(descriptor, stat.S_IMODE(status.st_mode))


def _extended_attributes(file: Path | int) -> dict[str, bytes]:
    try:
        names = os.listxattr(file)
    except OSError:  # This kind of disk has none.
        return {}
    return {name: os.getxattr(file, name) for name in names}


def _write_through(path: Path, data: bytes) -> None:
    with path.open("r+b") as file:
        file.write(data)
        file.truncate()
        os.fsync(file.fileno())


def _backup(path: Path) -> Path:
    """Where the old content is kept while the file itself is written."""
    return path.with_name(f".{path.name[:48]}.{path.stat().st_ino}.original")


def _check_for_backup(path: Path) -> None:
    if not (backup := _backup(path)).exists():
        return
    if backup.read_bytes() != path.read_bytes():
        raise ValueError(f"A run was killed while writing it. Copy its original, {backup}, over it and run again.")
    backup.unlink()
