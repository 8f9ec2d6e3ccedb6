"""Finding files, and writing files and folders that appear whole or not at all."""

import contextlib
import os
import re
import secrets
import shutil
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from watermark_common.io.protection import refuse_irreplaceable


def local_path(path: str | os.PathLike[str]) -> Path:
    """A path as a user wrote it, with ~ expanded.

    It refuses a URL or "-". `Path` alone would make local folders of those names, where work gets lost.
    """
    if re.match(r"\w\w+://", text := os.fspath(path)):
        raise ValueError(f"Got {text}; expected a path on this machine. Download it, or mount its bucket.")
    if path == "-":
        raise ValueError("Got -, but standard input and output are not supported here; expected a file or folder.")
    if not text:
        raise ValueError("Got an empty path; expected a file or folder.")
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
    """Raises FileExistsError if `path` exists, unless `overwrite` is set and it is a file that may be replaced."""
    if os.path.lexists(path):
        refuse_irreplaceable(path)
        if not overwrite:
            raise FileExistsError(f"{path} exists; pass --overwrite to replace it.")


def mode_of_copy(source: Path) -> int:
    """The permissions for a copy of a file. A copy of a private file stays private."""
    return source.stat().st_mode & 0o666 | stat.S_IWUSR


def _write_then_name(path: Path, mode: int, fill: Callable[[int], None]) -> bool:
    """On Linux a file can be written before it has a name, so that even a killed process leaves nothing behind."""
    try:
        descriptor = os.open(path.parent, os.O_TMPFILE | os.O_RDWR, mode)
    except AttributeError, OSError:
        return False
    try:
        fill(descriptor)
        with contextlib.suppress(FileNotFoundError, PermissionError):  # No /proc, or no links on this disk.
            os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)
            return True
        return False
    finally:
        os.close(descriptor)


def write_new(
    path: Path,
    data: bytes | Callable[[BinaryIO], object],
    overwrite: bool = False,
    *,
    mode: int = 0o666,
    durable: bool = True,
    prepare: Callable[[int], None] | None = None,
) -> None:
    """Writes a file whole or not at all, and makes its folder. It never replaces a key.

    Args:
        data: The content, or a function that writes it to an empty file, which it may also read.
        overwrite: Whether it may replace a file.
        mode: The permissions, before the umask.
        durable: Whether to wait until it is on the disk. A file that replaces another always waits.
        prepare: Gets the new file's descriptor before the file has its name.
    """
    refuse_existing(path, overwrite)
    if not path.parent.is_dir():
        path.parent.mkdir(parents=True, exist_ok=True)
    partial = _partial_name(path)
    replacing = overwrite and os.path.lexists(path)

    def fill(descriptor: int) -> None:
        if prepare:
            prepare(descriptor)
        with open(descriptor, "r+b", closefd=False) as file:
            data(file) if callable(data) else file.write(data)
        if durable or replacing:
            os.fsync(descriptor)

    try:
        try:
            named = _write_then_name(partial if replacing else path, mode, fill)
        except FileExistsError:  # Another process has just written it.
            named = False
        if named and not replacing:
            return
        if not named:
            with open(partial, "x+b", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                fill(file.fileno())
            refuse_existing(path, overwrite)
        partial.replace(path)
    except BaseException as error:
        partial.unlink(missing_ok=True)
        if isinstance(error, OSError) and error.errno:
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise


def refuse_used_folder(path: Path) -> None:
    """Raises FileExistsError unless `path` is new or an empty folder."""
    if os.path.lexists(path) and not (path.is_dir() and not any(path.iterdir())):
        raise FileExistsError(f"{path} exists; choose a new folder.")


@contextlib.contextmanager
def new_folder(path: Path, *, private: bool = False) -> Iterator[Path]:
    """Yields a folder to fill, which takes the name `path` once the block ends well."""
    refuse_used_folder(path)
    path = path.resolve()
    partial = _partial_name(path)
    partial.mkdir(0o700 if private else 0o777, parents=True)
    try:
        yield partial
        if path.is_dir():
            path.rmdir()  # It is empty, and Windows renames nothing onto a folder.
        partial.rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
