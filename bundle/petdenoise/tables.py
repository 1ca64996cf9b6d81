"""Users' CSV tables: read as spreadsheets save them, and written so that text stays text."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from petdenoise.errors import InputError

Meaning = TypeVar("Meaning")

MAX_BYTES = 50_000_000
_SEPARATORS = ",;\t|"
_LINES_ABOVE_HEADER = 50
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NOT_GIVEN = {"", "-", "–", "—", "na", "n/a", "#n/a", "nan", "null"}


class NoHeaderError(InputError):
    """No line of a table names all the columns that are required.

    Attributes:
        missing: Those that the nearest line lacks.
    """

    def __init__(self, path: Path, missing: Sequence[str], required: Sequence[str]) -> None:
        cause = f"has no column named {' or '.join(map(repr, missing))}"
        super().__init__(path, cause, f"Give it a header row that includes: {', '.join(required)}")
        self.args, self.missing = (path, missing, required), missing


def words(text: str) -> tuple[str, ...]:
    """Its runs of letters and digits, in lower case."""
    return tuple(re.findall(r"[^\W_]+", _folded(text)))


def normalise(name: str) -> str:
    """One spelling for `Low dose`, `low-dose` and `LOW_DOSE`."""
    return "_".join(words(name))


def _folded(text: str) -> str:
    """A Mac may store `ü` as two characters, and Asian keyboards have wide ones."""
    return unicodedata.normalize("NFKC", text).casefold()


@dataclass(frozen=True)
class TableRow:
    """One row of a table. Its errors give the line and column but no value, which could name a patient.

    Attributes:
        cells: Text by normalised column name.
        names: For each of those, the name that it has in the file. An alias may tell a unit.
    """

    path: Path
    line: int
    cells: Mapping[str, str]
    names: Mapping[str, str] = field(default_factory=dict)

    def error(self, cause: str, remedy: str) -> InputError:
        return InputError(f"{self.path}, line {self.line}", cause, remedy)

    def text(self, column: str) -> str:
        """The cell without surrounding space; empty if it or its column is absent."""
        return self.cells.get(column, "")

    def given(self, column: str) -> bool:
        """Whether the cell holds more than a blank, a dash or `N/A`."""
        return self.text(column).casefold() not in _NOT_GIVEN

    def number(self, column: str) -> float | None:
        """The cell as a number, with a decimal point or comma; None if not given."""
        if not self.given(column):
            return None
        text = _folded(self.text(column)).replace("−", "-")
        if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", text):
            raise self.error(f"the comma in '{column}' could mark decimals or thousands", "Use a decimal point")
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.error(
                f"'{column}' is not a number", "Write digits only, such as 1234.5, with no mark between thousands"
            )
        return value

    def word(self, column: str) -> str:
        """The cell in lower case, with single spaces and no full stop."""
        return " ".join(_folded(self.text(column)).removesuffix(".").split())

    def choice(self, column: str, meanings: Mapping[str, Meaning]) -> Meaning | None:
        """What the cell's word means, in any letter case; None if it is not given. The words are lower case."""
        word = re.sub(r"^(\d+)[.,]0+$", r"\1", self.word(column))
        if word in meanings:
            return meanings[word]
        if not self.given(column):
            return None
        raise self.error(f"'{column}' holds an unknown value", f"Write one of: {', '.join(meanings)}")


def read_table(path: Path, required: Sequence[str], aliases: Mapping[str, str] | None = None) -> list[TableRow]:
    """The rows below the first line that names every required column.

    The separator, letter case, column order, titles above the header, empty rows, comment lines
    and repeated headers make no difference.

    Args:
        required: Normalised names of the columns that must be there. Other columns are read too.
        aliases: Further normalised names, each with the column that it stands for.
    """
    text = _read_text(path)
    try:
        separator, header_line, typed = _find_header(path, text, required, aliases or {})
        records = [(line, cells) for line, cells in _records(text, separator) if line > header_line]
    except csv.Error as error:
        raise InputError(path, f"is not a CSV table ({error})", "Save it again as CSV") from error
    header = _column_names(typed, aliases or {})
    names = dict(zip(header, map(normalise, typed), strict=True))
    if twice := sorted({name for name in header if name and header.count(name) > 1}):
        raise InputError(path, f"has the column '{twice[0]}' twice", "Remove or rename one")
    rows = []
    for line, cells in records:
        if _column_names(cells, aliases or {}) == header:
            continue
        row = TableRow(path, line, {name: cell for name, cell in zip(header, cells, strict=False) if name}, names)
        if any(cells[len(header) :]):
            raise row.error("has more cells than the header", "Put quotes around cells that hold the separator")
        rows.append(row)
    return rows


def write_table(path: Path, rows: Iterable[Mapping[str, object]], columns: Sequence[str]) -> None:
    """Write UTF-8 CSV. None and NaN are empty; text that would run as a formula gets a leading apostrophe."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_written, columns))
        writer.writerows([_written(row.get(column)) for column in columns] for row in rows)


def _written(value: object) -> object:
    if isinstance(value, str):
        return f"'{value}" if value.lstrip(" '").startswith(_FORMULA_STARTS) else value
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.8g}"
    return value


def _as_typed(cell: str) -> str:
    """A cell without the marks that keep it text in a spreadsheet: `="007"` or `'=A1`."""
    cell = cell.strip()
    if quoted := re.fullmatch(r'="(.*)"', cell):
        return quoted[1]
    return cell[1:] if cell.startswith("'") and cell.lstrip(" '").startswith(_FORMULA_STARTS) else cell


def _read_text(path: Path) -> str:
    from bs4 import UnicodeDammit  # Denoising mostly reads no table, and need not wait for this.

    if not path.is_file():
        raise InputError(path, "is not a file", "Give the path of a CSV table")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(path, f"is larger than {MAX_BYTES // 10**6} MB", "Give the path of a CSV table")
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup
    if text is None or "\0" in text:
        raise InputError(path, "is not a text file", "Save the sheet as CSV")
    return text


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Line numbers and cells, without empty rows and comments."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    for record in reader:
        cells = [_as_typed(cell) for cell in record]
        if any(cells) and not (cells[0].startswith("#") and (cells[0].startswith("# ") or not any(cells[1:]))):
            yield reader.line_num, cells


def _column_names(cells: Sequence[str], aliases: Mapping[str, str]) -> list[str]:
    return [aliases.get(name, name) for name in map(normalise, cells)]


def _find_header(
    path: Path, text: str, required: Sequence[str], aliases: Mapping[str, str]
) -> tuple[str, int, list[str]]:
    """The separator, line number and cells of the header."""
    top = "".join(text.splitlines(keepends=True)[:_LINES_ABOVE_HEADER])
    missing = list(required)
    for separator in _SEPARATORS:
        for line, cells in _records(top, separator):
            names = _column_names(cells, aliases)
            absent = [name for name in required if name not in names]
            if not absent:
                return separator, line, cells
            missing = min(missing, absent, key=len)
    raise NoHeaderError(path, missing, required)
