"""The noise map against known noise. docs/validation.md has the figures; these are the floors."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from petdenoise import InputError, estimate_noise
from petdenoise.denoising import preprocess
from petdenoise.denoising.model_info import Tiling
from petdenoise.denoising.noise_map import BANDS, LEAST_NOISE
from petdenoise.evaluation.safety.subjects import torso
from petdenoise.evaluation.safety.uptake import crowded
from petdenoise.scans.geometry.orientation import axial_affine
from petdenoise.scans.geometry.smoothing import blur

SPACING, SHAPE = (3.0, 3.0, 3.0), (40, 56, 56)
AFFINE = axial_affine(SPACING)


def counts(mean, shape=SHAPE):
    return np.random.default_rng(0).poisson(mean, shape).astype(np.float32)


@pytest.mark.parametrize("mean", [1, 10, 1000])
def test_independent_counts_have_the_noise_that_poisson_gives(mean):
    noise = estimate_noise(counts(mean), AFFINE)
    for band in ("voxel", "slice step", "pixel step"):
        assert noise.typical(band) == pytest.approx(mean**-0.5, rel=0.25)
    in_sphere = np.hypot((mean * 1000 / 27 * 1.25) ** -0.5, LEAST_NOISE)
    assert noise.typical("millilitre") == pytest.approx(in_sphere, rel=0.25)


@pytest.mark.parametrize("widths", [(0, 6, 6), (7, 0, 0), (7, 7, 7)])
def test_the_bands_follow_a_filter(widths):
    scan = blur(counts(5), SPACING, widths)
    noise = estimate_noise(scan, AFFINE)
    steps = {name: np.diff(scan, axis=axis) / 2**0.5 for name, axis in (("slice step", 0), ("pixel step", 2))}
    for band, image in ({"voxel": scan} | steps | {mm: blur(scan, SPACING, mm) for mm in (6.0, 11.0)}).items():
        assert noise.typical(band) == pytest.approx(image.std() / 5, rel=0.25), band


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("zoom", [(1, 2, 2), (2, 2, 2), (1.5, 3, 3)])
def test_a_finer_grid_does_not_hide_the_noise_or_blow_it_up(order, zoom):
    scan = blur(counts(5, (24, 32, 32)), SPACING, 5.0)
    finer = ndimage.zoom(scan, zoom, order=order, grid_mode=True, mode="nearest")
    found = estimate_noise(finer, axial_affine(tuple(np.divide(SPACING, zoom)))).typical()
    assert 0.5 < found / (finer.std() / 5) < 1.5


def test_a_crowd_of_lesions_is_no_noise():
    subject = torso(crowded(9, 200)._replace(doses=(1.0,)), 1)
    scan, liver = subject.scans[1.0], subject.phantom.mask("liver")
    found = estimate_noise(scan, axial_affine(subject.spacing)).sd("voxel", subject.truth)[liver]
    assert scan[liver].std() > 2 * (scan - subject.truth)[liver].std()
    assert np.sqrt(np.mean(found**2)) == pytest.approx((scan - subject.truth)[liver].std(), rel=0.2)


def test_a_hot_mass_has_its_own_noise_and_a_noisy_end_too():
    mean = np.full(SHAPE, 20.0)
    mean[14:26, 20:36, 20:36] = 200
    scan = counts(mean)
    scan[:4] = counts(5, (4, *SHAPE[1:])) * 4
    found = estimate_noise(scan, AFFINE).sd("voxel", mean.astype(np.float32))
    places = found[17:23, 24:32, 24:32], found[:2], found[32:]
    assert [each.mean() for each in places] == pytest.approx(np.sqrt([200, 80, 20]), rel=0.25)


def test_a_scan_without_noise_has_next_to_none_and_an_empty_one_no_map():
    ball = blur((np.linalg.norm(np.indices(SHAPE) - 20, axis=0) < 15).astype(np.float32), SPACING, 7.0)
    assert estimate_noise(1 + 3 * ball, AFFINE).typical() < 0.006
    for voxels in (np.zeros(SHAPE), np.full(SHAPE, np.nan), np.ones((4, 4))):
        with pytest.raises(InputError, match="no noise map"):
            estimate_noise(voxels, AFFINE)


@settings(max_examples=10)
@given(st.tuples(*[st.integers(0, 11)] * 3), st.floats(1e-9, 1e9), st.sampled_from([0.0, np.nan]))
def test_units_and_padding_change_nothing(padding, scale, outside):
    scan, margins = counts(20, (12, 20, 20)), [(each, 3) for each in padding]
    padded = np.pad(scan * np.float32(scale), margins, constant_values=outside)
    level = np.full(scan.shape, 20, np.float32)
    found = estimate_noise(padded, AFFINE).sd("millilitre", level * np.float32(scale), corner=padding)
    np.testing.assert_allclose(found / scale, estimate_noise(scan, AFFINE).sd("millilitre", level), rtol=0.02)


@given(st.sampled_from([*BANDS, 5.0, 11.0]), st.tuples(*[st.integers(0, 11)] * 3))
def test_a_place_has_the_value_of_the_whole_map(band, place):
    scan = counts(np.linspace(5, 50, 24), (12, 24, 24))
    noise, level = estimate_noise(scan, AFFINE), ndimage.uniform_filter(scan, 3)
    assert noise.sd_at(band, level[place], place).item() == pytest.approx(noise.sd(band, level)[place], rel=1e-4)


def test_slabs_give_nearly_the_map_of_the_whole(monkeypatch):
    scan = counts(np.linspace(5, 50, 101)[:, None, None], (101, 40, 40))
    whole = estimate_noise(scan, AFFINE).sd("voxel", scan)
    monkeypatch.setattr(preprocess, "_MAP_TILING", Tiling(multiple=(8, 8, 8), halo=(16, 16, 16), voxels=140_000))
    ratios = (estimate_noise(scan, AFFINE).sd("voxel", scan) / whole).mean(axis=(1, 2))
    assert np.median(abs(ratios - 1)) < 0.03 and abs(np.diff(ratios)).max() < 0.08  # No step where slabs meet.


def test_tiles_that_follow_a_slanted_body_leave_no_place_without_its_noise(monkeypatch):
    z, y, x = np.indices((90, 120, 120))
    mean = np.where(np.hypot(y - 25 - 0.7 * z, x - 60) < 22, 30 + z / 2 + x / 2, 0.02).astype(np.float32)
    monkeypatch.setattr(preprocess, "_MAP_TILING", Tiling(multiple=(8, 8, 8), halo=(16, 16, 16), voxels=300_000))
    found = estimate_noise(counts(mean, mean.shape), AFFINE).sd("voxel", mean)
    ratios = (found / np.sqrt(mean))[ndimage.binary_erosion(mean > 1, iterations=5)]
    assert np.isfinite(found).all() and np.quantile(ratios, 0.01) > 0.8 and np.quantile(ratios, 0.99) < 1.25
