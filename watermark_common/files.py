"""Writing files and folders whole or not at all, and never over others unless told to."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path


def _partial_name(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{secrets.token_hex(8)}.partial")


def refuse_existing(path: Path, overwrite: bool) -> None:
    if os.path.lexists(path) and not overwrite:
        raise FileExistsError(f"{path} exists; pass --overwrite to replace it.")


def write_new(path: Path, data: bytes, overwrite: bool = False, *, private: bool = False) -> None:
    partial, mode = _partial_name(path), 0o600 if private else 0o666
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        refuse_existing(path, overwrite)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def refuse_used_folder(path: Path) -> None:
    if os.path.lexists(path) and not (path.is_dir() and not any(path.iterdir())):
        raise FileExistsError(f"{path} exists; choose a new folder.")


@contextlib.contextmanager
def new_folder(path: Path, *, private: bool = False) -> Iterator[Path]:
    """Yields a folder to fill, which takes the name `path` once the block ends well."""
    refuse_used_folder(path)
    partial = _partial_name(path.resolve())
    partial.mkdir(0o700 if private else 0o777)
    try:
        yield partial
        partial.replace(path.resolve())
    finally:
        shutil.rmtree(partial, ignore_errors=True)
