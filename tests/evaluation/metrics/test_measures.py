import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from skimage import metrics

from evaluation.scenes import PLACES, SPACING, organs, sphere, torso, with_noise
from petdenoise.evaluation.detection.hotelling import Samples, area_under_curve, channel_outputs
from petdenoise.evaluation.metrics import fidelity
from petdenoise.evaluation.metrics.fidelity import (
    best_gaussian,
    joint_histogram,
    psnr,
    slice_metrics,
    ssim_map,
    volume_metrics,
)
from petdenoise.evaluation.nema import DIAMETERS_MM, find_phantom, measure_phantom
from petdenoise.measures.roi import ball, body_mask
from petdenoise.measures.uptake import liver_sphere, measure_uptake, sphere_means
from petdenoise.scans import read_scan
from petdenoise.scans.geometry.orientation import as_axial
from petdenoise.scans.geometry.smoothing import blur

# pynemaiqpet 0.5.4's fit_WB_NEMA_sphere_profiles on the public phantom, with the true radii, from 10 to 37 mm.
PYNEMAIQPET_MEANS = [12673.9, 13630.6, 13803.8, 14694.6, 14816.6, 15022.0]
PYNEMAIQPET_MAXIMA = [25431.1, 26971.7, 22363.9, 23792.7, 23387.5, 23813.9]
PYNEMAIQPET_BACKGROUND, PYNEMAIQPET_NOISE = 1666.3, 0.1677


@pytest.fixture(scope="module")
def pair():
    return torso(PLACES, 0.05) * 900, torso(PLACES, 0.4, seed=1) * 900


def test_loft_s_measures_agree_with_scikit_image(pair):
    reference, test = pair
    inner = np.zeros(reference.shape, bool)
    inner[3:-3, 3:-3, 3:-3] = True
    ours, peak, inside = volume_metrics(reference, test, inner), float(reference.max()), (reference[inner], test[inner])
    assert ours["psnr"] == pytest.approx(metrics.peak_signal_noise_ratio(*inside, data_range=peak))
    assert ours["ssim"] == pytest.approx(metrics.structural_similarity(reference, test, data_range=peak), abs=1e-4)
    assert ours["mse"] == pytest.approx(metrics.mean_squared_error(*inside))
    assert ours["nrmse"] == pytest.approx(metrics.normalized_root_mse(*inside))


def test_ssim_of_a_long_scan_has_no_seams():
    reference, test = np.random.default_rng(0).random((2, 101, 9, 8), np.float32)
    whole = metrics.structural_similarity(reference, test, data_range=1, full=True)[1]
    np.testing.assert_allclose(ssim_map(reference, test, 1), whole, atol=1e-4)


def test_ouyang_s_measures_agree_with_scikit_image(pair):
    reference, test = (image / image[image > 0].mean() for image in pair)
    expected = [
        (
            metrics.peak_signal_noise_ratio(a, b, data_range=max(1, a.max())),
            metrics.structural_similarity(a, b, data_range=max(1, a.max())),
            metrics.normalized_root_mse(a, b),
        )
        for a, b in zip(reference[7:-7], test[7:-7], strict=True)
    ]
    ours = slice_metrics(*pair)
    assert [ours["psnr"], ours["ssim"], ours["rmse"]] == pytest.approx(np.mean(expected, axis=0), abs=1e-3)


def test_blur_lowers_both_sharpness_measures(pair):
    sharp, blurred = slice_metrics(pair[0], pair[0]), slice_metrics(pair[0], blur(pair[0], SPACING, 10))
    assert blurred["fbm"] < 0.7 * sharp["fbm"]
    assert blurred["ebm"] < 0.9 * sharp["ebm"]


def test_r2_is_to_the_identity_line_and_not_to_a_fit():
    reference = np.tile(np.float32([1, 2, 3, 4]), (8, 8, 2))
    assert volume_metrics(reference, reference + 1, reference > 0)["r2"] == pytest.approx(1 - 1 / 1.25)
    assert joint_histogram(reference, reference + 1, top=4, bins=4)[:, 3].tolist() == [0, 0, 128, 256]


@pytest.mark.parametrize("judged", [10**7, 10**4])
def test_no_gaussian_beats_the_best(judged, pair, monkeypatch):
    monkeypatch.setattr(fidelity, "_VOXELS_TO_JUDGE", judged)
    reference, low = pair
    body = body_mask(reference, SPACING)
    assert np.mean(body != (organs() > 0)) < 0.05
    filtered, _ = best_gaussian(low, reference, SPACING, body)
    rivals = [psnr(reference, blur(low, SPACING, width), body) for width in range(14)]
    assert psnr(reference, filtered, body) > max(rivals) - 0.01
    assert best_gaussian(reference, reference, SPACING)[1] == 0


@given(st.tuples(*[st.floats(1, 5.5)] * 3), st.floats(8, 30), st.floats(-0.5, 0.5))
def test_a_ball_has_the_volume_of_a_sphere(spacing, diameter, offset):
    _, shares = ball(np.full(3, 20 + offset), diameter, spacing, (41, 41, 41))
    assert shares.sum() * np.prod(spacing) == pytest.approx(np.pi / 6 * diameter**3, rel=0.02)


def test_uptake_of_a_uniform_lesion_with_one_hot_voxel():
    shape, spacing = (40, 40, 40), (2.0, 2.0, 2.0)
    outline = sphere((40, 40, 40), 30, shape, spacing)
    voxels = np.where(outline, 6, 1).astype(np.float32)
    voxels[20, 20, 20] = 10
    uptake, volume_ml = measure_uptake(voxels, outline, spacing), outline.sum() * 0.008
    assert (uptake.max, uptake.background) == (10, 1)
    assert uptake.peak == pytest.approx(6 + 4 * 0.008, abs=1e-3)
    assert uptake.mean == pytest.approx(6 + 4 / outline.sum())
    assert (uptake.volume_ml, uptake.total) == pytest.approx((volume_ml, volume_ml * uptake.mean))


def test_the_liver_sphere_avoids_lesions():
    region = liver_sphere(torso([(48, 78, 68)]), organs() == 2, SPACING)
    assert region.sum() * np.prod(SPACING) / 1000 == pytest.approx(14.1, rel=0.1)
    assert not (region & sphere((48, 78, 68), 16)).any()


def test_sphere_recovery_agrees_with_pynemaiqpet(shared_data):
    scan = read_scan(shared_data / "nema_phantom")
    voxels, spacing = as_axial(scan.voxels, scan.affine)
    quality = measure_phantom(voxels, spacing, find_phantom(voxels, spacing))
    assert [each.mean for each in quality.spheres] == pytest.approx(PYNEMAIQPET_MEANS, rel=0.03)
    assert [each.max for each in quality.spheres] == pytest.approx(PYNEMAIQPET_MAXIMA, rel=1e-4)
    assert (quality.background, quality.noise) == pytest.approx((PYNEMAIQPET_BACKGROUND, PYNEMAIQPET_NOISE), rel=0.02)


@pytest.mark.parametrize("ratios", [(4, 4, 4, 4, 4, 4), (1, 4, 4, 4, 4, 4), (4, 4, 4, 4, 0, 0)], ids=str)
def test_spheres_are_found_when_turned_unseen_or_cold(ratios):
    shape, spacing = (30, 90, 110), (3.0, 3.0, 3.0)
    _, y, x = np.indices(shape)
    voxels = (((y - 45) / 40) ** 2 + ((x - 55) / 52) ** 2 <= 1).astype(np.float32)
    angles = 0.4 - np.arange(6) * np.pi / 3
    centres = np.column_stack([np.full(6, 15), 45 + 57.2 / 3 * np.sin(angles), 55 + 57.2 / 3 * np.cos(angles)])
    for centre, diameter, ratio in zip(centres, DIAMETERS_MM, ratios, strict=True):
        box, shares = ball(centre, diameter, spacing, shape)
        voxels[box] += (ratio - 1) * shares
    layout = find_phantom(with_noise(voxels, spacing, 0.03), spacing)
    assert layout.spheres[1:] == pytest.approx(centres[1:], abs=0.4)
    quality = measure_phantom(voxels, spacing, layout)
    assert quality.spheres[-1].contrast_recovery(ratios[-1]) == pytest.approx(0.95, abs=0.04)
    assert quality.spheres[0].variability < 1e-6


def test_a_patient_is_not_a_phantom():
    assert find_phantom(torso(PLACES), SPACING) is None


def test_the_hotelling_observer_nears_the_ideal_one_in_white_noise():
    shape, spacing, rng = (21, 21, 21), (3.0, 3.0, 3.0), np.random.default_rng(0)
    signal = np.exp(-np.sum((np.indices(shape) - 10.0) ** 2, axis=0) / 4)
    signal *= 0.2 / np.linalg.norm(signal)
    site = Samples(np.full((1, 3), 10.0), np.empty((0, 3)))

    def outputs(mean):
        images = 1 + mean + 0.1 * rng.standard_normal((40, *shape))
        return np.vstack([channel_outputs(image, site, spacing, 1.0).present for image in images])

    area = area_under_curve([Samples(outputs(signal), outputs(0)) for _ in range(10)])
    assert area.value == pytest.approx(stats.norm.cdf(2 / np.sqrt(2)), abs=0.03)
    assert area.low < area.value < area.high
    assert area_under_curve([Samples(outputs(0), outputs(0)) for _ in range(5)]).value == pytest.approx(0.5, abs=0.08)


def test_the_peak_s_sphere_keeps_a_flat_level_at_the_image_s_edge():
    assert np.allclose(sphere_means(np.full((3, 9, 20), 7, np.float32), (3.0, 2.0, 1.5)), 7)


def test_an_edge_s_slope_goes_to_the_nearest_extremum():
    triangles = np.tile(abs(np.arange(60, dtype=np.float32) % 12 - 6), (20, 1))
    assert fidelity.edge_sharpness(triangles) == pytest.approx(1)
    assert np.isnan(fidelity.edge_sharpness(0 * triangles))
