"""Today's dose, and what a run approves."""

from dataclasses import replace

import pytest

from evaluation.scenes import rows, save_dicom
from node.harness import write_series
from petdenoise import find_scans
from petdenoise.cohorts.case import CaseFiles
from petdenoise.denoising.model import IDENTITY
from petdenoise.denoising.runner import Runner, Verdict
from petdenoise.qualification.approval import Conditions, judge, read_approval
from petdenoise.qualification.patients.answer import Conclusion, Sweep
from petdenoise.qualification.patients.approving import approval_of
from petdenoise.qualification.patients.limits import Limits
from petdenoise.qualification.patients.scoring import DENOISED
from qualification.test_answer import answer, result, score
from qualification.test_patients import qualify, scan


def test_todays_dose_is_approved_until_a_further_scan_shows_harm(tmp_path, capsys, monkeypatch):
    scans, out, options = tmp_path / "scans", tmp_path / "out", ["--doses", "100%", "--limits", tmp_path / "limits"]
    (tmp_path / "limits").write_text("detection_loss: 30%\nfalse_foci_per_scan: 2\nfewest_patients: 4")
    for number in range(4):
        save_dicom(scans / f"p{number}", 2400 * scan(number), f"P{number}", weight_kg=70 + number, dose_bq=280e6)
    assert qualify(scans, out, *options) == 0
    printed, page = capsys.readouterr().out, (out / "report.html").read_text(encoding="utf-8")
    assert "denoising meets your limits: no harm was found" in printed and "estimate" not in printed
    approval = read_approval(out / "approval.json")
    (protocol,) = approval.protocols
    assert (protocol.tracer, protocol.nuclide, protocol.weight_kg, protocol.lowest_dose) == ("fdg", "F18", (70, 73), 1)
    assert protocol.mbq_min_per_kg == pytest.approx([2 * 280 / kg * 2 ** (-60 / 109.77) for kg in (73, 70)], abs=0.01)
    assert approval.sha256[:16] in page
    method = {"model": {"name": "", "sha256": IDENTITY.sha256}, "settings": {"strength": 1, "grain": 0}}
    assert {judge([approval], method, Conditions.of(each))[1] for each in find_scans(scans).scans} == {""}

    # These scans have no liver.
    assert "liver" not in (out / "doses.csv").read_text() + (out / "scans.csv").read_text()
    assert "Liver" not in page and "Rise of tissue noise" in page

    monkeypatch.setattr(Runner, "__call__", lambda _, low, extras: (low.voxels / 3, Verdict()))
    save_dicom(scans / "p9", 2400 * scan(9), "P9")
    assert qualify(scans, out, *options) == 0
    assert "denoising does harm" in capsys.readouterr().out
    assert rows(out / "answer.csv")[0]["answer"] == "harm at today's dose"
    assert not (out / "approval.json").exists()


def test_todays_dose_heads_the_way_down():
    def cohort(today, half):
        return [result(each, {1.0: score(uptake=today), 0.5: score(uptake=half)}) for each in range(8)]

    assert answer(cohort(1, 1)) == (Conclusion.REDUCTION, 0.5)
    assert answer(cohort(1, 0.8)) == (Conclusion.NO_HARM, 1)
    assert answer(cohort(0.8, 1)) == (Conclusion.HARM, None)


def test_a_protocol_or_a_weight_that_did_not_pass_by_itself_is_not_approved(tmp_path):
    folders = {name: write_series(tmp_path / name, tracer=name)[0].parent for name in ("FDG", "Amyvid")}
    files = {name: find_scans(folder).only_scan(folder) for name, folder in folders.items()}
    patients = [("FDG", 60 + each, 0) for each in range(20)] + [("FDG", 120, 2), ("Amyvid", 70, 0)]
    results = [result(i, {0.5: score(false=false)}, weight=kg) for i, (_, kg, false) in enumerate(patients)]
    cases = [CaseFiles("", frozenset(), {"full": files[name]}, number=i) for i, (name, _, _) in enumerate(patients)]
    (protocol,) = approval_of(Sweep(results, Limits()), cases, Runner(IDENTITY)).protocols
    assert (protocol.tracer, protocol.weight_kg, protocol.patients) == ("fdg", (60, 79), 20)


def test_scans_without_a_liver_are_in_no_figure_of_the_liver():
    results = [result(each, {0.5: score(noise=11 if each else 30)}) for each in range(6)]
    results[0].doses[0.5] = replace(results[0].doses[0.5], has_liver=False)
    noise = Sweep(results, Limits()).step(DENOISED, 0.5).checks[-1]
    assert (noise.measure.title, noise.estimate.value) == ("Liver noise", 11)
