"""The shipped classifier, and the shipped amyloid model as it sees it."""

import csv

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from petdenoise.cli import main
from petdenoise.denoising.model import load_model
from petdenoise.evaluation.metrics.amyloid import slice_scores, uptake_ratio
from petdenoise.evaluation.metrics.fidelity import best_gaussian, psnr, slice_metrics
from petdenoise.evaluation.safety.criteria import denoised
from petdenoise.evaluation.safety.real import read_real
from petdenoise.measures.brain import Brain, vote
from petdenoise.scans import Scan, write_scan
from petdenoise.scans.geometry.orientation import axial_affine
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.simulation import brain_phantom
from petdenoise.simulation.amyloid import AmyloidPattern
from petdenoise.simulation.cohort import SCANNERS
from petdenoise.simulation.heads import read_head

SPACING = (2.78, 2.4, 2.4)


def score(image, spacing=SPACING):
    return slice_scores(image, Brain.find(image, spacing)).mean()


@pytest.fixture(scope="module", params=[0, 1])
def patient(request, shared_data):
    rng, head = np.random.default_rng(4), read_head(shared_data / "head_labels/training_seg_14.nii.gz")
    pattern = AmyloidPattern(one_sided=0, spared=0.8)
    phantom = brain_phantom(rng, "amyloid", request.param, head, shape=(60, 92, 80), spacing=SPACING, pattern=pattern)
    scan = SCANNERS["amyloid"].acquire(phantom, rng)
    return phantom, scan.reconstruct(), scan.reconstruct(0.01)


def test_the_vote_survives_noise_blur_and_other_voxels(patient):
    phantom, full, low = patient
    zoom = np.array([0.7, 1.8, 1.8])
    scores = [score(full), score(low), score(blur(full, SPACING, 7)), score(ndimage.zoom(full, zoom), SPACING / zoom)]
    np.testing.assert_allclose(scores, phantom.amyloid, atol=0.3)


@settings(max_examples=5)
@given(st.tuples(*[st.tuples(st.integers(0, 30), st.integers(0, 30))] * 3), st.floats(1e-6, 1e6))
def test_air_and_units_do_not_change_the_score(patient, padding, scale):
    assert score(np.pad(patient[1], padding) * np.float32(scale)) == pytest.approx(score(patient[1]), abs=0.05)


@pytest.mark.parametrize("size", [0, 8])
def test_no_brain_is_found_in_an_empty_scan_or_a_small_source(size):
    image = np.zeros((60, 60, 60), np.float32)
    image[20 : 20 + size, 20 : 20 + size, 20 : 20 + size] = 1
    assert Brain.find(image, SPACING) is None


def test_one_percent_dose_is_as_noisy_as_the_papers(patient):
    """The paper's method gained 4.14 dB, and no more than that is left for a Gaussian filter to gain."""
    phantom, full, low = patient
    smooth = best_gaussian(low, full, SPACING, phantom.regions > 0)[0]
    assert slice_metrics(full, smooth)["psnr"] - slice_metrics(full, low)["psnr"] == pytest.approx(3.5, abs=1)


def test_the_amyloid_model_keeps_the_status_and_the_ratio(patient):
    phantom, full, low = patient
    head, masks = phantom.regions > 0, (phantom.mask("cortex", "temporal cortex"), phantom.mask("cerebellum"))
    image = denoised(low, SPACING, load_model("amyloid", "cpu"))
    assert psnr(full, image, head) > psnr(full, best_gaussian(low, full, SPACING, head)[0], head) + 0.7
    assert uptake_ratio(image, *masks) == pytest.approx(uptake_ratio(full, *masks), rel=0.02)
    assert vote(slice_scores(image, Brain.find(full, SPACING))) == phantom.amyloid


def test_a_real_routine_brain_keeps_its_structure_and_stays_negative(shared_data):
    raw, spacing, _ = read_real(shared_data / "amyloid_brain/pet.nii.gz")
    image = denoised(raw, spacing, load_model("amyloid", "cpu"))
    before, after = ((blur(each, spacing, 8) - blur(each, spacing, 16)).ravel() for each in (raw, image))
    assert np.polyfit(before, after, 1)[0] > 0.95
    assert max(score(raw, spacing), score(image, spacing)) < 0.3


def test_evaluate_gives_the_papers_table_without_labels(patient, tmp_path, capsys):
    """The table calls the scan the opposite of what it is, so every vote is wrong, and none has changed."""
    phantom, full, low = patient
    for name, image in {"full": full, "low": low, "empty": np.pad(8 * low[:8], [(0, 52), (0, 0), (0, 0)])}.items():
        write_scan(Scan(image, axial_affine(SPACING)), tmp_path / name / "p1.nii")
    (tmp_path / "cohort.csv").write_text(f"low,full,label\nlow/p1.nii,full/p1.nii,{1 - phantom.amyloid}\n")

    def evaluate(reference):
        words = [tmp_path / reference, tmp_path / "low", "--amyloid", "--out", tmp_path / f"{reference}-out"]
        return main(["evaluate", *map(str, words)])

    for reference, wrong in (("full", "0"), ("cohort.csv", "1")):
        assert evaluate(reference) == 0
        assert "changed amyloid status in 0 of 1 scan." in capsys.readouterr().out
        with (tmp_path / f"{reference}-out/metrics.csv").open(encoding="utf-8-sig") as table:
            votes = {(row["classifier_positive"], row["classifier_wrong"]) for row in csv.DictReader(table)}
        assert votes == {(str(phantom.amyloid), wrong)}
        assert "research measure" in (tmp_path / f"{reference}-out/report.html").read_text(encoding="utf-8")
    assert evaluate("empty") == 1
    assert "shows no brain" in capsys.readouterr().err
