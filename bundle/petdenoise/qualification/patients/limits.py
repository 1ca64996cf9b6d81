"""The limits that a site states beforehand, and the file that holds them."""

import re
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Annotated, Any

from bs4 import UnicodeDammit
from msgspec import Meta

from petdenoise.errors import InputError
from petdenoise.tables import normalise
from petdenoise.validation import from_text, require_known

MAX_BYTES = 100_000
# An interval from fewer patients rests on too rough a guess of their spread.
LEAST_PATIENTS = 3
_LINE = re.compile(r"(?P<name>[^:=]+)[:=]\s*[\"']?(?P<value>.*?)[\"']?")
# What may stand before a number.
_SIGN = re.compile(r"^(±|\+/?-|\+|<=?|≤)")
_NO_LIMIT = ("none", "off", "no", "null", "~")

Limit = Annotated[float, Meta(gt=0, le=1e9, description="a number above 0")]
Patients = Annotated[int, Meta(ge=LEAST_PATIENTS, description=f"a whole number from {LEAST_PATIENTS} up")]


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The most that a dose may differ from full dose. None leaves a measure free."""

    detection_loss_percent: Limit = 10.0
    false_foci_per_scan: Limit = 1.0
    suv_peak_bias_percent: Limit | None = 10.0
    suv_mean_bias_percent: Limit | None = 10.0
    suv_max_bias_percent: Limit | None = 15.0
    liver_bias_percent: Limit | None = 10.0
    liver_noise_increase_percent: Limit | None = 25.0
    liver_noise_percent: Limit | None = None
    fewest_patients: Patients = 5

    def as_text(self) -> str:
        return "".join(f"{name}: {_written(name, value)}\n" for name, value in asdict(self).items())


def _written(name: str, value: float | None) -> str:
    return "none" if value is None else f"{value:g}{'%' if name.endswith('_percent') else ''}"


def read_limits(path: Path) -> Limits:
    """From lines of `name: value`. What the file leaves out keeps its default."""
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise InputError(path, "is not a small text file", "Give a file with one `name: value` on each line")
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
    known = {each.name: each.type for each in fields(Limits)}
    given: dict[str, Any] = {}
    for number, written in enumerate(text.splitlines(), start=1):
        where, line = f"{path}, line {number}", written.partition("#")[0].strip()
        if line in ("", "---", "..."):
            continue
        if not (found := _LINE.fullmatch(line)):
            raise InputError(where, "is not `name: value`", "Write it so, or start a comment with #")
        name = normalise(found["name"])
        name = f"{name}_percent" if f"{name}_percent" in known else name
        require_known(where, name, known, "a limit")
        if name in given:
            raise InputError(where, f"gives {name} a second time", "Keep one")
        given[name] = _value(where, name, found["value"].strip(), known[name])
    if not given:
        raise InputError(path, "holds no limits", "Write one `name: value` on each line, or leave out --limits")
    return Limits(**given)


def _value(where: str, name: str, text: str, wanted: Any) -> float | None:
    is_percent = name.endswith("_percent")
    number = _SIGN.sub("", text.removesuffix("%" if is_percent else "")).replace(",", ".")
    try:
        value = from_text("null" if text.casefold() in _NO_LIMIT else number, wanted)
    except ValueError as error:
        raise InputError(where, f"{name} {text!r} {error}", "Correct it, or leave it out for the default") from error
    if is_percent and value and value < 1 and not text.endswith("%"):
        raise InputError(where, f"{text} could be a share or a percentage", f"Write {100 * value:g}% or {value:g}%")
    return value
