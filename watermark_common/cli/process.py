"""Setting up a process of our own for numerical work. Only commands call these: a library leaves its host alone."""

import ctypes
import gc
import importlib
import logging
import os
import platform
from pathlib import Path
from types import ModuleType


def keep_freed_memory() -> None:
    """XLA and the codecs allocate their buffers anew each time, and glibc would fault every page in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        for option, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def prepare_process(module: str) -> ModuleType:
    """Also imports `module`. The collector would spend a tenth of that time on objects that never die."""
    logging.getLogger("absl").setLevel(logging.ERROR)  # Orbax narrates every save.
    keep_freed_memory()
    gc.disable()
    imported = importlib.import_module(module)
    gc.freeze()
    gc.enable()
    return imported


def cache_compilations() -> None:
    """Keeps JAX's compiled programs between runs, if the user has a cache folder. Call it before JAX is imported."""
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "hiwl-jax")
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return
    if os.access(folder, os.W_OK):
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
