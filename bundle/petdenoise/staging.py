"""Outputs that appear whole or not at all."""

import filecmp
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from petdenoise.errors import InputError


def is_free(path: Path) -> bool:
    """Whether nothing is at the path. An empty folder is free."""
    return not os.path.lexists(path) or (path.is_dir() and not any(path.iterdir()))


def require_free(path: Path) -> None:
    """Refuse a path that holds anything."""
    if not is_free(path):
        raise InputError(path, "already exists", "Choose another output path, or remove it")


def is_replaceable(folder: Path) -> bool:
    """Whether `staged` can put a new folder in this one's place: not so for a mount point or the working directory."""
    folder = folder.resolve()
    return not folder.is_dir() or not (
        os.path.ismount(folder) or folder == Path.cwd() or not os.access(folder.parent, os.W_OK)
    )


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield an unused path with the same name; the file or folder made there moves to `path` on success.

    Files made beside it, such as a sidecar, move first. What a killed run left for the same path is removed.
    """
    require_free(path)
    path = path.resolve()
    drafts = path.parent / f".partial-{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:12]}"
    new_folders = [drafts, *(folder for folder in path.parents if not folder.exists())]
    workshop = None
    try:
        drafts.mkdir(parents=True, exist_ok=True)
        for abandoned in list(drafts.iterdir()):
            # Renamed first, so that a run that is still alive fails instead of publishing half of it.
            shutil.rmtree(abandoned.rename(f"{abandoned}~"))
        workshop = Path(tempfile.mkdtemp(dir=drafts))
        yield workshop / path.name
        _publish(workshop, path)
    finally:
        if workshop:
            shutil.rmtree(workshop, ignore_errors=True)
        for folder in new_folders:
            with suppress(OSError):
                folder.rmdir()


def _publish(workshop: Path, path: Path) -> None:
    require_free(path)
    companions = {file: path.with_name(file.name) for file in workshop.iterdir() if file.name != path.name}
    for file, target in companions.items():
        # An identical one is left by a run that was killed between these moves.
        if not (target.is_file() and filecmp.cmp(file, target, shallow=False)):
            require_free(target)
    if path.is_dir():
        # The user made this folder, perhaps to keep others out.
        if (workshop / path.name).is_dir():
            shutil.copymode(path, workshop / path.name)
        path.rmdir()
    for file, target in companions.items():
        file.replace(target)
    (workshop / path.name).replace(path)
