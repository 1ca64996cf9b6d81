"""Score sheets: blank for the readers, and read back as they were filled in; and the table of who has the disease."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from petdenoise.errors import InputError
from petdenoise.evidence.observer import Certainty
from petdenoise.scans.geometry.orientation import POSITION_COLUMNS, Position
from petdenoise.study.key import Entry
from petdenoise.tables import TableRow, normalise, read_table, write_table

QUALITY_WORDS = {1: "very poor", 2: "poor", 3: "moderate", 4: "good", 5: "excellent"}
COLUMNS = (
    "reader",
    "series",
    "quality",
    "amyloid",
    *POSITION_COLUMNS,
    "organ",
    "certainty",
    "confidence",
    "coordinates",
    "notes",
)
SECONDS = "reading_seconds"
EXAMPLE = (
    ("series", "quality", *POSITION_COLUMNS, "organ", "certainty"),
    ("KTXB1-001", "4", "-62.5", "10", "-412", "liver", "definite"),
    ("KTXB1-001", "", "131", "44", "-330", "bone", "suspicious"),
    ("KTXB1-002", "5", "", "", "", "", "none"),
    ("KTXB1-003", "", "", "", "", "", ""),
)

_ALIASES = {"code": "series", "image_quality": "quality", "quality_1_5": "quality", "amyloid_status": "amyloid"}
_ALIASES |= {"x": "x_mm", "y": "y_mm", "z": "z_mm"}
_QUALITY = {str(score): score for score in QUALITY_WORDS} | {word: score for score, word in QUALITY_WORDS.items()}
_POSITIVE_OR_NEGATIVE = dict.fromkeys(("positive", "pos", "p", "+", "1", "yes"), True)
_POSITIVE_OR_NEGATIVE |= dict.fromkeys(("negative", "neg", "n", "0", "no"), False)
_CERTAINTY: dict[str, Certainty | None] = {"definite": "definite", "c1": "definite", "1": "definite"}
_CERTAINTY |= {"suspicious": "suspicious", "c0": "suspicious", "0": "suspicious", "none": None}
# What turns each convention into DICOM's.
_SIGNS = {"lps": (1, 1, 1), "ras": (-1, -1, 1)}
_TRUTH_ALIASES = {"truth": "disease", "status": "disease", "diseased": "disease"}
_ANSWERS = _POSITIVE_OR_NEGATIVE | {"true": True, "y": True, "false": False}


class MarkedFocus(NamedTuple):
    """Its position is in DICOM's patient coordinates."""

    position_mm: Position
    organ: str
    certainty: Certainty


@dataclass
class Reading:
    """What one reader recorded for one series; None where nothing was.

    Attributes:
        searched: Whether the sheet gives its foci, or says that it has none. A blank says neither.
        seconds: How long the reading took.
        rows: Where each of `foci` was written.
    """

    reader: str
    entry: Entry
    quality: int | None = None
    amyloid: bool | None = None
    confidence: float | None = None
    foci: list[MarkedFocus] = field(default_factory=list)
    searched: bool = False
    seconds: float | None = None
    rows: list[TableRow] = field(default_factory=list, repr=False)

    @property
    def tasks(self) -> set[str]:
        """Those that are filled in."""
        given = {"quality": self.quality, "amyloid status": self.amyloid, "confidence": self.confidence}
        return {task for task, score in (given | {"foci": self.searched or None}).items() if score is not None}


def write_sheet(reader: str, entries: Iterable[Entry], path: Path) -> None:
    write_table(path, ({"reader": reader, "series": entry.series} for entry in entries), COLUMNS)


def read_sheets(paths: Sequence[Path], key: Sequence[Entry]) -> list[Reading]:
    """One for each reader and series that the sheets name, even if it is blank.

    A focus without a reader or a code belongs to the row above.
    """
    entries = {normalise(entry.series): entry for entry in key}
    readings: dict[tuple[str, Entry], Reading] = {}
    sheet_of: dict[tuple[str, Entry], Path] = {}
    for path in paths:
        rows = read_table(path, ["series"], _ALIASES)
        if not rows:
            raise InputError(path, "has no rows", "Ask its reader for the filled sheet, or leave it out")
        # A dash is a negative status only beside plus signs; elsewhere it is an empty cell.
        dashes = dict.fromkeys("-−–", False) if any(row.text("amyloid") == "+" for row in rows) else {}
        reader, code, signs = path.stem, "", _signs(path, rows)
        for row in rows:
            scores = {
                "quality": row.choice("quality", _QUALITY),
                "amyloid": row.choice("amyloid", _POSITIVE_OR_NEGATIVE | dashes),
                "confidence": row.number("confidence"),
                "seconds": row.number(SECONDS),
            }
            focus = _focus(row, signs)
            reader, code = row.text("reader") or reader, normalise(row.text("series")) or (code if focus else "")
            if set(scores.values()) == {None} and not row.given("certainty"):
                if code in entries:
                    readings.setdefault((normalise(reader), entries[code]), Reading(normalise(reader), entries[code]))
                continue
            if code not in entries:
                raise row.error(
                    "has a series code that is empty or not in the key",
                    "Check its code, and that the key is this study's",
                )
            which = normalise(reader), entries[code]
            if sheet_of.setdefault(which, path) != path:
                raise row.error(
                    f"repeats a reading of {sheet_of[which]}", "Give each reading once, with its reader's name"
                )
            _add(readings.setdefault(which, Reading(*which)), row, scores, focus)
    return list(readings.values())


def _signs(path: Path, rows: Sequence[TableRow]) -> tuple[int, int, int]:
    """One cell of `coordinates` speaks for the whole sheet."""
    stated = {row.choice("coordinates", _SIGNS) for row in rows}
    if stated >= set(_SIGNS.values()):
        raise InputError(path, "has both LPS and RAS in 'coordinates'", "Give each convention a sheet of its own")
    return next(filter(None, stated), _SIGNS["lps"])


def _add(reading: Reading, row: TableRow, scores: Mapping[str, object], focus: MarkedFocus | None) -> None:
    for column, score in scores.items():
        if score is not None:
            if getattr(reading, column) not in (None, score):
                raise row.error(f"gives {reading.entry.series} a second, different '{column}'", "Keep one")
            setattr(reading, column, score)
    reading.searched |= row.given("certainty")
    if focus and focus not in reading.foci:
        reading.foci.append(focus)
        reading.rows.append(row)


def _focus(row: TableRow, signs: tuple[int, int, int]) -> MarkedFocus | None:
    (x, y, z), certainty = map(row.number, POSITION_COLUMNS), row.choice("certainty", _CERTAINTY)
    if {x, y, z, certainty} == {None} and (row.given("certainty") or not row.given("organ")):
        return None
    if x is None or y is None or z is None or certainty is None:
        raise row.error("describes only part of a focus", "Fill in x_mm, y_mm, z_mm and certainty")
    return MarkedFocus((signs[0] * x, signs[1] * y, signs[2] * z), row.word("organ"), certainty)


def read_truth(path: Path, key: Sequence[Entry]) -> dict[int, bool]:
    """By case number. A row names its patient as the key's `scan` or `case` does; one with no answer is left out."""
    by_scan = {normalise(entry.scan): entry.case for entry in key}
    truth: dict[int, bool] = {}
    for row in read_table(path, ["disease"], _TRUTH_ALIASES):
        case = by_scan.get(normalise(row.text("scan"))) if row.given("scan") else row.number("case")
        if case is None or case not in by_scan.values():
            raise row.error("names no scan or case of the key", "Copy the column scan or case from key.csv")
        disease = row.choice("disease", _ANSWERS)
        if disease is not None and truth.setdefault(int(case), disease) != disease:
            raise row.error("gives a patient a second, different answer", "Keep one")
    if not truth:
        raise InputError(path, "gives no patient's disease", "Write yes or no in the column disease")
    return truth
