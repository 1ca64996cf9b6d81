"""Array and file work on several cores. NumPy and the operating system release Python's lock for it."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# More would only wait for that lock.
_THREADS = min(os.cpu_count() or 1, 4)


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """The results in order. After an error or an interrupt, no further item is begun."""
    with ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(function, items))
