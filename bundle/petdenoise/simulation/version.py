"""The part of a cache's key that changes with the simulator's code and with the files that it reads."""

import hashlib
import inspect
import sys
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
_SIMULATOR = ("simulation", "measures", "scans/geometry")


def simulation_version(*parts: object) -> str:
    """A hash of the simulator's source and of the files behind `parts`. Their values are the caller's to add.

    Args:
        parts: Functions, classes and dataclasses stand for their source files; paths for their content, even as
            a field or in a list.
    """
    sources = [path for folder in _SIMULATOR for path in sorted((_PACKAGE / folder).glob("*.py"))]
    digest = hashlib.sha256()
    for path in dict.fromkeys([*sources, *_files_behind(parts)]):
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:16]


def _files_behind(part: object) -> Iterator[Path]:
    if inspect.isfunction(part) or inspect.isclass(part) or is_dataclass(part):
        # What is typed into a notebook has no file.
        yield from _files_behind(getattr(sys.modules[part.__module__], "__file__", None))
    if is_dataclass(part) and not inspect.isclass(part):
        yield from _files_behind([getattr(part, each.name) for each in fields(part)])
    elif isinstance(part, list | tuple):
        for each in part:
            yield from _files_behind(each)
    elif isinstance(part, str | Path) and part:
        yield from (path for path in (Path(part), *sorted(Path(part).rglob("*"))) if path.is_file())
