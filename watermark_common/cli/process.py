"""Setting up a process of our own for numerical work. Only commands call these: a library leaves its host alone."""

import ctypes
import gc
import glob
import importlib
import logging
import os
import platform
import re
import warnings
from pathlib import Path
from types import ModuleType
from typing import Any

_CACHE_WARNING = r"Error \w+ persistent compilation cache entry for '(.*?)'"


def keep_freed_memory() -> None:
    """Tells glibc to reuse large freed blocks, where it would return them and fault each page in again.

    That saves a tenth of the time to mark a folder of photos, whose every buffer is such a block.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        for option, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def prepare_process(module: str) -> ModuleType:
    """Imports a command's module, with the garbage collector off: it would add a tenth to that time."""
    logging.getLogger("absl").setLevel(logging.ERROR)  # Orbax narrates every save.
    gc.disable()
    imported = importlib.import_module(module)
    gc.freeze()
    gc.enable()
    return imported


def cache_folder() -> Path | None:
    """Our folder in the user's cache, or None if there is none to write in."""
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "hiwl-jax")
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError, RuntimeError:
        return None
    return folder if os.access(folder, os.W_OK) else None


def cache_compilations() -> None:
    """Keeps JAX's compiled programs between runs, and mends damaged ones. Call it before JAX is imported."""
    if (own := cache_folder()) is None:
        return
    folder = Path(os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(own)))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    show = warnings.showwarning

    def mend_or_show(message: Warning | str, *details: Any, **more: Any) -> None:
        """JAX warns of a damaged entry and compiles again, but saves the result only if the entry is gone."""
        if not (damaged := re.match(_CACHE_WARNING, str(message))):
            show(message, *details, **more)
            return
        for entry in folder.glob(f"{glob.escape(damaged[1])}-*"):
            entry.unlink(missing_ok=True)

    warnings.filterwarnings("always", _CACHE_WARNING)
    warnings.showwarning = mend_or_show
