from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.transform import downscale_local_mean

from petdenoise.denoising.coarse import CoarsePass
from petdenoise.denoising.model import IDENTITY
from petdenoise.denoising.model_info import Tiling
from petdenoise.denoising.tiling import plan_tiles
from petdenoise.denoising.volume import denoise_volume
from petdenoise.errors import InputError
from petdenoise.measures.body import Body, body_box
from petdenoise.scans.geometry.boxes import shape_of
from petdenoise.scans.geometry.orientation import axial_affine

triples = lambda elements: st.tuples(elements, elements, elements)  # noqa: E731


def model_of(predict, **tiling):
    description = replace(IDENTITY.description, tiling=replace(IDENTITY.description.tiling, **tiling))
    return replace(IDENTITY, description=description, predict=predict)


@given(triples(st.integers(1, 90)), triples(st.sampled_from([1, 4, 8])), triples(st.integers(0, 8)))
def test_tiles_cover_each_voxel_once_with_their_context(shape, multiple, halo):
    tiling, covered = Tiling(multiple=multiple, halo=halo, voxels=40_000), np.zeros(shape, int)
    for seen, kept in plan_tiles(Body(np.ones(shape, np.float32)), tiling):
        covered[kept] += 1
        assert np.prod(shape_of(seen)) <= tiling.voxels
        for outer, inner, length, step, margin in zip(seen, kept, shape, multiple, halo, strict=True):
            assert outer.start % step == 0 and outer.stop % step == 0
            assert outer.start <= max(inner.start - margin, 0) and outer.stop >= min(inner.stop + margin, length)
    assert (covered == 1).all()


@given(triples(st.integers(1, 30)), st.floats(1e-6, 1e9))
def test_the_identity_changes_nothing(shape, scale):
    voxels = (np.random.default_rng(0).normal(1, 1, shape) * scale).astype(np.float32)
    model = model_of(IDENTITY.predict, multiple=(8, 8, 8), voxels=4096)
    np.testing.assert_array_equal(denoise_volume(voxels, np.eye(4), model), voxels)


def test_a_local_filter_gives_the_same_in_tiles_and_strength_scales_it():
    voxels = np.random.default_rng(0).uniform(1, 2, (40, 32, 48)).astype(np.float32)
    model = model_of(lambda tile, _: ndimage.uniform_filter(tile[0], 5), halo=(2, 2, 2), voxels=8000)
    expected = ndimage.uniform_filter(voxels, 5)
    np.testing.assert_allclose(denoise_volume(voxels, np.eye(4), model), expected, rtol=1e-5)
    np.testing.assert_allclose(denoise_volume(voxels, np.eye(4), model, 0.5), (expected + voxels) / 2, rtol=1e-5)
    assert denoise_volume(voxels, np.eye(4), model, reuse_memory=True) is voxels
    np.testing.assert_allclose(voxels, expected, rtol=1e-5)


def test_only_a_scan_larger_than_one_tile_takes_the_quick_predictor():
    model = replace(model_of(IDENTITY.predict, voxels=1000), predict_quickly=lambda tile, _: 2 * tile[0])
    assert denoise_volume(np.ones((10, 10, 10)), np.eye(4), model)[5, 5, 5] == 1
    assert denoise_volume(np.ones((20, 10, 10)), np.eye(4), model)[5, 5, 5] == 2


@pytest.mark.parametrize(
    ("spacing", "factors", "share"),
    [((1.0, 1.2, 1.2), (2, 2, 2), 1), ((2.8, 1.65, 1.65), (1, 2, 2), 0.5), ((1.0, 4.0, 4.0), (1, 1, 1), 0)],
)
def test_a_fine_grid_takes_its_low_frequencies_from_a_binned_pass(spacing, factors, share):
    def predict(tile, size):
        return tile[0] * np.float32(1 if np.allclose(size, spacing) else 1.5)

    voxels = np.random.default_rng(0).uniform(1, 2, (8, 12, 16)).astype(np.float32)
    model = replace(IDENTITY, description=replace(IDENTITY.description, coarse_pass=True), predict=predict)
    gain = ndimage.zoom(0.5 * downscale_local_mean(voxels, factors), factors, order=1, mode="nearest", grid_mode=True)
    np.testing.assert_allclose(denoise_volume(voxels, axial_affine(spacing), model), voxels + share * gain, rtol=1e-5)


def test_heavy_noise_takes_the_binned_pass_to_coarser_grids():
    tiling = Tiling(multiple=(8, 8, 8), halo=(0, 0, 0), voxels=1)
    multiples = [CoarsePass((2.8, 2.0, 2.0), noise).tiling(tiling).multiple for noise in (0.2, 0.5, 1.0)]
    assert multiples == [(8, 8, 8), (8, 16, 16), (16, 16, 16)]


def body_in_air():
    voxels = np.random.default_rng(0).uniform(0, 0.04, (24, 128, 128)).astype(np.float32)
    voxels[:, 48:80, 40:88] += 1
    return voxels


def test_air_is_skipped_however_hot_the_bladder_but_a_faint_arm_is_not():
    voxels = body_in_air()
    voxels[8:12, 60:68, 60:68] = 500
    assert body_box(voxels) == (slice(0, 24), slice(40, 88), slice(32, 96))
    voxels[:, 56:72, 104:112] += 0.12
    assert body_box(voxels)[2] == slice(32, 120)


def test_the_change_fades_out_towards_the_air():
    voxels = body_in_air()
    change = denoise_volume(voxels, np.eye(4), model_of(lambda tile, _: tile[0] + 1)) - voxels
    profile = change[12, 64] / change.max()
    assert not profile[:32].any() and profile[40:88] == pytest.approx(1, abs=1e-4)
    assert np.abs(np.diff(profile)).max() < 0.25


@given(st.integers(0, 1000))
def test_slabs_follow_the_body_and_change_nothing_in_the_result(seed):
    rng, voxels = np.random.default_rng(seed), np.zeros((100, 70, 90), np.float32)
    for corner in rng.integers(0, (90, 60, 80), (4, 3)):
        voxels[tuple(map(slice, corner, corner + rng.integers(8, 25, 3)))] = 1
    whole = np.ones_like(voxels)
    Body(voxels).fade(whole, tuple(slice(0, length) for length in voxels.shape))
    covered = np.zeros(voxels.shape, bool)
    for tile in plan_tiles(Body(voxels), Tiling(multiple=(8, 8, 8), halo=(0, 0, 0), voxels=10**6)):
        covered[tile.kept] = True
        part = np.ones(shape_of(tile.kept), np.float32)
        Body(voxels).fade(part, tile.kept)
        np.testing.assert_allclose(part, whole[tile.kept], atol=1e-6)
    assert covered.sum() <= voxels[body_box(voxels)].size
    assert max(np.abs(np.diff(whole * covered, axis=axis)).max() for axis in range(3)) <= 0.25


@pytest.mark.parametrize(
    ("voxels", "strength", "cause"),
    [(np.ones((4, 4)), 1, "shape"), (np.ones((4, 4, 4)), 1.5, "strength"), (np.ones((4, 4, 4)), "1", "strength")],
)
def test_bad_arguments_are_named(voxels, strength, cause):
    with pytest.raises(InputError, match=cause):
        denoise_volume(voxels, np.eye(4), IDENTITY, strength)
