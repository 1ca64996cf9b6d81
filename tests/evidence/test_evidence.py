import re
import subprocess
import sys

import numpy as np
import pytest
from bs4 import BeautifulSoup

from petdenoise import Scan, read_scan
from petdenoise.evaluation.safety.extremes import spot
from petdenoise.evidence.findings import find_evidence
from petdenoise.evidence.report import write_report
from petdenoise.evidence.rules import list_foci, weigh_foci
from petdenoise.scans.geometry.orientation import axial_affine
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.tables import read_table

SHAPE, SPACING = (32, 64, 64), (3.0, 3.0, 3.0)
KEPT, LOST, INVENTED = (10, 20, 20), (20, 44, 24), (22, 24, 46)
NOISE = np.random.default_rng(0).normal(0, 1, SHAPE).astype(np.float32)
EXPECTED = [("weakened", LOST), ("weak support", INVENTED)]


def with_foci(*places, height=2, fwhm_mm=11.0):
    return 1 + height * sum(spot(SHAPE, SPACING, place, fwhm_mm) for place in places)


def listed(raw, result, spacing=SPACING):
    return [(each.verdict, each.voxel) for each in list_foci(raw, result, spacing)]


@pytest.fixture(scope="module")
def images():
    return with_foci(KEPT, LOST) + 0.3 * NOISE, with_foci(KEPT, INVENTED) + 0.02 * NOISE


def test_kept_lost_and_invented_foci_are_told_apart(images):
    found = {tuple(np.rint(each.focus.position).astype(int)): each for each in weigh_foci(*images, SPACING)}
    assert set(found) == {KEPT, LOST, INVENTED}
    assert found[KEPT].well_supported and found[KEPT].kept == pytest.approx(1, abs=0.15)
    assert found[LOST].well_supported and found[LOST].kept < 0.1
    assert found[INVENTED].support < 3


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_only_what_could_change_the_reading_is_listed_in_any_units(images, scale):
    assert listed(*(np.float32(scale) * image for image in images)) == EXPECTED


def test_a_fine_grid_is_binned_and_gives_the_same_places(images):
    found = listed(*(image.repeat(2, 1).repeat(2, 2) for image in images), (3.0, 1.5, 1.5))
    assert [(verdict, (z, y // 2, x // 2)) for verdict, (z, y, x) in found] == EXPECTED


def test_a_clump_of_noise_that_was_kept_alone_is_listed_unless_it_lies_among_uneven_anatomy():
    clump = with_foci(INVENTED, height=0.45, fwhm_mm=8.0)
    assert listed(clump + 0.4 * NOISE, clump + 0.02 * NOISE) == [("weak support", INVENTED)]
    folds = clump + 0.2 * np.sin(np.arange(SHAPE[2], dtype=np.float32) - INVENTED[2] + np.pi / 2)
    assert listed(folds + 0.4 * NOISE, folds + 0.02 * NOISE) == []


def test_the_top_of_a_hot_mass_and_a_stray_count_in_air_are_not_listed():
    clump = with_foci(INVENTED, height=0.45, fwhm_mm=8.0)
    mass = clump * (1 + 4 * blur((spot(SHAPE, SPACING, INVENTED, 44.0) > 0.5).astype(np.float32), SPACING, 5.0))
    assert listed(mass + NOISE * np.sqrt(mass), mass + 0.02 * NOISE) == []
    body = spot(SHAPE, SPACING, KEPT, 90.0) > 0.5
    stray = body + 2 * (clump - 1)
    assert listed(stray + 0.8 * body * NOISE, stray + 0.02 * body * NOISE) == []


@pytest.mark.parametrize("contrast", [30, 1e5])
def test_an_intense_focus_is_listed_only_if_it_is_blurred(contrast):
    truth = with_foci(LOST, height=contrast, fwhm_mm=6.0).astype(np.float32)
    assert listed(truth + 0.3 * NOISE, truth) == []
    assert listed(truth + 0.3 * NOISE, blur(truth, SPACING, 5.0))[0] == ("weakened", LOST)


def test_a_crowd_that_was_smoothed_is_one_region_and_one_that_was_kept_is_none():
    places = np.argwhere(np.ones((4, 4, 4))) * 5 + (8, 24, 24)
    crowd = with_foci(*places, height=1.2, fwhm_mm=8.0)
    raw = crowd + 0.4 * NOISE
    (region,) = (each for each in list_foci(raw, blur(raw, SPACING, 16.0), SPACING) if each.blocks)
    assert region.verdict == "texture lost" and region.kept < 0.5
    assert (places.min(axis=0) <= region.voxel).all() and (region.voxel <= places.max(axis=0)).all()
    assert not any(each.blocks for each in list_foci(raw, crowd + 0.05 * NOISE, SPACING))
    assert listed(1 + 0.4 * NOISE, blur(1 + 0.4 * NOISE, SPACING, 16.0)) == []


@pytest.mark.parametrize("diameter_mm", [30, 60, 90])
def test_an_organ_or_a_large_tumour_is_never_doubtful(diameter_mm):
    organ = 1 + 6 * blur((spot(SHAPE, SPACING, (16, 32, 32), diameter_mm) > 0.5).astype(np.float32), SPACING, 7.0)
    assert listed(organ + 0.5 * NOISE * np.sqrt(organ), organ + 0.05 * NOISE) == []


@pytest.mark.parametrize("voxels", [NOISE**2, np.zeros(SHAPE), np.ones(SHAPE), NOISE[:1] ** 2, NOISE[:2, :3, :3] ** 2])
def test_an_unchanged_scan_lists_nothing_and_does_not_read_as_a_negative_scan(voxels, tmp_path):
    scan = Scan(voxels.astype(np.float32), axial_affine(SPACING))
    write_report(scan, scan, tmp_path / "report")
    assert len((tmp_path / "report" / "foci.csv").read_text().splitlines()) == 1
    page = BeautifulSoup((tmp_path / "report" / "report.html").read_text("utf-8"), "html.parser").body
    assert not page.select(".good") and not re.search(r"\bno (focus|foci|lesion|finding)", page.text, re.IGNORECASE)
    assert "does not say whether there is disease" in page.text


@pytest.mark.parametrize("outside", [0, np.nan])
def test_a_mask_and_padding_add_nothing_to_the_list(images, outside):
    inside = spot(SHAPE, SPACING, (16, 32, 32), 170.0) > 0.5
    masked = (np.pad(np.where(inside, image, np.float32(outside)), 9, constant_values=outside) for image in images)
    foci = find_evidence(*(Scan(image, axial_affine(SPACING)) for image in masked)).foci
    assert [(each.listed.verdict, each.slice) for each in foci] == [(verdict, at[0] + 10) for verdict, at in EXPECTED]


@pytest.mark.parametrize("missing", [0, np.nan])
def test_a_last_frame_that_covers_less_hides_no_focus(images, missing):
    series = [np.stack([image] * 4).astype(np.float32) for image in images]
    for frames in series:
        frames[-1, :, 8:] = missing
    foci = find_evidence(*(Scan(frames, axial_affine(SPACING)) for frames in series)).foci
    assert [(each.listed.verdict, each.listed.voxel) for each in foci] == EXPECTED


def test_the_report_places_foci_in_patient_coordinates_whatever_the_axis_order(images, tmp_path):
    affine = axial_affine(SPACING)[:, [2, 0, 1, 3]]
    write_report(*(Scan(image.transpose(2, 0, 1), affine) for image in images), tmp_path / "report")
    rows = list(read_table(tmp_path / "report" / "foci.csv", required=["verdict"]))
    for row, (verdict, place) in zip(rows, EXPECTED, strict=True):
        assert (row.text("verdict"), row.number("slice")) == (verdict, place[2] + 1)
        assert [row.number(f"{axis}_mm") for axis in "zyx"] == [3 * index for index in place]
        assert row.number("diameter_mm") == pytest.approx(12, abs=1.5)
    supports = read_scan(tmp_path / "report" / "support.nii.gz", pet_only=False).voxels.transpose(1, 2, 0)
    assert supports[LOST] == pytest.approx(rows[0].number("support"), abs=0.06)
    assert supports[INVENTED] > supports[KEPT] == 0
    assert "Denoising faded 1 focus" in (tmp_path / "report" / "report.html").read_text("utf-8")


def test_the_evidence_imports_no_slow_library():
    modules = "petdenoise.evidence.report, petdenoise.evidence.dicom, petdenoise.node.service"
    modules += ", petdenoise.cli.denoise"
    slow = "{'torch', 'monai', 'matplotlib', 'scipy.stats', 'scipy.optimize'}"
    code = f"import sys, {modules}; sys.exit(str({slow} & set(sys.modules)).removeprefix('set()') or 0)"
    subprocess.run([sys.executable, "-c", code], check=True)
