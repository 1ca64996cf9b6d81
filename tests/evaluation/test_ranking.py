"""Methods rank as they do against the truth, though the reference shares noise with their input."""

import numpy as np
import pytest

from evaluation.scenes import PLACES, rows, save, torso
from petdenoise.evaluation import Request, compare_methods, evaluate
from petdenoise.evaluation.case_images import load_case
from petdenoise.evaluation.metrics.fidelity import best_gaussian, psnr
from petdenoise.evaluation.report.statements import statements
from petdenoise.evaluation.request import find_cases
from petdenoise.measures.pairs import NoisyPair
from petdenoise.measures.roi import body_mask
from petdenoise.scans import Derivation, Scan, new_dicom_source, read_scan, write_scan
from petdenoise.scans.geometry.orientation import as_axial, axial_affine
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.simulation import body_phantom
from petdenoise.simulation.cohort import SCANNERS
from petdenoise.simulation.lower_dose import sweep_doses

SPACING = (3.0, 4.0, 4.0)


@pytest.fixture(scope="module")
def scans():
    """Two acquisitions of one torso."""
    rng = np.random.default_rng(0)
    phantom = body_phantom(rng, shape=(16, 76, 100), spacing=SPACING, lesions=2)
    return [SCANNERS["body"].acquire(phantom, rng) for _ in range(2)]


@pytest.mark.parametrize(("dose", "thinned"), [(0.5, True), (0.25, True), (0.05, True), (0.25, False)])
def test_the_ranking_is_that_against_the_truth(dose, thinned, scans, tmp_path):
    truth, full, low = scans[0].noise_free(), scans[0].reconstruct(), scans[not thinned].reconstruct(dose)
    body = body_mask(full, SPACING)
    smooth, best_mm = best_gaussian(low, truth, SPACING, body)
    methods = {f"grain {grain}": smooth + grain * (low - smooth) for grain in (0, 0.25, 0.5)}
    methods |= {"narrow": blur(low, SPACING, best_mm / 2), "wide": blur(low, SPACING, 2 * best_mm)}
    paths = {
        name: save(tmp_path / name / "p1.nii", voxels, axial_affine(SPACING))
        for name, voxels in (methods | {"full": full, "low": low}).items()
    }
    cohort = evaluate(Request(reference=paths.pop("full"), low=paths.pop("low"), methods=paths), tmp_path / "out")

    expected = sorted(methods, key=lambda name: psnr(truth, methods[name], body))
    assert sorted(methods, key=lambda name: cohort.mean(name, "psnr_independent").value) == expected
    assert cohort.mean("Reference", "shared_noise").value == pytest.approx(dose * thinned, abs=0.025)
    assert cohort.mean("Best Gaussian", "gaussian_fwhm_mm").value == pytest.approx(best_mm, rel=0.15)
    gain = compare_methods(cohort)[0].differences
    assert gain["psnr_independent"].estimate.value > 0
    assert (gain["psnr_loft"].estimate.value < 0) == (thinned and dose >= 0.25)
    assert "Independent PSNR (dB)" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert len({cohort.counts(name).sensitivity.total for name in cohort.request.images}) == 1


def test_a_low_dose_that_is_the_reference_gives_no_independent_psnr(tmp_path):
    path = save(tmp_path / "p1.nii", torso()[:8])
    evaluate(Request(reference=path, low=path, methods={"A": path}), tmp_path / "out")
    assert {row["psnr_independent"] for row in rows(tmp_path / "out" / "metrics.csv")} == {""}
    assert "there is no independent PSNR" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_a_missing_result_does_not_pass_on_its_input(tmp_path):
    for seed, name in enumerate(("p1", "p2")):
        for folder in ("full", "low", "ai")[: 3 - seed]:
            save(tmp_path / folder / f"{name}.nii", torso(PLACES[:2], 0.1 + 0.01 * len(folder), seed))
    request = Request(reference=tmp_path / "full", low=tmp_path / "low", methods={"A": tmp_path / "ai"})
    assert {each.level for each in statements(evaluate(request, tmp_path / "out"), "A")} == {"alarm", "note"}


def test_a_copy_of_the_reference_does_not_pass(tmp_path):
    path = save(tmp_path / "p1.nii", torso(PLACES[:2]))
    found = statements(evaluate(Request(reference=path, methods={"A": path}), tmp_path / "out"), "A")
    assert found[0].claim == "A is the reference itself in 1 of 1 scan."
    assert {each.level for each in found} == {"alarm", "note"}


@pytest.mark.parametrize("stated_by", ["name", "simulation", "duration"])
@pytest.mark.parametrize("thinned", [True, False])
def test_a_stated_dose_counts_only_if_the_noise_is_shared(stated_by, thinned, scans, tmp_path):
    full, low, affine = scans[0].reconstruct(), scans[not thinned].reconstruct(0.25), axial_affine(SPACING)
    paths = [tmp_path / "p1.nii", tmp_path / ("p1_25pct.nii" if stated_by == "name" else "p1_low.nii")]
    derivation = Derivation.of_simulation(0.25, "inserted") if stated_by == "simulation" else None
    pair = [Scan(full, affine), Scan(low, affine, derivation=derivation)]
    if stated_by == "duration":
        paths = [path.with_suffix("") for path in paths]
        sources = [
            new_dicom_source(full.shape, affine, patient="A", description=f"{s} s", duration_s=s) for s in (120, 30)
        ]
        pair = [Scan(1000 * scan.voxels, affine, "BQML", source) for scan, source in zip(pair, sources, strict=True)]
    for scan, path in zip(pair, paths, strict=True):
        write_scan(scan, path)
    request = Request(reference=paths[0], low=paths[1], methods={"A": paths[1]})
    shared = load_case(find_cases(request)[0], request, {}).shared_noise
    assert shared == 0.25 if thinned else shared < 0.03


def test_the_shared_noise_of_a_filtered_real_scan_is_its_dose(shared_data):
    scan = read_scan(shared_data / "amyloid_brain" / "pet.nii.gz")
    full, spacing = as_axial(scan.voxels, scan.affine)
    doses, body = (0.5, 0.25, 0.05), body_mask(full, spacing)
    lows = sweep_doses(full, spacing, doses, np.random.default_rng(0))
    assert [NoisyPair(low, full, spacing, body, 1.0).shared_noise for low in lows] == pytest.approx(doses, abs=0.035)
