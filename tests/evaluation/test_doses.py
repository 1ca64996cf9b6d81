"""Several doses of a patient, and methods that fail on some scans."""

import numpy as np
import pytest

from evaluation.scenes import PLACES, rows, save, torso
from petdenoise.cli import main
from petdenoise.errors import InputError
from petdenoise.evaluation.case_images import load_case
from petdenoise.evaluation.request import LOW, Request, find_cases
from petdenoise.study.create import create_study


def blank(folder, *names):
    for name in names:
        save(folder / f"{name}.nii", np.ones((8, 8, 8)))
    return folder


def test_each_dose_has_its_results_and_a_failing_method_is_evaluated(tmp_path, monkeypatch, capsys, fits):
    save(tmp_path / "data" / "p1" / "Full_dose.nii", torso(PLACES[:2]))
    for name, noise in {"1-4 dose": 0.15, "1-20 dose": 0.3}.items():
        save(tmp_path / "data" / "p1" / f"{name}.nii", torso(PLACES[:2], noise, seed=1))
    save(tmp_path / "good" / "p1_25pct.nii", torso(PLACES[:2], 0.05))
    save(tmp_path / "good" / "p1_5pct.nii", torso(PLACES[:1], 0.05))
    save(tmp_path / "weak" / "p1" / "1-4 dose.nii", 0.8 * torso(PLACES[:2], 0.05))
    monkeypatch.chdir(tmp_path)
    assert main(["evaluate", "data", "good", "--low", "data", "--method", "Weak=weak", "--out", "out"]) == 0

    doses = {(row["dose"], row["method"]): row for row in rows(tmp_path / "out" / "doses.csv")}
    assert [doses[dose, "Denoised"]["fn"] for dose in ("5%", "25%")] == ["1", "0"]
    assert doses["5%", "Weak"]["psnr_loft"] == doses["5%", LOW]["psnr_loft"]
    failed = {(row["dose"], row["method"]): row["failed_checks"] for row in rows(tmp_path / "out" / "metrics.csv")}
    assert [failed["25%", "Denoised"], failed["25%", "Weak"], failed["5%", "Weak"]] == ["0", "1", "1"]
    printed, page = capsys.readouterr().out, (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "Paired 1 reference into 2 cases (5%: 1, 25%: 1)." in printed
    assert "Dose 5%: lost 1 of 2 lesions" in printed
    assert "Weak has no result that passes the denoiser's checks in 2 of 2 scans." in printed
    for text in (
        "Lesions at each dose",
        "the low-dose input stands in",
        "Case 2: the scan failed its checks: total activity changed by -",
    ):
        assert text in page
    fits(tmp_path / "out" / "report.html")


@pytest.mark.parametrize(
    ("results", "lows", "message"),
    [
        (["p1", "p2"], ["p1_1pct", "p1_5pct", "p2"], r"p1\.nii: has no single partner"),
        (["p1_25pct", "p2"], ["p1_1pct", "p2"], r"p1_25pct\.nii: has no single partner"),
        (["p1", "p1_old", "p2"], [], "matches the same scan"),
        (["p1", "p1_old", "p2"], ["p1", "p2"], "has no single partner"),
        (["p1"], [], "p2.nii: has no single partner.*--subset"),
    ],
)
def test_what_is_ambiguous_is_refused(results, lows, message, tmp_path):
    low = blank(tmp_path / "low", *lows) if lows else None
    methods = {"AI": blank(tmp_path / "ai", *results)}
    with pytest.raises(InputError, match=message):
        find_cases(Request(reference=blank(tmp_path / "full", "p1", "p2"), methods=methods, low=low))


def test_a_reference_that_is_noisier_than_the_low_dose_is_named(tmp_path):
    noisy, quiet = save(tmp_path / "a.nii", torso(noise=0.3)), save(tmp_path / "b.nii", torso(noise=0.1))
    for reference, low, count in ((noisy, quiet, 1), (quiet, noisy, 0)):
        request = Request(reference=reference, methods={"AI": quiet}, low=low)
        assert sum("swapped" in note for note in load_case(find_cases(request)[0], request, {}).notes) == count


def test_patients_may_differ_in_their_doses(tmp_path):
    folders = [blank(tmp_path / name, "p1", "p2_1pct", "p2_5pct") for name in ("low", "ai")]
    request = Request(reference=blank(tmp_path / "full", "p1", "p2"), methods={"AI": folders[1]}, low=folders[0])
    assert [case.results["AI"].path.stem for case in find_cases(request)] == ["p1", "p2_1pct", "p2_5pct"]
    with pytest.raises(InputError, match="no result of AI at 1%"):
        create_study(request, tmp_path / "study")
    assert not (tmp_path / "study").exists()
