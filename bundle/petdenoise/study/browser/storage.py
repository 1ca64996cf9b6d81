"""The files of `answers`. Each is replaced whole, so a crash leaves the old one or the new one."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec

from petdenoise.errors import InputError, require_known_format

FORMAT = 1

Stored = TypeVar("Stored")


class _Numbered(msgspec.Struct):
    format: int


def load(path: Path, kind: type[Stored]) -> Stored | None:
    """None if there is no such file."""
    if not path.exists():
        return None
    try:
        require_known_format(path, msgspec.json.decode(content := path.read_bytes(), type=_Numbered).format, FORMAT)
        return msgspec.json.decode(content, type=kind)
    except msgspec.DecodeError as error:
        raise InputError(path, f"is damaged ({error})", "Put back a copy of it") from error


def save(path: Path, value: msgspec.Struct) -> None:
    with replacing(path) as draft:
        draft.write_bytes(msgspec.json.format(msgspec.json.encode(value)))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a file that only its owner can read. What is written there goes to the disk, and then to `path`."""
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".partial-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield Path(name)
            os.fsync(file.fileno())
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)
