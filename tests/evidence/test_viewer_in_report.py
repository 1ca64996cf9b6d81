"""The report's viewer shows what its tables say, where they say it."""

import numpy as np
import pytest

from browsing import numbers_in, opened, stored_as, text_of
from evaluation.scenes import AFFINE, PLACES, organs, rows, save, torso
from pet_files import denoise
from petdenoise import Scan, find_scans, read_scan, write_scan
from petdenoise.evidence.report import write_report
from petdenoise.jobs.plan import plan_jobs
from petdenoise.jobs.underlay import Underlays
from petdenoise.scans import new_dicom_source
from petdenoise.study.blinding import write_ct

HOUNSFIELD = np.float32(np.where(organs() > 0, 40, -1000))


def test_a_click_on_a_measurement_or_a_place_goes_there(browser, tmp_path):
    axes = (2, 0, 1), (-1, 1, -1)
    images = torso(PLACES[:3], 0.05, contrast=6), torso(PLACES[:2], 0.02, contrast=6)
    original, result = (Scan(*stored_as(each, AFFINE, *axes), "SUVBW") for each in images)
    write_report(original, result, tmp_path / "report", ct=Scan(HOUNSFIELD, AFFINE))
    spot = next(row for row in rows(tmp_path / "report" / "measurements.csv") if row["region"] == "hot spot 2")
    (faded,) = rows(tmp_path / "report" / "foci.csv")
    with opened(browser, (tmp_path / "report" / "report.html").as_uri()) as page:
        targets = page.locator("tbody tr").nth(4).locator("td").last, page.get_by_alt_text("through place 1")
        for target, row in zip(targets, (spot, faded), strict=True):
            target.click()
            page.locator(".viewer.open:focus").wait_for()
            page.mouse.move(0, 0)
            assert abs(page.locator(".viewer").bounding_box()["y"]) < 100
            assert numbers_in(page, "position") == pytest.approx([float(row[f"{axis}_mm"]) for axis in "xyz"], abs=0.6)
        before, after, ct = numbers_in(page, "values")
        assert (before, after, ct) == pytest.approx((float(faded["max_before"]), 1, 40), rel=0.1)
        assert text_of(page, "images").split() == ["Original", "Denoised", "Difference"]


def test_each_scan_of_an_export_gets_the_ct_of_its_own_examination(tmp_path):
    for patient in "ABC":
        source = new_dicom_source(HOUNSFIELD[:4].shape, AFFINE, patient=patient, description="PET")
        write_scan(Scan(1000 * torso()[:4], AFFINE, "BQML", source), tmp_path / "in" / patient / "pet")
    for patient, value in {"A": 40, "B": 60}.items():
        write_ct(np.full_like(HOUNSFIELD[:4], value), AFFINE, patient, tmp_path / "in" / f"other{value}", dicom=True)
    underlays = Underlays(tmp_path / "in", None)
    underlays.planned(plan_jobs(tmp_path / "in", tmp_path / "out"))
    found = [underlays.of(read_scan(files)) for files in find_scans(tmp_path / "in").scans]
    assert [ct and round(ct.voxels.max()) for ct in found] == [40, 60, None]


def test_a_given_ct_is_shown_and_one_that_is_missing_stops_the_batch(tmp_path, capsys):
    for name in ("anna", "bert"):
        save(tmp_path / "in" / f"{name}.nii", torso()[:8])
    save(tmp_path / "ct" / "anna.nii", HOUNSFIELD[:8])
    options = "--report", "--ct", str(tmp_path / "ct")
    assert denoise(tmp_path / "in", tmp_path / "out", *options) == 1
    assert "bert.nii: has no ct image" in capsys.readouterr().err and not (tmp_path / "out").exists()
    assert denoise(tmp_path / "in" / "anna.nii", tmp_path / "a.nii", *options) == 0
    # The header, two PET images and the CT.
    assert (tmp_path / "a.nii.petdenoise-report" / "images.js").read_text().count('",\n') == 4
