"""Outputs that appear whole or not at all."""

import errno
import filecmp
import hashlib
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from petdenoise.errors import InputError

if sys.platform != "win32":
    import fcntl

_LOCK = "lock"
_reserved: ContextVar[frozenset[Path]] = ContextVar("reserved", default=frozenset())


def real_path(path: Path) -> Path:
    """The absolute path with no links in it. It need not exist, but a loop of links is refused."""
    try:
        path.stat()
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise InputError(path, "leads into a loop of symbolic links", "Correct the link") from None
    return Path(os.path.realpath(path))


def is_free(path: Path) -> bool:
    """Whether nothing is at the path. An empty folder is free."""
    return not os.path.lexists(path) or (path.is_dir() and not any(path.iterdir()))


def require_free(path: Path) -> None:
    """Refuse a path that holds anything."""
    real_path(path)
    if not is_free(path):
        raise InputError(path, "already exists", "Choose another output path, or remove it")


def is_replaceable(folder: Path) -> bool:
    """Whether `staged` can put a new folder in this one's place: not so for a mount point or the working directory."""
    folder = real_path(folder)
    return not folder.is_dir() or not (
        os.path.ismount(folder) or folder == Path.cwd() or not os.access(folder.parent, os.W_OK)
    )


@contextmanager
def reserved(path: Path) -> Iterator[Path]:
    """Wait until no other run works on `path`, keep the others waiting, and yield a hidden folder beside it.

    What a killed run left in that folder is removed. Calls for the same path may be nested.
    """
    path = real_path(path)
    drafts = path.parent / f".partial-{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:12]}"
    if drafts in _reserved.get():
        yield drafts
        return
    with ExitStack() as stack:
        for folder in reversed([drafts, *(folder for folder in path.parents if not folder.exists())]):
            stack.callback(_remove_if_empty, folder)
        lock = _wait_for_lock(drafts / _LOCK)
        stack.callback(_unlock, drafts / _LOCK, lock)
        stack.callback(_reserved.reset, _reserved.set(_reserved.get() | {drafts}))
        for abandoned in [entry for entry in drafts.iterdir() if entry.is_dir()]:
            # Renamed first: where locks do not work, a run that is still alive fails instead of publishing half.
            shutil.rmtree(abandoned.rename(f"{abandoned}~"))
        yield drafts


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield an unused path with the same name; the file or folder made there moves to `path` on success.

    Files made beside it, such as a sidecar, move first.
    """
    require_free(path)
    with reserved(path) as drafts:
        require_free(path)
        workshop, path = Path(tempfile.mkdtemp(dir=drafts)), real_path(path)
        try:
            yield workshop / path.name
            _publish(workshop, path)
        finally:
            shutil.rmtree(workshop, ignore_errors=True)


def remove_whole(folder: Path) -> None:
    """Delete a folder so that no part of it stays in its place, even after a kill."""
    with reserved(folder) as drafts, tempfile.TemporaryDirectory(dir=drafts) as waste:
        real_path(folder).rename(Path(waste, "removed"))


def _wait_for_lock(file: Path) -> int:
    """Lock a file that its last holder deletes, perhaps with its folder, and return its descriptor."""
    vanished = 0
    while True:
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(file, os.O_RDWR | os.O_CREAT, 0o666)
        except (FileNotFoundError, FileExistsError):
            if (vanished := vanished + 1) > 10:
                raise
            continue
        with ExitStack() as unless_kept:
            unless_kept.callback(os.close, descriptor)
            if sys.platform != "win32":
                with suppress(OSError):  # Some network file systems have no locks.
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(descriptor), file.stat()):
                    unless_kept.pop_all()
                    return descriptor


def _unlock(file: Path, descriptor: int) -> None:
    # Deleted while it is still locked, so that a run that waits on it knows to open a new one.
    with suppress(OSError):
        file.unlink()
    os.close(descriptor)


def _remove_if_empty(folder: Path) -> None:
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


@contextmanager
def stopping_cleanly() -> Iterator[None]:
    """A scheduler's request to stop then removes the unfinished output, as Ctrl-C does."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a file that only its owner can read. What is written there goes to the disk, and then to `path`.

    So a crash leaves the old file or the new one.
    """
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".partial-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield Path(name)
            os.fsync(file.fileno())
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)
