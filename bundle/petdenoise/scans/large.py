"""Arrays that may be too large for memory. Those lie in a temporary file, and only the part in use stays in memory."""

import math
import mmap
import os
import shutil
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Sequence

import numpy as np

from petdenoise.errors import InputError
from petdenoise.scans.scan import Volume

SCAN_IN_MEMORY_BYTES = 3_200_000_000
"""The largest frame that is allowed, so only a series of frames is ever kept in a file."""
# A larger series goes to a file if there is room for one, as denoising it takes about 2 GB more.
_SERIES_IN_MEMORY_BYTES = 1_000_000_000
# In this time, a few cores touch about a gigabyte.
_RELEASE_S = 0.1


def new_voxels(shape: Sequence[int], in_memory_bytes: int | None = None) -> Volume:
    """An array to fill. Its file, if it has one, has no name and goes when the array does, even after a kill."""
    size, is_series = 4 * math.prod(shape), math.prod(shape[:-3]) > 1
    if size <= min(in_memory_bytes or (_SERIES_IN_MEMORY_BYTES if is_series else size), SCAN_IN_MEMORY_BYTES):
        return np.empty(shape, np.float32)
    folder = tempfile.gettempdir()
    if shutil.disk_usage(folder).free < size:
        if size <= SCAN_IN_MEMORY_BYTES:
            return np.empty(shape, np.float32)
        cause = f"has no room for the {size / 1e9:.1f} GB of a series that is too large for memory"
        raise InputError(folder, cause, "Set TMPDIR to a folder on a larger disk")
    with tempfile.TemporaryFile() as file:
        file.truncate(size)
        if sys.platform == "linux":  # A disk that fills up later would otherwise end the process without a message.
            os.posix_fallocate(file.fileno(), 0, size)
        pages = mmap.mmap(file.fileno(), size)
    if sys.platform != "win32":
        threading.Thread(target=_release, args=(weakref.ref(pages),), daemon=True).start()
    return np.frombuffer(pages, np.float32).reshape(shape)


def copy_of(voxels: Volume) -> Volume:
    copy = new_voxels(voxels.shape)
    copy[:] = voxels
    return copy


def _release(reference: "weakref.ref[mmap.mmap]") -> None:
    """Keep handing the pages that were touched back to the file's cache, which the system frees as it needs to."""
    while (pages := reference()) is not None:
        pages.madvise(mmap.MADV_DONTNEED)
        del pages
        time.sleep(_RELEASE_S)
