"""`qualify phantom` on phantoms whose recovery is known."""

import numpy as np
import pytest

from evaluation.scenes import rows, save, with_noise
from petdenoise.cli import main
from petdenoise.evaluation.nema import find_phantom
from petdenoise.qualification.phantom import report
from petdenoise.qualification.phantom.earl import LIMITS, RecoveryMeter
from petdenoise.scans import Scan, new_dicom_source, read_scan, write_scan
from petdenoise.scans.geometry.orientation import as_axial, axial_affine
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.simulation import nema_phantom

SPACING = (3.0, 3.0, 3.0)
AFFINE = axial_affine(SPACING)


def phantom(fwhm_mm, ratio=10.0, noise=0.03, seed=0):
    activity = nema_phantom(shape=(36, 88, 108), spacing=SPACING, contrast=ratio).activity
    return with_noise(blur(activity, SPACING, fwhm_mm), SPACING, noise, seed).clip(0)


def qualify(folder, *options):
    words = [folder / "in", "--out", folder / "out", "--model", "identity", *options]
    return main(["qualify", "phantom", *map(str, words)])


def series(folder, seconds, voxels):
    source = new_dicom_source(voxels.shape, AFFINE, patient="P", description=f"{seconds}", duration_s=seconds)
    write_scan(Scan(voxels, AFFINE, "BQML", source), folder / "in" / f"series{seconds % 7}")


@pytest.fixture
def no_page(monkeypatch):
    monkeypatch.setattr(report, "_figure", lambda *_: None)
    monkeypatch.setattr(report, "data_uri", lambda _: "")


def test_a_sharp_phantom_recovers_all_and_its_filter_brings_it_inside(tmp_path, capsys, fits):
    save(tmp_path / "in" / "a.nii", voxels := phantom(0), AFFINE)
    assert qualify(tmp_path, "--ratio", "10:1", "--standard", "EARL1", "--doses", "50%") == 0
    spheres, images = (rows(tmp_path / "out" / name) for name in ("earl.csv", "images.csv"))
    assert list(spheres[0]) == ["image", "diameter_mm", "rc_max", "rc_mean", "rc_peak"]
    assert [float(row["rc_max"]) for row in spheres[:6]] == pytest.approx([1.02] * 6, abs=0.025)
    assert float(spheres[5]["rc_peak"]) == pytest.approx(1, abs=0.02)
    verdicts = {row["image"]: row["earl1"] for row in images}
    assert [verdicts[name] for name in ("input", "denoised", "harmonised", "input_50pct")] == [
        "fail",
        "fail",
        "pass",
        "fail",
    ]
    assert float(images[0]["noise_percent"]) == pytest.approx(3, abs=0.3)
    width = float(images[2]["filter_mm"])
    assert f"Use --harmonise {width:g}," in capsys.readouterr().out

    filtered, labels = blur(voxels, SPACING, width), nema_phantom(shape=voxels.shape, spacing=SPACING).lesions
    maxima = np.array([filtered[labels == label].max() / 10 for label in range(1, 7)])
    assert [float(row["rc_max"]) for row in spheres[12:18]] == pytest.approx(maxima, abs=0.01)
    assert np.clip(maxima, *LIMITS["EARL1"]["max"]) == pytest.approx(maxima)
    fits(tmp_path / "out" / "report.html")


@pytest.mark.parametrize(
    ("fwhm_mm", "ratio", "words"),
    [(10, 10, "no filter brings the denoised phantom inside EARL2"), (6, 4, "4:1 cannot be judged by EARL")],
)
def test_no_filter_is_offered_where_none_helps(fwhm_mm, ratio, words, tmp_path, capsys, no_page):
    series(tmp_path, 300, phantom(fwhm_mm, ratio))
    series(tmp_path, 75, phantom(fwhm_mm, ratio, noise=0.06, seed=1))
    assert qualify(tmp_path, "--ratio", ratio) == 0
    assert words in capsys.readouterr().out
    images = rows(tmp_path / "out" / "images.csv")
    assert [(row["image"], row["seconds"], row["simulated"]) for row in images[1:3]] == [
        ("denoised", "300", "0"),
        ("input_25pct", "75", "0"),
    ]
    assert "pass" not in {row["earl2"] for row in images}


@pytest.mark.parametrize(("background", "calibration"), [(4, 1.0), (5, 0.8)])
def test_assays_are_decayed_to_the_scan(background, calibration, tmp_path, no_page):
    """The scan starts at noon, one half-life after the assay."""
    series(tmp_path, 300, 2000 * phantom(8))
    series(tmp_path, 150, 2000 * phantom(8, noise=0.045, seed=1))
    assays = ["--spheres", 10 * background, "--background", background, "--assayed", "10:10:14"]
    assert qualify(tmp_path, *assays) == 0
    first = rows(tmp_path / "out" / "images.csv")[0]
    assert float(first["calibration"]) == pytest.approx(calibration, abs=0.01)
    assert first["earl1"] == ("pass" if calibration == 1 else "fail")
    assert float(rows(tmp_path / "out" / "earl.csv")[5]["rc_peak"]) == pytest.approx(calibration, abs=0.02)


@pytest.mark.parametrize(
    ("slices", "options", "message"),
    [
        (slice(None), [], "--ratio: is missing"),
        (slice(None), ["--ratio", 4], "does not fit the filling ratio 4"),
        (slice(None), ["--ratio", 10, "--background", 2], "is not in Bq/mL"),
        (slice(None), ["--ratio", 10, "--doses", 50], "--doses: cannot hold 50"),
        (slice(12), ["--ratio", 10], "shows no NEMA"),
    ],
)
def test_what_does_not_fit_is_refused(slices, options, message, tmp_path, capsys):
    save(tmp_path / "in" / "a.nii", phantom(6)[slices], AFFINE)
    assert qualify(tmp_path, *options) == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


PYNEMAIQPET = {
    "earl_phantom": [[0.784, 0.995, 1.22, 1.179, 1.124, 1.112], [0.597, 0.798, 0.879, 0.874, 0.885, 0.87]],
    "nema_phantom": [[1.526, 1.619, 1.342, 1.428, 1.404, 1.429], [1.09, 1.061, 0.978, 1.011, 1.017, 0.997]],
}


@pytest.mark.parametrize("name", PYNEMAIQPET)
def test_real_phantoms_agree_with_pynemaiqpet(name, shared_data):
    """Its release 0.5.4 gave these maxima and means over ten times its background, from the smallest sphere up."""
    scan = read_scan(shared_data / name)
    voxels, spacing = as_axial(scan.voxels, scan.affine)
    found = RecoveryMeter(find_phantom(voxels, spacing), spacing, voxels.shape, 10).measure(voxels, None).spheres
    assert np.array([found["max"], found["mean"]]) == pytest.approx(np.array(PYNEMAIQPET[name]), rel=0.01)


def test_the_report_names_its_series_and_date_and_no_patient(tmp_path, no_page):
    series(tmp_path, 300, 2400 * phantom(0))
    assert qualify(tmp_path, "--ratio", "10", "--doses", "100%") == 0
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "No. 1, 300, 2020-01-01 12:00" in page
    assert "Simulated^P" not in page and "inserting noise" not in page
