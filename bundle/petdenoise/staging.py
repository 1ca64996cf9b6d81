"""Outputs that appear whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from petdenoise.errors import InputError


def require_free(path: Path) -> None:
    """Refuse a path that holds anything. An empty folder is free."""
    if os.path.lexists(path) and not (path.is_dir() and not any(path.iterdir())):
        raise InputError(path, "already exists", "Choose another output path, or remove it")


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield an unused path with the same name; the file or folder made there moves to `path` on success."""
    require_free(path)
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    workshop = Path(tempfile.mkdtemp(prefix=".partial-", dir=path.parent))
    try:
        yield workshop / path.name
        require_free(path)
        (workshop / path.name).replace(path)
    finally:
        shutil.rmtree(workshop)
