"""Units, coordinates, and which lesions count."""

import re

import numpy as np
import pydicom
import pytest

from evaluation.scenes import AFFINE, PLACES, SPACING, masks, rows, save, save_dicom, sphere, torso, with_noise
from petdenoise.cli import main
from petdenoise.evaluation.case_images import load_case, read_images
from petdenoise.evaluation.request import LOW, REFERENCE, Request, find_cases
from petdenoise.evaluation.results.per_case import measure_case
from petdenoise.evidence.report import write_report
from petdenoise.scans import Scan, read_scan, suv_factor, to_suv, write_scan
from petdenoise.scans.geometry.smoothing import blur


@pytest.fixture(scope="module")
def uncorrected(tmp_path_factory):
    """Four beds of five minutes each, not corrected for decay."""
    folder = save_dicom(tmp_path_factory.mktemp("beds") / "full", 3000 * torso(PLACES), "A")
    for path in folder.glob("*.dcm"):
        each = pydicom.dcmread(path)
        minutes = 5 * int(each.ImagePositionPatient[2] // 24)
        each.AcquisitionTime = f"{each.SeriesTime[:2]}{int(each.SeriesTime[2:4]) + minutes:02}00"
        each.DecayCorrection, each.CorrectedImage, each.ActualFrameDuration = "NONE", ["ATTN"], 300_000
        each.FrameReferenceTime = 60_000 * minutes + 150_000
        each.pop("DecayFactor", None)
        each.save_as(path)
    factors = suv_factor(read_scan(folder)).values
    assert factors.max() / factors.min() == pytest.approx(2 ** (900 / 6586.2), rel=1e-3)
    return folder


def images(reference, test, **options):
    return read_images(find_cases(Request(reference=reference, methods={"AI": test}, **options))[0], False)[0]


@pytest.mark.parametrize("as_reference", [False, True])
@pytest.mark.parametrize("form", ["labelled", "bare", "turned", "suv"])
def test_beds_without_decay_correction_equal_their_own_nifti(uncorrected, form, as_reference, tmp_path):
    scan, flip = read_scan(uncorrected), np.array([[-1, 0, 0, 31], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    copy = {
        "labelled": Scan(scan.voxels, scan.affine, "BQML"),
        "bare": Scan(scan.voxels, scan.affine),
        "turned": Scan(scan.voxels[::-1].T, (scan.affine @ flip)[:, [2, 1, 0, 3]]),
        "suv": Scan(to_suv(scan).voxels, scan.affine),
    }[form]
    write_scan(copy, tmp_path / "copy.nii")
    both = images(*(uncorrected, tmp_path / "copy.nii")[:: -1 if as_reference else 1])
    np.testing.assert_allclose(both["AI"], both[REFERENCE], rtol=1e-5)


def test_stated_units_hold_for_a_dose_so_low_that_its_total_misleads(uncorrected, tmp_path):
    scan = read_scan(uncorrected)
    write_scan(Scan(scan.voxels / 100, scan.affine, "BQML"), tmp_path / "low.nii")
    all_three = images(uncorrected, uncorrected, low=tmp_path / "low.nii")
    np.testing.assert_allclose(all_three[LOW], all_three[REFERENCE], rtol=1e-5)


@pytest.fixture(scope="module")
def faint(tmp_path_factory):
    """Of two clear lesions one is erased. Of two that the reference hardly shows, one is erased and one stands out."""
    root = tmp_path_factory.mktemp("faint")
    hardly = 1 + 0.35 * blur(masks(PLACES[4:]), SPACING, 5)
    save(root / "full.nii", with_noise(torso(PLACES[1:3], noise=0) * hardly, SPACING, 0.15))
    save(root / "ai.nii", torso([PLACES[1], PLACES[5]], 0.03, seed=1))
    save(root / "mask.nii", masks([*PLACES[1:3], *PLACES[4:]]))
    words = [root / "full.nii", root / "ai.nii", "--lesions", root / "mask.nii", "--out", root / "out"]
    assert main(["evaluate", *map(str, words)]) == 0
    return root


def test_lesions_that_the_reference_does_not_show_are_counted_apart(faint):
    assert sorted(row["outcome"] for row in rows(faint / "out" / "lesions.csv")) == ["FN", "TP"]
    unseen = {row["outcome"]: float(row["z_mm"]) for row in rows(faint / "out" / "unseen.csv")}
    assert unseen == pytest.approx({"not found": PLACES[4][0], "found": PLACES[5][0]}, abs=1)
    body = rows(faint / "out" / "metrics.csv")[0]
    assert [body[count] for count in ("tp", "fn", "fp", "unseen", "unseen_found")] == ["1", "1", "0", "2", "1"]
    page = (faint / "out" / "report.html").read_text(encoding="utf-8")
    assert "lost 1 of 2 lesions and invented none" in page
    assert "does not show 2 of the 4 outlined lesions" in page


def test_a_clear_lesion_without_a_peak_of_its_own_is_still_lost(tmp_path):
    place, organ = (48, 85, 135), sphere((48, 85, 168), 52)
    for name, places in {"full": [place], "ai": []}.items():
        activity = torso(places, noise=0, diameter_mm=16, contrast=5) + blur(20.0 * organ, SPACING, 8)
        save(tmp_path / f"{name}.nii", with_noise(activity, SPACING, 0.05))
    lesions = save(tmp_path / "mask.nii", masks([place], 16))
    request = Request(reference=tmp_path / "full.nii", methods={"AI": tmp_path / "ai.nii"}, lesions=lesions)
    result = measure_case(load_case(find_cases(request)[0], request, {}), request).images["AI"]
    assert [(each.outcome, each.certainty_reference) for each in result.lesions] == [("FN", "suspicious")]
    assert result.unseen == []


def test_lesions_and_foci_share_dicom_s_coordinates(faint, tmp_path):
    scan = read_scan(faint / "full.nii")
    added = blur(np.float32(20) * (masks(PLACES[1:3], 10) > 0), SPACING, 8)
    write_report(scan, scan.with_voxels(scan.voxels + added), tmp_path / "report")
    for table in (faint / "out" / "lesions.csv", tmp_path / "report" / "foci.csv"):
        assert {row["coordinates"] for row in rows(table)} == {"LPS"}
        places = sorted([float(row[f"{axis}_mm"]) for axis in "zyx"] for row in rows(table))
        np.testing.assert_allclose(places, PLACES[1:3], atol=3)


@pytest.mark.parametrize(
    ("millimetres", "command"),
    [
        (1e-6, "evaluate {0} {0} --out {1}"),
        (0.02, "evaluate {0} {0} --out {1}"),
        (1e6, "evaluate {0} {0} --out {1}"),
        (1e-6, "denoise {0} {1} --model identity --report"),
        (1e-6, "study create {0} {0} --out {1}"),
        (1e6, "simulate {1} --from {0}"),
    ],
)
def test_voxels_that_no_scanner_makes_are_refused(millimetres, command, tmp_path, capsys):
    scan = save(tmp_path / "scan.nii", torso(), AFFINE @ np.diag([*np.divide(millimetres, SPACING), 1]))
    assert main(command.format(scan, tmp_path / "out").split()) == 1
    assert re.search(r"scan\.nii: claims voxels of .* outside the limits", capsys.readouterr().err)
    assert list(tmp_path.iterdir()) == [scan]
