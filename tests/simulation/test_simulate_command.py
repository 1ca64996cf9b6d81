import re

import numpy as np
import pytest

from petdenoise import Scan, read_scan, to_suv, write_scan
from petdenoise.cli import main
from petdenoise.measures.noise import relative_noise
from petdenoise.scans.geometry.orientation import axial_affine
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.simulation import nema_phantom
from petdenoise.tables import read_table

SMALL = ["--count", "1", "--voxel", "6"]


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulate") / "cohort"
    assert main(["simulate", str(folder), "--dose", "25%", *SMALL]) == 0
    return folder


def images(folder, *kinds):
    (row,) = read_table(folder / "cohort.csv", required=kinds)
    return [read_scan(folder / row.text(kind), pet_only=False) for kind in kinds]


def test_the_table_pairs_scans_and_truth(cohort):
    low, full, lesions = images(cohort, "low", "full", "lesions")
    assert low.voxels.sum() == pytest.approx(full.voxels.sum(), rel=0.01)
    assert relative_noise(low.voxels, low.affine) > 1.5 * relative_noise(full.voxels, full.affine)
    assert lesions.voxels.max() == 6


def test_dicom_gives_the_same_suv(cohort, tmp_path):
    assert main(["simulate", str(tmp_path / "dicom"), "--dicom", *SMALL]) == 0
    (series,), (nifti,) = images(tmp_path / "dicom", "low"), images(cohort, "low")
    assert series.units == "BQML"
    np.testing.assert_allclose(to_suv(series).voxels, nifti.voxels, atol=1e-4 * nifti.voxels.max())


@pytest.mark.parametrize("anatomy", ["brain", "amyloid", "nema"])
def test_each_anatomy_is_written(anatomy, tmp_path):
    assert main(["simulate", str(tmp_path / "out"), "--anatomy", anatomy, *SMALL]) == 0
    full, regions = images(tmp_path / "out", "full", "regions")
    assert full.voxels[regions.voxels > 0].sum() > 0.85 * full.voxels.sum()


def test_own_scans_get_known_lesions_and_a_lower_dose(cohort, tmp_path):
    assert main(["simulate", str(tmp_path / "out"), "--from", str(cohort / "full"), "--lesions", "3"]) == 0
    (source,), (low, full, lesions) = images(cohort, "full"), images(tmp_path / "out", "low", "full", "lesions")
    inside = lesions.voxels > 0
    assert lesions.voxels.max() == 3
    assert full.voxels[inside].mean() > 1.5 * source.voxels[inside].mean()
    assert relative_noise(low.voxels, low.affine) > 1.5 * relative_noise(full.voxels, full.affine)


@pytest.mark.parametrize("command", ["simulate {out} --from {scans} --lesions 1", "train {scans} --out {out}"])
def test_a_scan_that_takes_no_noise_is_named(command, tmp_path, capsys):
    for number in range(3):
        phantom = nema_phantom(shape=(28, 68, 84), spacing=(4.0, 4.0, 4.0))
        clean = Scan(blur(phantom.activity, phantom.spacing, 8.0 + number), axial_affine(phantom.spacing))
        write_scan(clean, tmp_path / "scans" / f"p{number}.nii")
    assert main([*command.format(out=tmp_path / "out", scans=tmp_path / "scans").split(), "--dose", "25%"]) == 1
    assert re.search(r"scans/p\d\.nii: shows no noise", capsys.readouterr().err)


@pytest.mark.parametrize(
    "options", [["--dose", "4"], ["--count", "0"], ["--voxel", "0.01"], ["--diameter", "9", "3"], ["--from", "nowhere"]]
)
def test_bad_options_leave_nothing(options, tmp_path, capsys):
    assert main(["simulate", str(tmp_path / "out"), *options]) == 1
    assert "error" in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_demo_leaves_a_quieter_series_and_a_picture(tmp_path):
    assert main(["demo", str(tmp_path / "demo")]) == 0
    low, denoised = (read_scan(tmp_path / "demo" / name) for name in ("quarter_dose", "denoised"))
    assert relative_noise(denoised.voxels, low.affine) < relative_noise(low.voxels, low.affine) / 2
    assert (tmp_path / "demo" / "comparison.png").read_bytes().startswith(b"\x89PNG")
