"""The figures of a report, against known answers."""

import json

import nibabel
import numpy as np
import pytest
from bs4 import BeautifulSoup

from evaluation.scenes import AFFINE, PLACES, SHAPE, SPACING, masks, organs, rows, save, sphere, torso, with_noise
from pet_files import denoise, make_series
from petdenoise import Scan, denoise_scan, find_evidence, read_scan
from petdenoise.denoising import preprocess
from petdenoise.evidence import wording
from petdenoise.evidence.measurements import interval_reach
from petdenoise.measures.uptake import sphere_means
from petdenoise.scans import SUV_UNITS
from petdenoise.scans.geometry.orientation import axial_affine
from petdenoise.scans.geometry.smoothing import blur


def evidence(raw, result, affine=AFFINE, **outlines):
    return find_evidence(*(Scan(np.float32(each), affine, SUV_UNITS) for each in (raw, result)), **outlines)


def said(findings):
    return [f"{each.claim} {each.detail}" for each in wording.changes(findings, findings.measurements)]


def test_the_five_hottest_lesions_come_in_order_with_their_known_values():
    lesions = [(height, sphere(place, 20)) for height, place in zip(range(30, 0, -5), PLACES, strict=True)]
    truth = (organs() > 0) + sum(height * inside for height, inside in lesions)
    found = evidence(with_noise(np.float32(truth), SPACING, 0.01), truth).measurements
    assert [each.name for each in found] == [f"hot spot {number}" for number in range(1, 6)]
    for each, (height, inside), place in zip(found, lesions, PLACES, strict=False):
        assert (each.denoised.max, each.denoised.peak) == pytest.approx((height + 1, height + 1), rel=0.01)
        assert each.denoised.volume_ml == pytest.approx(inside.sum() * np.prod(SPACING) / 1000)
        assert each.position_mm == pytest.approx(place[::-1], abs=4.5)
        assert not each.notable


def test_a_lower_maximum_is_put_down_to_noise_only_where_noise_explains_it():
    truth = torso([(48, 80, 160)], noise=0, diameter_mm=40, contrast=8)
    noisy = with_noise(truth, SPACING, 0.4)
    words, *_ = said(evidence(noisy, truth))
    assert "Hot spot 1: SUVmax fell by" in words and "Noise in the original explains this" in words
    findings = evidence(with_noise(truth, SPACING, 0.03), np.minimum(truth, 6))
    assert "SUVpeak fell by 2" in said(findings)[0] and "more than noise explains" in said(findings)[0]
    assert "prior scan only if it was treated alike" in wording.statements(findings)[0].detail
    assert wording.statements(findings)[1].detail == "Measure in the original: hot spot 1."


def test_a_volume_that_grows_manifold_is_not_told_in_per_cent_and_a_lesion_at_the_scan_s_end_is_named():
    result = torso([(4, 80, 160)], noise=0, diameter_mm=30, contrast=8)
    raw = with_noise(result, SPACING, 0.01)
    raw.flat[raw.argmax()] = 30
    findings = evidence(raw, result)
    assert "41% volume rose from 0.0" in said(findings)[0]
    assert wording.table(findings, findings.measurements).rows[2][5].startswith("! ×")
    assert "perhaps cut off and noisier: hot spot 1" in " ".join(wording.notes(findings))


def test_the_interval_covers_the_noise_free_peak_of_small_and_of_flat_lesions(tmp_path):
    sizes = dict(zip(PLACES[1:3] + PLACES[5:], (12, 32, 18), strict=True))
    labels = sum(number * sphere(*each) for number, each in enumerate(sizes.items(), start=1))
    truth, path = (
        blur(np.float32((organs() > 0) + 5 * (labels > 0)), SPACING, 5),
        save(tmp_path / "lesions.nii", labels),
    )
    true = {f"lesion {number}": sphere_means(truth, SPACING)[labels == number].max() for number in (1, 2, 3)}
    errors = []
    for seed in range(20):
        found = evidence(with_noise(truth, SPACING, 0.3, seed), truth, lesions=path).measurements
        errors += [abs(each.original.peak - true[each.name]) / each.original.peak_sd for each in found]
    assert np.mean(np.less(errors, 1.96)) > 0.8 and np.mean(np.less(errors, 0.7)) < 0.75


@pytest.mark.parametrize("rivals", [1, 6, 200])
@pytest.mark.parametrize("change", [0, -1.5, 0.7, -60])
def test_the_interval_holds_95_percent_of_drawn_errors_whatever_the_model_did_to_the_peak(change, rivals):
    errors = np.random.default_rng(0).normal(0, 0.5, (10_000, rivals)).max(axis=1) + change
    assert np.mean(abs(errors) <= interval_reach(change, 0.5, rivals)) == pytest.approx(0.95, abs=0.01)


def test_the_user_s_outlines_are_measured_in_any_axis_order_and_a_lesion_may_cross_the_liver(tmp_path):
    plain = torso(noise=0)
    raw, result = (with_noise(plain + rise * masks(PLACES[1:2], 20), SPACING, 0.01) for rise in (1.65, 1.4))
    turned = AFFINE[:, [2, 0, 1, 3]]
    outlines = {
        "lesions": save(tmp_path / "lesions.nii", masks([PLACES[1], PLACES[2]], 20).transpose(2, 0, 1), turned),
        "regions": save(tmp_path / "organs.nii", organs()),
    }
    (tmp_path / "regions.json").write_text(json.dumps({"Liver": 2, "<b>rest": 1}))
    findings = evidence(raw, result, **outlines)
    assert [each.name for each in findings.measurements] == ["lesion 1", "lesion 2", "liver", "whole liver", "<b>rest"]
    assert findings.liver.original.mean == pytest.approx(2.5, rel=0.01)
    assert findings.liver.outline.mask.sum() * np.prod(SPACING) == pytest.approx(14_137, rel=0.05)
    assert [row["liver_ratio"] for row in findings.rows()[:2]] == pytest.approx([2.65 / 2.5, 2.4 / 2.5], rel=0.015)
    assert any(each.startswith("Lesion 1 moved from above the liver's level to below it") for each in said(findings))
    assert wording.statements(findings)[1].detail == "Compare with the liver in the original: lesion 1."


@pytest.mark.parametrize("count", [0, 12, 300])
def test_the_liver_s_sphere_avoids_lesions_or_is_left_out_and_the_lesions_are_the_hot_spots(count):
    shape, spacing, rng = (36, 60, 84), (4.0, 4.0, 4.0), np.random.default_rng(0)
    liver = sphere((72, 120, 100), 136, shape, spacing)
    points = np.zeros(shape, np.float32)
    points[*rng.choice(np.argwhere(liver), count).T] = 50
    image = with_noise(
        np.pad((1 + 1.5 * liver + blur(points, spacing, 8))[:, 3:-3, 3:-3], [(0, 0), (3, 3), (3, 3)]), spacing, 0.1
    )
    found = evidence(image, image, axial_affine(spacing))
    assert found.liver is None if count == 300 else found.liver.original.mean == pytest.approx(2.5, rel=0.03)
    small = [each for each in found.measurements if each.original.max > 6 and each.original.volume_ml < 20]
    assert len(small) >= min(count, 4)


def test_the_command_writes_the_table_and_the_noise_in_the_scan_s_units(tmp_path):
    noise = np.random.default_rng(0).normal(0, 1, SHAPE).astype(np.float32)
    scan = save(tmp_path / "scan.nii", 1000 * (1 + 4 * masks(PLACES[:1], 20)) + 200 * noise)
    mask = save(tmp_path / "mask.nii", masks(PLACES[:1], 20))
    assert denoise(scan, tmp_path / "out.nii", "--report", f"--lesions={mask}", f"--regions={mask}") == 0
    folder = tmp_path / "out.nii.petdenoise-report"
    table = rows(folder / "measurements.csv")
    assert [(row["region"], row["image"]) for row in table[1:3]] == [("lesion 1", "denoised"), ("label 1", "original")]
    assert float(table[0]["mean"]) == pytest.approx(5000, rel=0.01)
    written, original = nibabel.load(folder / "noise.nii.gz"), nibabel.load(scan)
    assert written.shape == original.shape and np.array_equal(written.affine, original.affine)
    assert np.median(written.get_fdata()) == pytest.approx(sphere_means(200 * noise, SPACING).std(), rel=0.2)


@pytest.mark.parametrize(
    ("mask", "shift_mm", "options", "message"),
    [
        (np.zeros(SHAPE), 0, ["--report"], "outlines nothing inside the scan"),
        (masks(PLACES[:1]), 20, ["--report"], "has the scan's size, but lies elsewhere"),
        (torso(), 0, ["--report"], "is not a label map"),
        (masks(PLACES[:1]), 0, [], "needs --report"),
    ],
)
def test_a_wrong_mask_is_refused_before_anything_is_written(mask, shift_mm, options, message, tmp_path, capsys):
    path = save(tmp_path / "mask.nii", mask, AFFINE + np.outer([shift_mm, 0, 0, 0], [0, 0, 0, 1]))
    assert denoise(save(tmp_path / "scan.nii", torso()), tmp_path / "out.nii", *options, f"--lesions={path}") == 1
    assert message in capsys.readouterr().err and not (tmp_path / "out.nii").exists()


def test_the_map_that_a_scan_was_denoised_with_gives_the_same_figures_as_a_new_one(monkeypatch):
    scan = Scan(np.pad(torso(PLACES[:1]), 30).transpose(2, 0, 1), AFFINE[:, [2, 0, 1, 3]])
    result = denoise_scan(scan).scan
    anew = find_evidence(Scan(scan.voxels, scan.affine), result)
    monkeypatch.setattr(preprocess, "estimator", None)
    assert find_evidence(scan, result).rows() == anew.rows() != []


def test_a_scan_that_is_denoised_twice_says_so_and_gets_no_interval(tmp_path):
    assert denoise(make_series().save(tmp_path / "in"), tmp_path / "once") == 0
    assert denoise(tmp_path / "once", tmp_path / "twice", "--again", "--report") == 0
    folder = tmp_path / "twice" / "petdenoise-report"
    assert {row["peak_sd"] + row["peak_low"] for row in rows(folder / "measurements.csv")} == {""}
    page, report = (folder / name for name in ("report.html", "dicom/measurements/00001.dcm"))
    assert all(b"had been denoised before" in each.read_bytes() for each in (page, report))
    assert b"95%" not in report.read_bytes()


def test_the_page_names_the_series_and_its_date_and_no_patient(tmp_path, fits):
    series = make_series().set(SeriesDescription="<i>WB", SeriesNumber=7, SeriesDate="20240517", PatientName="Secret")
    assert denoise(series.save(tmp_path / "in"), tmp_path / "out", "--report") == 0
    text = (tmp_path / "out" / "petdenoise-report" / "report.html").read_text("utf-8")
    assert "Series 7, <i>WB, of 2024-05-17" in BeautifulSoup(text, "html.parser").header.text and "Secret" not in text
    fits(tmp_path / "out" / "petdenoise-report" / "report.html")


def test_a_real_patient_has_a_liver_a_blood_pool_the_sarcoma_and_a_short_list(shared_data):
    scan = read_scan(shared_data / "whole_body_fdg")
    findings = find_evidence(scan, denoise_scan(scan).scan)
    *_, sarcoma, liver, blood = findings.measurements
    assert (liver.name, blood.name) == ("liver", "blood pool")
    assert 0.6 < blood.original.mean / liver.original.mean < 0.95
    assert sarcoma.original.volume_ml > 50 and sarcoma.position_mm[2] < liver.position_mm[2] - 350
    assert any(each.startswith("Liver: SUVmax fell") and "explains this" in each for each in said(findings))
    assert len(findings.foci) <= 12


def test_a_real_low_grade_sarcoma_is_found_and_its_lower_maximum_is_a_finding(shared_data):
    folder = shared_data / "sarcoma" / "STS_026"
    scan = read_scan(folder / "PET_image.nii.gz")
    result = denoise_scan(scan).scan
    outlined, found = (find_evidence(scan, result, lesions=each) for each in (folder / "PET_mask.nii.gz", None))
    assert found.liver is None
    assert said(outlined)[0].startswith("Lesion 1: the maximum fell by") and "explains this" in said(outlined)[0]
    assert outlined.measurements[0].original.max in [each.original.max for each in found.measurements]
