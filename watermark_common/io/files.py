"""Finding files, and writing files and folders whole or not at all, over others only when told to."""

import contextlib
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path


def local_path(path: str | os.PathLike[str]) -> Path:
    """A path as a user wrote it. `Path` alone would make local folders named ~ and gs:, where work gets lost."""
    if re.match(r"\w\w+://", text := os.fspath(path)):
        raise ValueError(f"Got {text}; expected a path on this machine. Download it, or mount its bucket.")
    return Path(os.path.expanduser(text))  # noqa: PTH111  Path.expanduser fails on a file named ~draft.jpg.


def walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Files at any depth, in order. Hidden ones, such as macOS's `._` companions, are left out.

    Links are followed, except into the folders in `seen`, to which each one that is entered is added.
    """
    seen.add(folder.resolve())
    try:
        entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    except OSError:
        yield folder  # Opening it will give the cause.
        return
    for entry in entries:
        if not entry.is_dir():
            yield from [entry] * (entry.is_file() or entry.is_symlink())
        elif entry.resolve() not in seen:
            yield from walk(entry, seen)


def _partial_name(path: Path) -> Path:
    return path.with_name(f".{secrets.token_hex(8)}.partial")


def refuse_existing(path: Path, overwrite: bool) -> None:
    if os.path.lexists(path) and not overwrite:
        raise FileExistsError(f"{path} exists; pass --overwrite to replace it.")


def _write_all(descriptor: int, data: bytes, durable: bool) -> None:
    left = memoryview(data)
    while left:
        left = left[os.write(descriptor, left) :]
    if durable:
        os.fsync(descriptor)


def _write_then_name(path: Path, data: bytes, mode: int, durable: bool) -> bool:
    """On Linux a file can be written before it has a name, so that even a killed process leaves nothing behind."""
    try:
        descriptor = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, mode)
    except (AttributeError, OSError):
        return False
    try:
        _write_all(descriptor, data, durable)
        with contextlib.suppress(FileNotFoundError, PermissionError):  # No /proc, or no links on this disk.
            os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)
            return True
        return False
    finally:
        os.close(descriptor)


def write_new(path: Path, data: bytes, overwrite: bool = False, *, mode: int = 0o666, durable: bool = True) -> None:
    """A file that replaces another is always `durable`: on the disk before the old one goes."""
    refuse_existing(path, overwrite)
    if not path.parent.is_dir():
        path.parent.mkdir(parents=True, exist_ok=True)
    partial, replacing = _partial_name(path), overwrite and os.path.lexists(path)
    try:
        if not _write_then_name(partial if replacing else path, data, mode, durable or replacing):
            with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                _write_all(file.fileno(), data, durable or replacing)
            refuse_existing(path, overwrite)
        elif not replacing:
            return
        partial.replace(path)
    except BaseException as error:
        partial.unlink(missing_ok=True)
        if isinstance(error, OSError) and error.errno:
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise


def refuse_used_folder(path: Path) -> None:
    if os.path.lexists(path) and not (path.is_dir() and not any(path.iterdir())):
        raise FileExistsError(f"{path} exists; choose a new folder.")


@contextlib.contextmanager
def new_folder(path: Path, *, private: bool = False) -> Iterator[Path]:
    """Yields a folder to fill, which takes the name `path` once the block ends well."""
    refuse_used_folder(path)
    partial = _partial_name(path.resolve())
    partial.mkdir(0o700 if private else 0o777, parents=True)
    try:
        yield partial
        partial.replace(path.resolve())
    finally:
        shutil.rmtree(partial, ignore_errors=True)
