"""Sheets that are blank, partial or in other coordinates must not look like a pass."""

import random

import numpy as np
import pytest

from evaluation.scenes import AFFINE, PLACES, SPACING, rows, save, torso
from petdenoise.cli import main
from petdenoise.errors import InputError
from petdenoise.scans.geometry.orientation import patient_position
from petdenoise.study.analyse import analyse_study
from petdenoise.study.key import plan, read_key, write_key
from petdenoise.study.sheets import read_sheets

HEADER = "reader,series,quality,x,y,z,certainty,coordinates,confidence"


def analysed(folder, cells, cases=40, patients=(), truth=None):
    """`cells(reader, entry)` gives the rows of a series from its quality on. Returns the findings and the results."""
    if not (folder / "key.csv").exists():
        key = plan([f"s{case}" for case in range(cases)], ["Reference", "AI"], 0, random.Random(0), patients)
        write_key(key, folder / "key.csv")
    for who in "ab":
        lines = [f"{who},{entry.series},{row}" for entry in read_key(folder / "key.csv") for row in cells(who, entry)]
        (folder / f"{who}.csv").write_text("\n".join([HEADER, *lines]))
    found = analyse_study(folder, folder / "out", [folder / "a.csv", folder / "b.csv"], truth=truth)
    results = {row["Measure"]: row for path in folder.glob("out/tables/*inferiority*") for row in rows(path)}
    return {each.claim: each.level for each in found}, results


def marks(entry, sign=1, more=""):
    """Eight lesions, of which the arm loses three."""
    return [f"4,{sign * 60},{sign * 30},{40 * z},definite{more}" for z in range(5 if entry.arm == "AI" else 8)]


@pytest.mark.parametrize(
    "mirrored", [lambda who, _: who == "b", lambda _, entry: entry.round == 2], ids=["reader", "round"]
)
def test_marks_of_the_other_sign_stop_the_analysis(mirrored, tmp_path):
    with pytest.raises(InputError, match="are a mirror image of"):
        analysed(tmp_path, lambda who, entry: marks(entry, -1 if mirrored(who, entry) else 1))
    assert not (tmp_path / "out").exists()


def test_a_sheet_that_states_ras_is_turned(tmp_path, fits):
    _, results = analysed(tmp_path, lambda who, entry: marks(entry, -1, ",RAS") if who == "b" else marks(entry))
    found = results["Share of the others' foci found"]
    assert (found["Reference"], found["This arm"], found["Result"]) == ("1.000", "0.625", "Inferior")
    fits(tmp_path / "out" / "report.html")


def test_marks_that_never_match_stop_the_analysis(tmp_path):
    with pytest.raises(InputError, match="never match"):
        analysed(tmp_path, lambda who, entry: marks(entry, 3 if who == "b" else 1))


@pytest.mark.parametrize("form", ["dicom", "nifti"])
def test_a_mark_beside_the_patient_stops_the_analysis(form, tmp_path):
    for folder in ("full", "ai"):
        save(tmp_path / folder / "p1.nii", torso(PLACES))
    words = [tmp_path / "full", tmp_path / "ai", "--out", tmp_path / "study", "--format", form, "--readers", 3]
    assert main(["study", "create", *map(str, words)]) == 0
    x, y, z = patient_position(AFFINE, np.divide(PLACES[0], SPACING))
    with pytest.raises(InputError, match=r"a\.csv, line 2: marks a place where .* has no uptake"):
        analysed(tmp_path / "study", lambda *_: [f"4,{-x},{-y},{z},definite"])
    claims, _ = analysed(tmp_path / "study", lambda *_: [f"4,{x},{y},{z},definite"])
    assert claims["Sheets were written for 3 readers, and those of 2 were given."] == "caution"
    assert not any("not checked" in claim for claim in claims)


def test_a_reference_that_scores_nothing_shows_nothing(tmp_path):
    (truth := tmp_path / "truth.csv").write_text("case,disease\n" + "".join(f"{n + 1},{n % 2}\n" for n in range(80)))
    _, results = analysed(
        tmp_path,
        lambda who, entry: ["2,1,2,3,definite,,50" if who == "ab"[entry.case % 2] else "2,,,,none,,50"],
        80,
        truth=truth,
    )
    measures = (
        "Share of the others' foci found",
        "Share of own foci confirmed",
        "Share of diagnostic quality",
        "ROC area",
    )
    assert [results[measure]["Result"] for measure in measures] == ["Reference too low"] * 4


def test_a_round_with_quality_alone_loses_no_lesion(tmp_path):
    claims, results = analysed(tmp_path, lambda _, entry: marks(entry) if entry.round == 1 else ["4"], 4)
    assert not any("lost" in claim for claim in claims)
    assert claims["a left 4 series unread for foci."] == "caution"
    assert claims["The lesions of AI could not be compared with the reference's."] == "caution"
    assert not any("foci" in measure for measure in results)
    assert {row["foci"] for row in rows(tmp_path / "out" / "readings.csv") if row["round"] == "2"} == {""}


def test_blanks_cannot_hide_lost_lesions(tmp_path):
    claims, results = analysed(
        tmp_path, lambda _, entry: ["4" if entry.arm == "AI" and entry.case > 40 else "4,1,2,3,definite"], 50
    )
    assert results["Share of the others' foci found"]["Result"] == "Too many unread"
    assert "good" not in claims.values()


def test_a_reader_whose_sheets_are_blank_is_listed(tmp_path):
    claims, _ = analysed(tmp_path, lambda who, _: ["4,1,2,3,definite" if who == "a" else ""], 4)
    assert claims["b left 8 series unread."] == "caution"
    assert "good" not in claims.values()


def test_a_patient_s_scans_are_not_independent(tmp_path):
    _, results = analysed(tmp_path, lambda *_: ["4"], patients=[case // 4 for case in range(40)])
    assert [results["Share of diagnostic quality"][name] for name in ("Patients", "Result")] == [
        "10",
        "Too few patients",
    ]


def test_a_reader_and_an_organ_are_one_however_they_are_typed(tmp_path):
    key = plan(["s"], ["Reference", "AI"], 0, random.Random(0))
    typed = [("Mu\u0308ller", "\uff14", "\uff2civer"), ("M\u00fcller", "4", "liver.")]
    lines = [
        f"{who},{entry.series},{score},1,2,3,{organ},definite"
        for entry, (who, score, organ) in zip(key, typed, strict=True)
    ]
    (tmp_path / "a.csv").write_text(
        "\n".join(["reader,series,quality,x,y,z,organ,certainty", *lines]), encoding="utf-8"
    )
    found = {(each.reader, each.quality, each.foci[0].organ) for each in read_sheets([tmp_path / "a.csv"], key)}
    assert found == {("m\u00fcller", 4, "liver")}
    (tmp_path / "a.csv").write_text(HEADER)
    with pytest.raises(InputError, match="has no rows"):
        read_sheets([tmp_path / "a.csv"], key)
