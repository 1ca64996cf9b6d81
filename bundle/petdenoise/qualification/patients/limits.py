"""The limits that a site states beforehand, and the file that holds them."""

import difflib
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from bs4 import UnicodeDammit

from petdenoise.errors import InputError
from petdenoise.tables import normalise

MAX_BYTES = 100_000
# An interval from fewer patients rests on too rough a guess of their spread.
LEAST_PATIENTS = 3
_LINE = re.compile(r"(?P<name>[^:=]+)[:=]\s*[\"']?(?P<value>.*?)[\"']?")
_NUMBER = re.compile(r"(?:±|\+/?-|\+|<=?|≤)?\s*(?P<digits>\d*[.,]?\d+)\s*(?P<percent>%)?")
_NO_LIMIT = ("none", "off", "no", "null", "~")


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The most that a dose may differ from full dose. None leaves a measure free."""

    detection_loss_percent: float | None = 10.0
    false_foci_per_scan: float | None = 1.0
    suv_peak_bias_percent: float | None = 10.0
    suv_mean_bias_percent: float | None = 10.0
    suv_max_bias_percent: float | None = 15.0
    liver_bias_percent: float | None = 10.0
    liver_noise_increase_percent: float | None = 25.0
    liver_noise_percent: float | None = None
    fewest_patients: int = 5

    def as_text(self) -> str:
        return "".join(f"{name}: {_written(name, value)}\n" for name, value in asdict(self).items())


def _written(name: str, value: float | None) -> str:
    return "none" if value is None else f"{value:g}{'%' if name.endswith('_percent') else ''}"


def read_limits(path: Path) -> Limits:
    """From lines of `name: value`. What the file leaves out keeps its default."""
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise InputError(path, "is not a small text file", "Give a file with one `name: value` on each line")
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
    known = asdict(Limits())
    given: dict[str, Any] = {}
    for number, written in enumerate(text.splitlines(), start=1):
        where, line = f"{path}, line {number}", written.partition("#")[0].strip()
        if line in ("", "---", "..."):
            continue
        if not (found := _LINE.fullmatch(line)):
            raise InputError(where, "is not `name: value`", "Write it so, or start a comment with #")
        name = normalise(found["name"])
        name = f"{name}_percent" if f"{name}_percent" in known else name
        if name not in known:
            likely = difflib.get_close_matches(name, known, n=1) or known
            raise InputError(where, f"{name} is not a limit", f"Use {', '.join(likely)}")
        if name in given:
            raise InputError(where, f"gives {name} a second time", "Keep one")
        given[name] = _value(where, name, found["value"].strip())
    if not given:
        raise InputError(path, "holds no limits", "Write one `name: value` on each line, or leave out --limits")
    limits = Limits(**given)
    if limits.detection_loss_percent is None or limits.false_foci_per_scan is None:
        raise InputError(path, "sets no limit on lost lesions or on false foci", "Give a number for both")
    return limits


def _value(where: str, name: str, text: str) -> float | None:
    if name == "fewest_patients":
        if not re.fullmatch(r"\d+([.,]0+)?", text) or (count := int(re.split("[.,]", text)[0])) < LEAST_PATIENTS:
            raise InputError(where, f"{name} cannot be {text!r}", f"Give a whole number from {LEAST_PATIENTS} up")
        return count
    if text.casefold() in _NO_LIMIT:
        return None
    found, is_percent = _NUMBER.fullmatch(text), name.endswith("_percent")
    if not found or (found["percent"] and not is_percent) or not (value := float(found["digits"].replace(",", "."))):
        example = "10%" if is_percent else "0.5"
        raise InputError(where, f"{name} cannot be {text!r}", f"Give a number above 0, such as {example}, or none")
    if is_percent and value < 1 and not found["percent"]:
        raise InputError(where, f"{text} could be a share or a percentage", f"Write {100 * value:g}% or {value:g}%")
    return value
