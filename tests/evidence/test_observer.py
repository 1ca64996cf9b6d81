from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from skimage.feature import peak_local_max

from evaluation.scenes import PLACES, SHAPE, SPACING, masks, sphere, torso, with_noise
from petdenoise.evaluation.detection.froc import Marks, froc_curve, mark, sensitivity_at, threshold_at
from petdenoise.evaluation.detection.matching import compare_foci, match_points
from petdenoise.evidence.observer import Observation, find_foci, local_maxima
from petdenoise.measures.roi import ball
from petdenoise.scans import read_scan
from petdenoise.scans.geometry.orientation import as_axial
from petdenoise.scans.geometry.smoothing import blur


def outcomes(reference, test, spacing=SPACING):
    seen = Observation(reference, spacing)
    return Counter(match.outcome for match in compare_foci(seen, Observation(test, spacing, seen), spacing))


@pytest.mark.parametrize("noise", [0, 0.05, 0.2])
def test_finds_each_lesion_once_and_nothing_else(noise):
    foci = find_foci(torso(PLACES, noise), SPACING, strongest=0)
    assert len(foci) == len(PLACES)
    assert len(match_points(np.multiply([focus.position for focus in foci], SPACING), PLACES, 2.5)) == len(PLACES)
    assert [focus.diameter_mm for focus in foci] == pytest.approx([13] * len(PLACES), abs=2.5)


def test_grades_follow_contrast():
    found = [find_foci(torso(PLACES[1:2], 0.02, contrast=ratio), SPACING, strongest=0) for ratio in (1.2, 1.65, 4)]
    assert [[focus.certainty for focus in foci] for foci in found] == [[], ["suspicious"], ["definite"]]


@settings(max_examples=5)
@given(st.floats(-6, 6))
def test_units_make_no_difference(exponent):
    image = torso(PLACES[:3])
    plain, scaled = (find_foci(voxels, SPACING, strongest=0) for voxels in (image, image * np.float32(10**exponent)))
    assert [focus.score for focus in scaled] == pytest.approx([focus.score for focus in plain], rel=1e-3)


@pytest.mark.parametrize("step_mm", [1.0, 2.0, 5.0])
def test_voxel_size_makes_little_difference(step_mm):
    shape, spacing = (round(90 / step_mm),) * 3, (step_mm,) * 3
    image = np.ones(shape, np.float32)
    box, shares = ball(np.divide((45, 45, 45), step_mm), 20, spacing, shape)
    image[box] += shares
    (focus,) = find_foci(blur(image, spacing, 5), spacing, strongest=0)
    assert focus.contrast == pytest.approx(0.97, abs=0.06)
    assert np.multiply(focus.position, step_mm) == pytest.approx([45] * 3, abs=0.7)


@pytest.mark.parametrize("value", [0, 3])
def test_a_flat_image_has_no_foci(value):
    assert find_foci(np.full(SHAPE, value, np.float32), SPACING) == []


def test_noisy_end_slices_hold_no_foci():
    image = torso(noise=0.05)
    image[-3:] = torso(noise=0.6)[-3:]
    assert find_foci(image, SPACING, strongest=0) == []


@pytest.mark.parametrize(("noise", "seed"), [(0.15, 0), (0.15, 1), (0, 0)], ids=["same noise", "other noise", "none"])
def test_planted_lesions_are_counted_exactly(noise, seed):
    assert outcomes(torso(PLACES[:5], 0.15), torso(PLACES[2:], noise, seed)) == {"TP": 3, "FN": 2, "FP": 1}


def test_a_lesion_that_wavers_about_the_threshold_is_neither_lost_nor_invented():
    above, below = (torso(PLACES[1:2], 0.01, contrast=ratio) for ratio in (1.5, 1.35))
    assert (outcomes(above, below), outcomes(below, above)) == ({"TP": 1}, {})


def test_the_rim_of_an_erased_lesion_is_not_the_lesion():
    reference = torso(PLACES[1:2], diameter_mm=20, contrast=10)
    assert outcomes(reference, np.where(sphere(PLACES[1], 20), np.float32(1), reference)) == {"FN": 1}


def test_a_lesion_against_the_cortex_is_counted():
    shape, spacing, centre = (50, 56, 56), (2.5, 2.5, 2.5), (62, 70, 70)
    folds = blur(np.random.default_rng(0).standard_normal(shape, np.float32), spacing, 12) > 0
    activity = (sphere(centre, 120, shape, spacing) * (1 + 3 * folds)).astype(np.float32)
    healthy, diseased = (
        with_noise(blur(image, spacing, 5), spacing, 0.1)
        for image in (activity, activity + 6 * sphere(centre, 12, shape, spacing).astype(np.float32))
    )
    invented, lost = outcomes(healthy, diseased, spacing), outcomes(diseased, healthy, spacing)
    assert (invented["FP"], invented["FN"], lost["FP"], lost["FN"]) == (1, 0, 0, 1)


def test_planted_lesions_in_a_real_scan(shared_data):
    scan = read_scan(shared_data / "whole_body_fdg")
    voxels, spacing = as_axial(scan.voxels, scan.affine)
    voxels = voxels[100:170]
    liver, muscle, back = (
        blur(12000 * sphere(np.multiply(at, spacing), 14, voxels.shape, spacing).astype(np.float32), spacing, 6)
        for at in ((48, 64, 44), (15, 84, 74), (40, 86, 52))
    )
    counts = outcomes(voxels + liver + muscle, blur(voxels + back, spacing, 4), spacing)
    assert (counts["FN"], counts["FP"]) == (2, 1)


def test_matching_is_one_to_one_and_finds_the_most_pairs():
    assert match_points([(0, 0, 0), (0, 0, 9)], [(0, 0, 1), (0, 0, -8), (0, 0, 50)]) == [(0, 1), (1, 0)]
    assert match_points([(0, 0, 0)], [(0, 0, 2), (0, 0, 1)]) == [(0, 1)]
    assert match_points([], [(0, 0, 1)]) == []


def test_froc_from_known_scores():
    scans = [Marks(np.array([9.0, 4.0]), np.array([5.0, 1.0])), Marks(np.array([2.0, 0.0]), np.array([3.0]))]
    assert [threshold_at(scans, rate) for rate in (0, 0.5, 1, 2)] == [5, 3, 1, 0]
    assert sensitivity_at(scans, 1) == 0.75
    assert [values.tolist() for values in froc_curve(scans, 1.5)] == [[0, 0.5, 1, 1.5], [0.25, 0.5, 0.75, 0.75]]


def test_marks_tell_lesions_from_normal_uptake_and_false_foci():
    foci = find_foci(torso(PLACES[:3]), SPACING, strongest=0)
    normal = find_foci(torso(PLACES[1:2], 0), SPACING, strongest=0)
    marks = mark(foci, ndimage.label(masks([PLACES[0], PLACES[5]]))[0], SPACING, normal)
    assert ((marks.lesions > 0).tolist(), len(marks.false)) == ([True, False], 1)


def test_local_maxima_are_those_of_scikit_image():
    values = np.random.default_rng(0).normal(size=(9, 20, 15)).astype(np.float32)
    expected = peak_local_max(values, threshold_abs=1, exclude_border=False)
    assert local_maxima(np.pad(values, 1, constant_values=-np.inf), 1).tolist() == sorted(expected.tolist())
