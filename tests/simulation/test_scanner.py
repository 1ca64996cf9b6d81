from dataclasses import replace

import numpy as np
import pytest
import torch

from petdenoise import estimate_noise
from petdenoise.errors import InputError
from petdenoise.evaluation.safety.real import read_real
from petdenoise.measures.noise import relative_noise
from petdenoise.scans.geometry.orientation import axial_affine
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.simulation import Scanner, body_phantom, insert_noise, nema_phantom
from petdenoise.simulation.lesions import interior
from petdenoise.simulation.lower_dose import sweep_doses
from petdenoise.simulation.scanner import _roughness

SPACING = (4.0, 4.0, 4.0)
PHANTOM = nema_phantom(shape=(28, 68, 84), spacing=SPACING)
BACKGROUND = interior(PHANTOM.mask("background") & (PHANTOM.lesions == 0), SPACING, 12.0)


def acquire(scanner=None, seed=0):
    return (scanner or Scanner()).acquire(PHANTOM, np.random.default_rng(seed))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"iterations": 0},
        {"tof_mm": 60.0},
        {"modelled_mm": 5.0},
        {"bed_mm": 50.0},
        {"penalty": 0.02, "iterations": 6},
        {"slice_sharing": 0.25},
    ],
    ids=str,
)
def test_reconstruction_gives_back_the_activity(settings):
    image = acquire(replace(Scanner(), **settings)).noise_free()
    assert image[BACKGROUND].mean() == pytest.approx(1.0, abs=0.02)
    assert image[interior(PHANTOM.lesions == 6, SPACING, 8.0)].mean() == pytest.approx(4.0, rel=0.06)


def test_variance_follows_one_over_dose_and_the_mean_stays():
    scan = acquire(Scanner(counts=200_000))
    truth = scan.noise_free()[BACKGROUND]
    errors = {dose: scan.reconstruct(dose)[BACKGROUND] - truth for dose in (1.0, 0.25, 0.1)}
    for dose, error in errors.items():
        assert error.var() * dose == pytest.approx(errors[1.0].var(), rel=0.1)
        assert abs(error.mean()) < 0.01


def test_a_low_dose_is_thinned_from_the_same_events():
    scan = acquire(Scanner(counts=200_000))
    full, quarter = ((scan.reconstruct(dose) - scan.noise_free())[BACKGROUND] for dose in (1.0, 0.25))
    assert np.corrcoef(full, quarter)[0, 1] == pytest.approx(0.25**0.5, abs=0.04)
    np.testing.assert_array_equal(scan.reconstruct(0.25), acquire(Scanner(counts=200_000)).reconstruct(0.25))


def test_a_rescan_has_as_much_noise_and_none_of_the_same():
    scan = acquire(Scanner(counts=200_000))
    first, again = (
        (each - scan.noise_free())[BACKGROUND]
        for each in (scan.reconstruct(0.25), scan.rescan(np.random.default_rng(1), 0.25))
    )
    assert again.std() == pytest.approx(first.std(), rel=0.05) and abs(np.corrcoef(first, again)[0, 1]) < 0.05


def test_shared_slices_correlate_the_noise_along_the_axis():
    scan = acquire(Scanner(counts=200_000, slice_sharing=0.25, axial_filter_mm=0.0))
    noise = scan.reconstruct() - scan.noise_free()
    both = BACKGROUND[1:] & BACKGROUND[:-1]
    assert np.corrcoef(noise[1:][both], noise[:-1][both])[0, 1] == pytest.approx(2 / 3, abs=0.05)  # As for 1, 2, 1.


def test_the_penalty_has_the_gradient_of_relative_differences():
    image = torch.rand(4, 5, 6, dtype=torch.float64, requires_grad=True)
    for axis in range(3):
        a, b = image.movedim(axis, 0)[1:], image.movedim(axis, 0)[:-1]
        ((a - b) ** 2 / (a + b + 2 * (a - b).abs())).sum().backward()
    np.testing.assert_allclose(6 * _roughness(image.detach().numpy()), image.grad, atol=1e-9)


def test_penalised_likelihood_keeps_more_contrast_than_a_filter_that_leaves_as_much_noise():
    plain = Scanner(counts=60_000, iterations=6, filter_mm=0.0, axial_filter_mm=0.0)
    penalised, unfiltered = (acquire(each).reconstruct() for each in (replace(plain, penalty=0.05), plain))
    filters = (blur(unfiltered, SPACING, width) for width in np.arange(1, 15, 0.25))
    filtered = next(each for each in filters if each[BACKGROUND].std() < penalised[BACKGROUND].std())
    assert penalised[BACKGROUND].std() < unfiltered[BACKGROUND].std() / 2
    assert penalised[PHANTOM.lesions > 2].mean() > filtered[PHANTOM.lesions > 2].mean()


def test_inserted_noise_keeps_every_real_scans_activity_and_adds_what_the_dose_says(shared_data):
    for path in sorted(shared_data.glob("sarcoma/*/PET_image.nii.gz")):
        scan, spacing, _ = read_real(path)
        lows = sweep_doses(scan, spacing, (0.75, 0.25, 0.05), np.random.default_rng(0))
        assert [low.sum() for low in lows] == pytest.approx([scan.sum()] * 3, rel=1e-3)
        assert min(low.min() for low in lows) >= 0
        before, *after = (estimate_noise(each, axial_affine(spacing)).typical() for each in (scan, *lows[:2]))
        assert np.divide(after, before) == pytest.approx([0.75**-0.5, 2], rel=0.15), path


def test_a_scan_without_noise_gets_none():
    with pytest.raises(InputError, match="no noise"):
        insert_noise(blur(PHANTOM.activity, SPACING, 8.0), SPACING, 0.5, np.random.default_rng(0))


def test_thick_slices_under_a_wide_filter_get_their_noise():
    rng, spacing = np.random.default_rng([3, 2]), (6.5, 3.0, 3.0)
    phantom = body_phantom(rng, shape=(48, 96, 136), spacing=spacing, lesions=10)
    scanner = Scanner(counts=20_000, resolution_mm=7.0, iterations=4, subsets=21, filter_mm=10.0, axial_filter_mm=0.0)
    scan = scanner.acquire(phantom, rng)
    full, truth, liver = scan.reconstruct(), scan.noise_free(), phantom.mask("liver")
    low = insert_noise(full, spacing, 0.25, rng)
    assert (low - truth)[liver].std() / (full - truth)[liver].std() == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize("filters", [(4.0, 0.0), (7.0, 7.0)])
def test_inserted_noise_is_like_that_of_thinned_events(filters):
    scan = acquire(Scanner(counts=60_000, filter_mm=filters[0], axial_filter_mm=filters[1]))
    full, truth = scan.reconstruct(), scan.noise_free()
    inserted = insert_noise(1000 * full, SPACING, 0.25, np.random.default_rng(1)) / 1000
    thinned = scan.reconstruct(0.25)
    assert (inserted - truth)[BACKGROUND].std() == pytest.approx((thinned - truth)[BACKGROUND].std(), rel=0.15)
    assert inserted.sum() == pytest.approx(full.sum(), rel=0.01)
    for axis in (0, 2):
        steps = [np.diff(image - truth, axis=axis, append=0)[BACKGROUND].std() for image in (inserted, thinned)]
        assert steps[0] == pytest.approx(steps[1], rel=0.2)


@pytest.mark.parametrize("dose", [0, -0.1, 25, float("nan")])
def test_a_dose_that_is_no_fraction_is_refused(dose):
    with pytest.raises(InputError, match="Give a fraction"):
        insert_noise(PHANTOM.activity, SPACING, dose, np.random.default_rng(0))


@pytest.mark.parametrize("noise", [0.05, 0.2])
def test_relative_noise_measures_known_noise_in_any_units(noise):
    image = 5e3 * PHANTOM.activity * np.random.default_rng(0).normal(1, noise, PHANTOM.activity.shape).astype("f")
    assert relative_noise(image, axial_affine(SPACING)) == pytest.approx(noise, rel=0.15)
