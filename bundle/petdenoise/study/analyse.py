"""From filled sheets and the key to the papers' tables."""

from collections.abc import Iterator, Sequence
from datetime import date
from pathlib import Path

from petdenoise.errors import InputError, plural
from petdenoise.evaluation.report.tally_tables import lesion_statement
from petdenoise.measures.statistics import mcnemar
from petdenoise.reporting.page import Statement, Table, write_page
from petdenoise.scans.geometry.orientation import POSITION_COLUMNS, position_cells
from petdenoise.staging import staged
from petdenoise.study import noninferiority, results
from petdenoise.study.key import read_key
from petdenoise.study.layout import ANSWERS_FOLDER, KEY_NAME, READERS_FOLDER, sheets_issued
from petdenoise.study.marks import require_marks_on_uptake, require_shared_coordinates
from petdenoise.study.readings import DIAGNOSTIC, MATCH_MM, Study, scores, searched
from petdenoise.study.sheets import SECONDS, read_sheets, read_truth
from petdenoise.tables import normalise, write_table

_IDENTITY = ("reader", "case", "scan", "arm")


def analyse_study(
    study: Path,
    out: Path,
    sheets: Sequence[Path] = (),
    match_mm: float = MATCH_MM,
    margins: noninferiority.Margins | None = None,
    truth: Path | None = None,
) -> list[Statement]:
    """Write report.html, the unblinded readings, and each table as CSV. Returns the findings in plain words.

    Args:
        study: The folder that `create_study` wrote, or its key.
        sheets: Filled sheets, or folders of them; by default those in the study's own folders.
        match_mm: How far apart two marks of the same focus may be.
        truth: A table of which patients have the disease.
    """
    if not match_mm > 0:
        raise InputError("--match-mm", f"cannot be {match_mm}", "Give a distance such as 15")
    key_path = study / KEY_NAME if study.is_dir() else study
    typed, in_browser = key_path.parent / READERS_FOLDER, key_path.parent / ANSWERS_FOLDER
    key, places = read_key(key_path), sheets or list(filter(Path.exists, (typed, in_browser))) or [typed]
    diseased, no_sheets = (read_truth(truth, key), (key_path, truth)) if truth else ({}, (key_path,))
    paths = [path for place in places for path in _sheets_in(place)]
    paths = [path for path in paths if not (path.is_file() and any(map(path.samefile, no_sheets)))]
    found = Study(key, read_sheets(paths, key), match_mm)
    if not any(found.pairs(arm) for arm in found.arms):
        cause = "has no case that one reader scored in both the reference and another arm"
        raise InputError(places[0], cause, "Wait for round 2, or give the filled sheets of both rounds as CSV")
    unchecked = require_marks_on_uptake(found, key_path.parent)
    require_shared_coordinates(found)
    tested = list(noninferiority.outcomes(found, margins or noninferiority.Margins(), diseased))
    findings = [*_statements(found), *(noninferiority.statement(arm, tested) for arm in found.arms)]
    if gaps := list(_gaps(found, sheets_issued(key_path.parent))):
        findings = [*gaps, *map(Statement.without_pass, findings)]
    if unchecked:
        claim = f"The marks in {unchecked} series were not checked against the images."
        findings.append(Statement("note", claim, f"The folder {READERS_FOLDER} beside the key does not hold them."))
    sections = {
        "Image quality": list(results.quality_tables(found)),
        "Amyloid status": list(results.amyloid_tables(found)),
        "Lesions": list(results.focus_tables(found)),
        "Agreement": list(results.agreement_tables(found)),
        "Non-inferiority": list(noninferiority.tables(tested)),
        "Reading time": list(results.reading_time_tables(found)),
    }
    with staged(out) as folder:
        (folder / "tables").mkdir(parents=True)
        _write_readings(found, folder)
        _write_tables([table for tables in sections.values() for table in tables], folder / "tables")
        context = {"study": found, "statements": findings, "today": date.today().isoformat()}
        write_page("study.html", folder / "report.html", sections=sections, **context)
    return findings


def _statements(study: Study) -> Iterator[Statement]:
    for arm in study.arms:
        if study.has_foci and not searched(study.pairs(arm)):
            detail = "No reader filled in the foci of a case in both. Write none where a series has no focus."
            yield Statement("caution", f"The lesions of {arm} could not be compared with the reference's.", detail)
        elif study.has_foci:
            pairs = searched(study.pairs(arm))
            patients = len({reading.entry.patient for reading, _ in pairs})
            extent = f"{plural(len(pairs), 'paired reading')} of {plural(patients, 'patient')}"
            # Two readers who mark one lesion do not make it two.
            yield lesion_statement(
                study.findings(arm), arm, extent, "lesion mark" if len(pairs) > patients else "lesion"
            )
        if (status := study.amyloid(arm)).reference:
            yield Statement(
                "alarm" if status.errors.count else "good",
                f"{arm} changed amyloid status in {status.errors.count} of {plural(status.errors.total, 'reading')}.",
                f"{status.matrix[0, 1]} turned positive and {status.matrix[1, 0]} negative.",
            )
        before, after = ([score >= DIAGNOSTIC for score in side] for side in scores(study.pairs(arm), "quality"))
        if before:
            yield Statement(
                "caution" if sum(after) < sum(before) and mcnemar(before, after) < 0.05 else "note",
                f"{arm} was of diagnostic quality in {sum(after)} of {plural(len(after), 'reading')}.",
                f"The reference was in {sum(before)}. Good looks do not show that lesions are kept.",
            )


def _gaps(study: Study, issued: int) -> Iterator[Statement]:
    if issued > len(study.readers):
        claim = f"Sheets were written for {issued} readers, and those of {len(study.readers)} were given."
        yield Statement("caution", claim, "The others are left out.")
    for reader in study.readers:
        for tasks, unread in study.unread(reader).items():
            codes = ", ".join(unread[:10]) + (", …" if len(unread) > 10 else "")
            claim = f"{reader} left {len(unread)} series unread{' for ' * bool(tasks)}{' and '.join(tasks)}."
            hint = ". Write none where a series has no focus." if "foci" in tasks else ""
            yield Statement("caution", claim, f"They are left out: {codes}{hint}")


def _sheets_in(place: Path) -> list[Path]:
    if not place.is_dir():
        return [place]
    files = filter(Path.is_file, place.rglob("*"))
    return sorted(path for path in files if path.suffix.lower() == ".csv" and path.name[0] not in ".~")


def _write_readings(study: Study, folder: Path) -> None:
    readings = (
        vars(each.entry)
        | {"reader": each.reader, "quality": each.quality, "confidence": each.confidence, SECONDS: each.seconds}
        | {"foci": len(each.foci) if each.searched else None}
        | {"amyloid": {True: "positive", False: "negative", None: None}[each.amyloid]}
        for each in study.readings
        if each.tasks
    )
    columns = [*_IDENTITY, "series", "round", "repeat", "quality", "amyloid", "foci", "confidence", SECONDS]
    write_table(folder / "readings.csv", readings, columns)
    lesions = (
        vars(finding) | vars(pair[1].entry) | position_cells(at)
        for arm in study.arms
        for pair in study.pairs(arm)
        for finding, at in study.compare(*pair)
    )
    columns = [
        *_IDENTITY,
        "outcome",
        "organ",
        *POSITION_COLUMNS,
        "certainty_reference",
        "certainty_test",
        "coordinates",
    ]
    write_table(folder / "lesions.csv", lesions, columns)


def _write_tables(tables: Sequence[Table], folder: Path) -> None:
    for number, table in enumerate(tables, start=1):
        rows = (dict(zip(table.columns, row, strict=True)) for row in table.rows)
        write_table(folder / f"{number:02}_{normalise(table.title)[:60]}.csv", rows, table.columns)
