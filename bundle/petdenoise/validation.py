"""Settings that a user typed, and JSON that a release stored, checked by msgspec against the declared types.

A type says in its `Meta(description=...)` what it takes, in words that follow "is not".
"""

import difflib
import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, get_args

import msgspec

from petdenoise.errors import InputError, require_known_format

Stored = TypeVar("Stored")

_YES_OR_NO = {"yes": True, "on": True, "no": False, "off": False}


def require_known(where: object, name: str, known: Iterable[str], kind: str) -> None:
    """Refuse a misspelt name. `kind` is such as `an option`."""
    if name not in (names := list(known)):
        likely = difflib.get_close_matches(name, names, n=1) or names
        raise InputError(where, f"{name} is not {kind}", f"Use {', '.join(likely)}")


def from_text(text: str, wanted: Any) -> Any:
    """The value of a type that a text stands for. Raises `ValueError` with words that follow the text."""
    readings: list[object] = [text, _YES_OR_NO.get(text.lower(), text.lower())]
    with suppress(ValueError):
        readings.append(float(text))  # msgspec knows only JSON's numbers, and so not `.5`.
    for reading in readings:
        with suppress(msgspec.ValidationError):
            return msgspec.convert(reading, wanted, strict=False, dec_hook=lambda kind, value: kind(value))
    raise ValueError(f"is not {_description(wanted)}")


def _description(wanted: Any) -> str:
    if isinstance(wanted, msgspec.Meta):
        return wanted.description or ""
    return next(filter(None, map(_description, get_args(wanted))), "")


class _Numbered(msgspec.Struct):
    format: int


def read_stored(
    path: Path, kind: type[Stored], known_format: int, remedy: str, upgrade: Callable[[Any], Any] = lambda same: same
) -> Stored:
    """Its format comes first, as a newer file need not fit `kind`. `remedy` is for one that is damaged."""
    try:
        content = json.loads(path.read_bytes())  # Unlike msgspec's, it reads what Windows' editors save.
    except (ValueError, RecursionError) as error:
        raise InputError(path, f"is damaged ({error})", remedy) from error
    try:
        require_known_format(path, msgspec.convert(content, _Numbered).format, known_format)
        return msgspec.convert(upgrade(content), kind, str_keys=True)
    except msgspec.ValidationError as error:
        raise InputError(path, f"has a wrong value ({error})", remedy) from error
