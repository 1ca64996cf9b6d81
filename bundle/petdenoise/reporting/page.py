"""Self-contained HTML pages."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import jinja2

from petdenoise import __version__

if TYPE_CHECKING:
    from petdenoise.measures.statistics import Estimate


@dataclass(frozen=True)
class Table:
    """A table to show. Each cell is printed with `str`.

    Attributes:
        places: By the name in a row's first cell, where a click on the row leads in the page's viewer.
    """

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    note: str = ""
    places: Mapping[str, Sequence[float]] = field(default_factory=dict)


@dataclass(frozen=True)
class Statement:
    """A finding in plain words: a short claim, and the figures behind it."""

    level: Literal["alarm", "caution", "good", "note"]
    claim: str
    detail: str = ""

    def without_pass(self) -> "Statement":
        """For a report whose inputs are partly missing or failed: good news is only a note."""
        return replace(self, level="note") if self.level == "good" else self


def number(value: float | None, digits: int | None = None, signed: bool = False) -> str:
    """With `digits` decimals, or else three significant figures; a dash for no value."""
    if value is None or math.isnan(value):
        return "–"
    if math.isinf(value):
        return "∞"
    if digits is None:
        digits = min(9, max(0, 2 - math.floor(math.log10(abs(value))))) if value else 0
    return f"{value:{'+' if signed and round(value, digits) else ''}z,.{digits}f}".replace("-", "−")


def interval(estimate: "Estimate", digits: int | None = None, signed: bool = False, unit: str = "") -> str:
    """Such as `−4.2% (−6.0 to −2.1)`; the value alone if it has no interval."""
    value, low, high = (number(part, digits, signed) for part in estimate)
    if math.isnan(estimate.value):
        return value
    return f"{value}{unit}" if math.isnan(estimate.low) else f"{value}{unit} ({low} to {high})"


def write_page(template: str, path: Path, **context: object) -> None:
    filled(template, **context).dump(str(path), encoding="utf-8")


def filled(template: str, **context: object) -> jinja2.environment.TemplateStream:
    """A file of `templates`, piece by piece. All text is escaped."""
    return _environment().get_template(template).stream(version=__version__, **context)


@cache
def _environment() -> jinja2.Environment:
    """It keeps the compiled templates for a batch's next report."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = number
    return environment
