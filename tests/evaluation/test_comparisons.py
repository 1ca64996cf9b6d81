"""Comparing methods and their runs, and counting each patient once."""

import re
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from evaluation.scenes import PLACES, organs, rows, save, save_dicom, torso
from petdenoise.cli import main
from petdenoise.evaluation.case_images import load_case
from petdenoise.evaluation.report import statements, tables
from petdenoise.evaluation.report.exports import write_doses
from petdenoise.evaluation.report.tally_tables import lesion_tables
from petdenoise.evaluation.request import Request, find_cases
from petdenoise.evaluation.results.comparisons import compare_methods
from petdenoise.evaluation.results.per_case import measure_case
from petdenoise.evaluation.results.pooled import CohortResult


def measured(request):
    return CohortResult(
        request, [measure_case(load_case(files, request, {}), request) for files in find_cases(request)]
    )


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """Three patients. A loses 0, 1 and 2 of their four lesions, and B is the reference with other noise."""
    root = tmp_path_factory.mktemp("cohort")
    for lost in range(3):
        save(root / "full" / f"p{lost}.nii", torso(PLACES[:4], seed=lost + 10))
        save(root / "a" / f"p{lost}.nii", torso(PLACES[lost:4], 0.05, seed=lost + 1))
        save(root / "b" / f"p{lost}.nii", torso(PLACES[:4], seed=lost + 1))
    return measured(Request(reference=root / "full", methods={"A": root / "a", "B": root / "b"}))


def test_two_methods_are_compared_patient_by_patient(cohort):
    (comparison,) = compare_methods(cohort)
    lost = stats.ttest_1samp([0, -25, -50], 0).confidence_interval()
    assert comparison.differences["sensitivity_percent"].estimate == pytest.approx((-25, *lost))
    psnr = stats.ttest_rel(cohort.values("A", "psnr_loft"), cohort.values("B", "psnr_loft")).confidence_interval()
    assert comparison.differences["psnr_loft"].estimate[1:] == pytest.approx(psnr)
    assert compare_methods(replace(cohort, request=replace(cohort.request, methods={"A": None}))) == []


def test_a_case_without_a_measure_is_left_out_of_both_methods(cohort):
    first, *others = cohort.cases
    lacking = replace(first.images["A"], metrics=first.images["A"].metrics | {"psnr_loft": np.nan})
    cases = [replace(first, images=first.images | {"A": lacking}), *others]
    found, expected = (compare_methods(replace(cohort, cases=each))[0] for each in (cases, others))
    assert found.differences["psnr_loft"].estimate == pytest.approx(expected.differences["psnr_loft"].estimate)


def test_the_same_scans_at_further_doses_narrow_no_interval(cohort):
    def intervals(cohort):
        shown = [
            *(tables.lesion_overview(cohort), *tables.fidelity(cohort), *list(tables.uptake(cohort))[1:]),
            *lesion_tables(cohort.lesions_of_patients("A"), list(cohort.patients), "A"),
            *tables.differences(compare_methods(cohort)[:1]),
        ]
        cells = [cell for table in shown for row in table.rows for cell in row]
        cells += [cell for row in tables.detection(cohort).rows for cell in row[1:3]]
        return re.findall(r"\S+ \(.*?\)", " ".join(map(str, cells)))

    cases = [
        replace(case, dose=dose, number=case.number + 3 * index)
        for index, dose in enumerate(["5pct", "25pct"])
        for case in cohort.cases
    ]
    repeated = replace(cohort, cases=cases)
    assert len(intervals(cohort)) > 40
    assert intervals(repeated) == intervals(cohort)
    assert [each.dose for each in compare_methods(repeated)] == ["all", "5%", "25%"]
    assert any("6 cases are of 3 patients" in caveat for caveat in statements.caveats(repeated))


def test_the_challenge_s_measures_at_each_dose(cohort, tmp_path):
    cases = deepcopy(cohort.cases)
    for case, dose, psnr in zip(cases, ["5pct", "5pct", "25pct"], [40, 42, 50], strict=True):
        case.images["A"].metrics["psnr_udpet"] = psnr
        cases[case.number - 1] = replace(case, dose=dose)
    write_doses(replace(cohort, cases=cases), tmp_path / "doses.csv")
    assert [row["psnr_udpet"] for row in rows(tmp_path / "doses.csv") if row["method"] == "A"] == ["41", "50"]


def test_two_scans_with_one_patient_id_are_one_patient(tmp_path):
    for visit in ("first", "second"):
        save_dicom(tmp_path / visit, 3000 * torso(), "Jansen", visit)
    cases = measured(Request(reference=tmp_path, methods={"A": tmp_path})).cases
    assert cases[0].name != cases[1].name
    assert len(CohortResult(None, cases).patients) == 1
    assert "Jansen" not in repr(cases)


def test_runs_and_the_challenge_on_the_command_line(tmp_path, monkeypatch, fits):
    for seed, patient in enumerate(("p1", "p2")):
        for folder, gain in {"full": 1, "s1": 1.01, "s2": 1.03, "other": 0.96}.items():
            save(tmp_path / folder / f"{patient}.nii", gain * torso(seed=seed))
        save(tmp_path / "organs" / f"{patient}.nii", organs())
    monkeypatch.chdir(tmp_path)
    words = "full s1 --name +<i>Ours --method +<i>Ours=s2 --method Other=other --regions organs --challenge --out out"
    assert main(["evaluate", *words.split()]) == 0

    compared = {row["measure"]: row for row in rows(tmp_path / "out" / "comparisons.csv")}
    error = compared["suv_max_error_udpet"]
    assert [error[key] for key in ("method", "against", "runs_method", "patients")] == ["'+<i>Ours", "Other", "2", "2"]
    expected = (-2, *stats.ttest_1samp([1 - 4, 3 - 4], 0).confidence_interval())
    assert [float(error[key]) for key in ("difference", "low", "high")] == pytest.approx(expected, abs=0.01)
    assert "sensitivity_percent" not in compared
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "+&lt;i&gt;Ours, 2 runs" in page
    assert "SUVmax error (%)" in page
    assert "<i>Ours" not in page
    fits(tmp_path / "out" / "report.html")


@pytest.mark.parametrize(
    ("methods", "message"),
    [(["Denoised=x/../a"], "given twice as a run"), (["Denoised=b", "Denoised run 2=c"], "name of two results")],
)
def test_runs_that_cannot_be_told_apart_are_refused(methods, message, tmp_path, capsys):
    assert main(["evaluate", "full", "a", *(f"--method={each}" for each in methods), f"--out={tmp_path}/out"]) != 0
    assert message in capsys.readouterr().err
    assert not any(tmp_path.iterdir())
