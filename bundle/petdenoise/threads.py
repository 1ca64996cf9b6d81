"""Array and file work on several cores, which share their memory. NumPy and the system release Python's lock for it."""

import ctypes
import os
import platform
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# More would only wait for that lock.
_THREADS = min(os.cpu_count() or 1, 4)
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """The results in order. After an error or an interrupt, no further item is begun."""
    with ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(function, items))


def reuse_freed_memory() -> None:
    """Have glibc keep freed arrays for any thread's next one, rather than have the kernel map and zero them anew.

    The process then holds its peak until it ends, so this is not for a server.
    """
    if platform.libc_ver()[0] == "glibc":
        for setting in ((_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1), (_M_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(*setting)
