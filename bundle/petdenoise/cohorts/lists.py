"""Cohorts that are listed in a CSV table or a Decathlon JSON list."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from petdenoise.cohorts.case import CaseFiles
from petdenoise.cohorts.names import ANATOMY, KINDS, PET, SPLITS, Name, read_dose
from petdenoise.cohorts.pairing import NamedScan
from petdenoise.cohorts.parts import COLUMNS, HALVES, part_of, without_part
from petdenoise.errors import InputError
from petdenoise.scans.inventory import ScanFiles
from petdenoise.scans.search import find_scans
from petdenoise.tables import NoHeaderError, TableRow, normalise, read_table, words

_EXTRAS = ("lesions", *ANATOMY)
_IMAGES = KINDS | {"ld": "low", "fd": "full"} | COLUMNS
_SPLIT_COLUMNS = dict.fromkeys(("set", "subset", "partition", "role", "data_split", "train_test"), "split")
_COLUMNS = {
    **{word + end: kind for word, kind in _IMAGES.items() for end in ("", "_path", "_file", "_image", "_pet")},
    **dict.fromkeys(("label", "amyloid"), "status"),
    **dict.fromkeys(("dose_fraction", "dose_level"), "dose"),
    **_SPLIT_COLUMNS,
}
# In order of preference.
_PATIENT_COLUMNS = [
    f"{who}{gap}{what}"
    for what in ("", "id", "no", "nr", "num", "number", "code", "name")
    for who in ("patient", "participant", "subject", "subj", "sub", "pat", "pid", "mrn")
    for gap in (("", "_") if what else ("",))
]
# These may name a patient or a single scan, so they add to what the paths and headers tell.
_CASE_COLUMNS = ("id", "case", "case_id", "caseid")
_STATUS = {"negative": 0.0, "borderline": 0.5, "positive": 1.0}


def listed_cases(path: Path, problems: list[InputError]) -> list[CaseFiles]:
    rows = _json_rows(path) if path.suffix.lower() == ".json" else _table_rows(path)
    rows, column = _with_split_column(list(map(_with_halves_as_pair, rows))), _patient_column(rows)
    # A folder that holds every scan names no patient.
    folders = [os.path.normpath(_path(row, "full").absolute().parent) for row in rows if row.given("full")]
    root = Path(os.path.commonpath(folders or ["."]))
    cases: list[CaseFiles] = []
    for written, row in zip(rows, rows if path.suffix.lower() == ".json" else _unmerged(rows, column), strict=True):
        try:
            found = _cases_of(row, column, root, problems)
            if column and not written.text(column) and len({*map(_dicom_id, cases[-1:] + found)} - {""}) > 1:
                raise row.error("names no patient, and its scan is not of the one above", "Fill in the patient")
            cases += found
        except InputError as error:
            problems.append(error)
    return cases


def with_listed_split(cases: Sequence[CaseFiles], path: Path) -> list[CaseFiles]:
    """Give the cases the split of a table whose rows name patients or cases."""
    rows = read_table(path, ["split"], _SPLIT_COLUMNS)
    column = "case" if any(row.given("case") for row in rows) else _patient_column(rows)
    if not column:
        raise InputError(path, "names no patient", "Give it the columns patient and split")
    if not any(row.given("split") for row in rows):
        raise InputError(path, "gives no patient a split", "Write train, val or test in each row, or remove the file")
    keys = [{*map(_key, (case.name, case.scan, *_patient_names(case)))} for case in cases]
    result = list(cases)
    for row in _unmerged(rows, column):
        key, split = _key(row.text(column)), row.choice("split", SPLITS)
        if not (indices := [index for index, known in enumerate(keys) if key in known]):
            raise row.error("names nobody of this cohort", "Write the name that the patient's folder or file has")
        for index in indices if split else ():
            if result[index].split not in (None, split):
                raise row.error("gives a patient a second split", "Keep one")
            result[index] = replace(result[index], split=split)
    return result


def _table_rows(path: Path) -> list[TableRow]:
    """Its header names the full dose, or else two halves."""
    try:
        return read_table(path, ["full"], _COLUMNS)
    except NoHeaderError as no_full:
        try:
            return read_table(path, HALVES, _COLUMNS)
        except NoHeaderError as no_halves:
            raise (no_full if len(no_halves.missing) == len(HALVES) else no_halves) from None


def _is_of_halves(row: TableRow) -> bool:
    return any(map(row.given, HALVES)) and not row.given("low")


def _with_halves_as_pair(row: TableRow) -> TableRow:
    """The first half stands where the full dose would, so that it names the case."""
    return replace(row, cells={**row.cells, "full": row.text(HALVES[0])}) if _is_of_halves(row) else row


def _dicom_id(case: CaseFiles) -> str:
    return case.full.source.dicom_text("PatientID")


def _patient_names(case: CaseFiles) -> list[str]:
    return [mark.partition(" ")[2] for mark in case.identifiers]


def _key(name: str) -> str:
    """One spelling for `P 01`, `p-01` and `P01`."""
    return "_".join(re.findall(r"\d+|[^\W\d]+", " ".join(words(name))))


def _patient_column(rows: Sequence[TableRow]) -> str:
    return next((name for name in _PATIENT_COLUMNS if any(row.given(name) for row in rows)), "")


def _with_split_column(rows: list[TableRow]) -> list[TableRow]:
    """A column that holds nothing but words such as `train` and `test` is the split, whatever it is called."""
    for column in rows[0].cells if rows and not any(row.given("split") for row in rows) else ():
        found = {SPLITS.get(row.text(column).casefold()) for row in rows if row.given(column)}
        if len(found) > 1 and None not in found:
            return [replace(row, cells={**row.cells, "split": row.text(column)}) for row in rows]
    return rows


def _unmerged(rows: Sequence[TableRow], patient: str) -> Iterator[TableRow]:
    """A spreadsheet saves merged cells as one value with blanks below it."""
    above: TableRow | None = None
    for row in rows:
        if above and (not row.text(patient) or _key(row.text(patient)) == _key(above.text(patient))):
            merged = [patient] if patient else []
            if not row.text("full") and row.given("low"):
                merged += ["full", *_EXTRAS, "status"]
            row = replace(row, cells={**row.cells, **{name: row.text(name) or above.text(name) for name in merged}})
        yield (above := row)


def _cases_of(row: TableRow, patient: str, root: Path, problems: list[InputError]) -> list[CaseFiles]:
    """One for each low-dose scan of the row. A column may be named for its dose."""
    if (is_of_halves := _is_of_halves(row)) and not all(map(row.given, HALVES)):
        raise row.error("names only one of two halves", "Give both paths, or remove the row")
    if not row.given("full"):
        raise row.error("names no full-dose scan", "Give its path, or remove the row")
    if patient and not _key(row.text(patient) if row.given(patient) else ""):
        raise row.error("names no patient, though other rows do", "Fill in the patient")
    doses = {"low": _dose(row)} | {column: dose for column in row.cells if (dose := _dose_of_column(column))}
    doses = {HALVES[1]: doses["low"]} if is_of_halves else doses
    before, images = len(problems), {}
    for column in filter(row.given, (*doses, "full", *_EXTRAS)):
        try:
            path = _path(row, column)
            images[column] = find_scans(path, pet_only=column in (*PET, *doses)).only_scan(path)
        except InputError as error:
            problems.append(error)
    status, split, fold = _status(row), row.choice("split", SPLITS), row.number("fold")
    if len(problems) > before:
        return []
    full = NamedScan.of(images["full"], row.path.parent, numbered_doses=False)
    lows = [_low(images[column], row, dose) for column, dose in doses.items() if column in images]
    others = {kind: images[kind] for kind in _EXTRAS if kind in images}
    cases = [CaseFiles.of(full, low, others) for low in lows] or [CaseFiles.of(full, None, others)]
    labels = {f"case {_key(row.text(name))}" for name in _CASE_COLUMNS if row.given(name)}
    rooted = NamedScan.of(images["full"], root)
    if is_of_halves:
        cases, rooted = _both_ways(full, lows[0], others, doses[HALVES[1]]), without_part(rooted)
    identifiers = rooted.identifiers | labels
    if patient:
        identifiers = frozenset({f"name {_key(row.text(patient))}"})
    return [
        replace(case, identifiers=identifiers, status=status, split=split, fold=fold, listed_patient=bool(patient))
        for case in cases
    ]


def _both_ways(first: NamedScan, second: NamedScan, others: dict[str, ScanFiles], dose: str) -> list[CaseFiles]:
    """Each half as the input, with the other as its target. They keep the parts that their paths name."""
    parts = [part_of("/".join(scan.path)) for scan in (first, second)]
    parts = parts if all(parts) and parts[0] != parts[1] else list(HALVES)
    case = replace(CaseFiles.of(without_part(first), None, others), dose=dose)
    return [
        replace(case, images=case.images | {"low": low.files, "full": full.files}).as_part(part)
        for part, low, full in zip(parts, (first, second), (second, first), strict=True)
    ]


def _low(files: ScanFiles, row: TableRow, dose: str) -> NamedScan:
    scan = NamedScan.of(files, row.path.parent)
    return replace(scan, name=Name(scan.name.parts, "low", dose or scan.name.dose))


def _dose(row: TableRow) -> str:
    """From the column `drf` or `dose`. A whole number in `dose` could be a percentage, a factor or an activity."""
    if row.given("drf"):
        factor = row.number("drf") or 0
        if factor < 1:
            raise row.error("has a dose reduction factor under 1", "Write 4 for a quarter of the dose")
        return read_dose(f"{100 / factor:f}%") or ""
    return read_dose(row.text("dose")) or ""


def _dose_of_column(column: str) -> str:
    """That of a column such as `1-100 dose`, `D10` or `low_25`."""
    if number := re.fullmatch(r"low(?:_?dose)?_?(\d+)", column):
        return read_dose(number[1]) or ""
    name = Name.of(["anyone", column])
    return name.dose if name.parts == ("anyone",) else ""


def _path(row: TableRow, column: str) -> Path:
    return row.path.parent / Path(row.text(column).replace("\\", "/")).expanduser()


def _status(row: TableRow) -> float | None:
    if row.text("status")[:1].isalpha():
        return row.choice("status", _STATUS)
    if (status := row.number("status")) not in (None, *_STATUS.values()):
        raise row.error("has a label that is no amyloid status", "Write 0, 0.5 or 1")
    return status


class _Entry(TableRow):
    def error(self, cause: str, remedy: str) -> InputError:
        return InputError(f"{self.path}, entry {self.line}", cause, remedy)


def _json_rows(path: Path) -> list[TableRow]:
    """In a Decathlon list, `image` is the low dose and `label` the full dose. An `image` alone is a full dose."""
    try:
        listing = json.loads(path.read_bytes())
        # The Decathlon's own test entries are bare images, with nothing to compare them to.
        tests = [entry for entry in listing.get("test", ()) if isinstance(entry, dict) and entry.keys() != {"image"}]
        sections = {"training": listing["training"], "validation": listing.get("validation", ()), "test": tests}
        fixed = any(sections[name] for name in ("validation", "test"))
        rows: list[TableRow] = []
        for section, entry in ((section, entry) for section, entries in sections.items() for entry in entries):
            cells = {normalise(key): str(value) for key, value in entry.items() if value is not None}
            paired = "full" in cells or (isinstance(entry.get("label"), str) and cells["label"].lower() not in _STATUS)
            columns = _COLUMNS | ({"image": "low"} if paired else {"image": "full"})
            columns |= {"label": "full"} if paired and "full" not in cells else {}
            cells = {columns.get(key, key): value for key, value in cells.items()}
            rows.append(_Entry(path, len(rows) + 1, ({"split": section} if fixed else {}) | cells))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        remedy = 'Write {"training": [{"image": LOW, "label": FULL}, ...]}'
        raise InputError(path, "is not a Decathlon data list", remedy) from error
    return rows
