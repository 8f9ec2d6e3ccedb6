"""Tuning the process's allocator for long numerical work. Only commands call this: a library leaves it alone."""

import ctypes
import platform


def keep_freed_memory() -> None:
    """XLA's CPU backend allocates its scratch space anew each step, and glibc would fault every page in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        for option, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)
