"""What the denoising path does for any network: the guard, the grain, masks, and the checks behind them."""

import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.transform import downscale_local_mean

from petdenoise import InputError, Scan, denoise_scan, denoise_volume, load_model
from petdenoise.denoising import runtime
from petdenoise.denoising.guard import raw_shares
from petdenoise.denoising.model import IDENTITY
from petdenoise.denoising.model_info import Domain
from petdenoise.measures.blocks import binned, interpolated, neighbours
from petdenoise.measures.noise import relative_noise
from petdenoise.scans.geometry.orientation import axial_affine

AFFINE = axial_affine((4.0, 4.0, 4.0))
SHAPE = (30, 48, 48)
ERASER = replace(IDENTITY, predict=lambda tile, _: ndimage.median_filter(tile[0], (3, 5, 5)))
BLUR = replace(IDENTITY, predict=lambda tile, _: ndimage.gaussian_filter(tile[0], 2))
triples = lambda elements: st.tuples(elements, elements, elements)  # noqa: E731


def counts(mean, shape=SHAPE):
    return np.random.default_rng(0).poisson(mean, shape).astype(np.float32)


@given(triples(st.integers(1, 4)), triples(st.integers(1, 5)))
def test_block_statistics_agree_with_scipy(factors, blocks):
    voxels = np.random.default_rng(0).random(np.multiply(factors, blocks), np.float32)
    means = binned(voxels, factors)
    np.testing.assert_allclose(means, downscale_local_mean(voxels, factors), rtol=1e-5)
    expected = ndimage.zoom(means, factors, order=1, mode="nearest", grid_mode=True)
    np.testing.assert_allclose(interpolated(means, factors, voxels.shape), expected, rtol=1e-4)
    np.testing.assert_array_equal(neighbours(np.maximum, voxels), ndimage.maximum_filter(voxels, 3))
    np.testing.assert_allclose(binned(np.ones(np.add(voxels.shape, 1), np.float32), factors), 1, rtol=1e-6)


@pytest.mark.parametrize("model", [ERASER, BLUR], ids=["median", "blur"])
@pytest.mark.parametrize("contrast", [8, 300, 100_000])
@pytest.mark.parametrize("plane", [0, 14, 28])
def test_the_guard_keeps_a_focus_that_the_network_erases(model, contrast, plane):
    voxels, focus = counts(25), np.s_[plane : plane + 2, 20:22, 20:22]
    voxels[focus] *= contrast
    result = denoise_volume(voxels, AFFINE, model)
    np.testing.assert_allclose(result[focus], voxels[focus], rtol=0.01)
    assert result[:, 30:, 30:].std() < 0.3 * voxels[:, 30:, 30:].std()
    assert denoise_volume(voxels, AFFINE, replace(model, bare=True))[focus].max() < 0.4 * voxels.max()


def test_the_guard_keeps_a_wide_lesion_that_no_single_voxel_shows():
    voxels, lesion = counts(25), np.s_[12:17, 20:25, 20:25]
    voxels[lesion] += 25
    flat = replace(IDENTITY, predict=lambda tile, _: np.full_like(tile[0], np.median(tile)))
    assert denoise_volume(voxels, AFFINE, flat)[lesion].mean() == pytest.approx(50, rel=0.05)


@pytest.mark.parametrize("mean", [1, 4, 1000])
def test_the_guard_brings_no_noise_back_even_in_a_noisy_last_slice(mean):
    voxels = counts(9 * mean) / 9
    voxels[-1] = counts(mean)[0]
    bare = denoise_volume(voxels, AFFINE, replace(BLUR, bare=True))
    np.testing.assert_allclose(denoise_volume(voxels, AFFINE, BLUR), bare, rtol=1e-5)


def test_the_guard_finds_no_focus_in_padding_where_the_map_has_no_noise():
    raw = np.pad(np.ones((8, 12, 12), np.float32), [(4, 4), (0, 0), (0, 0)])
    assert raw_shares(raw, 0.9 * raw, (4, 4, 4), 1.0, lambda *_, **__: raw) is None


def test_an_intense_focus_beside_an_organ_stays_raw():
    level = np.full(SHAPE, 25.0)
    level[:, :, 33:] = 400
    level[10, 20, 30] = 1000
    voxels = np.random.default_rng(0).poisson(level).astype(np.float32)
    dimming = replace(BLUR, predict=lambda tile, _: np.where(tile[0] == tile.max(), 0.93 * tile[0], tile[0]))
    assert denoise_volume(voxels, AFFINE, replace(dimming, bare=True)).max() < 0.95 * voxels.max()
    assert denoise_volume(voxels, AFFINE, dimming).max() == voxels.max()


def test_grain_puts_back_its_share_and_no_activity():
    voxels = counts(25)
    smooth, grainy = (denoise_volume(voxels, AFFINE, BLUR, grain=grain) for grain in (0, 0.25))
    for width, share in ((0, 0.25**1.5), (5, 1)):  # Voxels, and clumps of 47 mm.
        removed, back = (ndimage.gaussian_filter(each - smooth, width).ravel() for each in (voxels, grainy))
        assert np.polyfit(removed, back, 1)[0] == pytest.approx(share, rel=0.15)
    sparse = np.random.default_rng(0).gamma(1, 1, SHAPE).astype(np.float32)
    smooth, grainy = (denoise_volume(sparse, AFFINE, BLUR, grain=grain) for grain in (0, 0.25))
    assert grainy.mean() == pytest.approx(smooth.mean(), rel=1e-3)
    assert (grainy / smooth).max() < 1.7 < 8 < (sparse / smooth).max()


def test_grain_is_the_models_own_unless_asked_for_and_is_recorded():
    model = replace(BLUR, description=replace(BLUR.description, grain=0.3))
    scan = Scan(counts(25), AFFINE)
    results = [
        denoise_scan(scan, model),
        denoise_scan(scan, model, grain=0),
        denoise_scan(scan, replace(model, bare=True)),
    ]
    assert [result.record["settings"]["grain"] for result in results] == [0.3, 0, 0]
    assert len({result.scan.derivation.details for result in results}) == 3
    with pytest.raises(InputError, match="grain: is 2"):
        denoise_scan(scan, model, grain=2)


@pytest.mark.parametrize("name", ["default", "amyloid"])
@pytest.mark.parametrize("outside", [0.0, np.nan])
def test_a_mask_keeps_its_outside_and_its_rim(name, outside):
    model, inside = load_model(name, "cpu"), np.zeros(SHAPE, bool)
    inside[3:-5, np.hypot(*np.indices(SHAPE[1:]) - 23) < 19] = True
    inside[10:16, 20:26, 20:26] = False
    result = denoise_volume(np.where(inside, counts(12) + 0.1, np.float32(outside)), AFFINE, model, grain=0)
    np.testing.assert_array_equal(result[~inside], outside)
    assert result[inside & ~ndimage.binary_erosion(inside)].mean() == pytest.approx(12.1, rel=0.02)
    assert result[inside].std() < 0.3 * 12**0.5


@given(st.tuples(*[st.tuples(st.integers(0, 9), st.integers(0, 9))] * 3))
def test_zero_padding_changes_nothing(padding):
    voxels = counts(25, (10, 20, 20))
    result = denoise_volume(np.pad(voxels, padding), AFFINE, BLUR, grain=0.25)
    np.testing.assert_allclose(result, np.pad(denoise_volume(voxels, AFFINE, BLUR, grain=0.25), padding), rtol=1e-5)


def test_zeros_that_are_noise_are_denoised():
    voxels, model = counts(1), load_model(device="cpu")
    filled = denoise_volume(voxels, AFFINE, model)
    assert filled.min() > 0.1 and np.quantile(filled, 0.001) > 0.3
    voxels[:, 10:30, 10:] = 0
    result = denoise_volume(voxels, AFFINE, model)
    assert not result[:, 10:30, 10:].any() and result[:, 36:].min() > 0.1


def test_a_ragged_masks_lone_zeros_stay_but_clipped_noise_is_filled():
    rng = np.random.default_rng(0)
    folds = ndimage.gaussian_filter(rng.standard_normal(SHAPE, np.float32), 1)
    folds /= folds.std()
    ragged = np.exp(0.5 * folds) * (rng.random(SHAPE) > 0.002)
    assert relative_noise(ragged, AFFINE) > 0.25
    np.testing.assert_array_equal(denoise_volume(ragged, AFFINE, BLUR) == 0, ragged == 0)
    assert denoise_volume(np.maximum(1 + 0.5 * folds, 0), AFFINE, replace(BLUR, bare=True)).all()


@pytest.mark.parametrize("value", [0.0, np.nan, -np.inf])
def test_a_volume_without_data_comes_back_as_it_is(value):
    np.testing.assert_array_equal(denoise_volume(np.full((4, 5, 6), value), AFFINE, BLUR), value)


def test_back_projected_noise_gives_the_same_through_both_entry_points():
    model, scan = load_model(device="cpu"), Scan(counts(25) - 22, AFFINE)
    np.testing.assert_array_equal(denoise_volume(scan.voxels, AFFINE, model), denoise_scan(scan, model).scan.voxels)


def test_the_checks_name_the_place_and_frame_of_an_erased_focus():
    frames = np.stack([counts(25)] * 3)
    frames[1, 10, 20, 31] *= 40
    with pytest.raises(InputError, match=r"in frame 2 of 3, the focus at \(124, 80, 40\) mm LPS lost 9\d% of its peak"):
        denoise_scan(Scan(frames, AFFINE), replace(BLUR, bare=True), frames="alone")
    assert denoise_scan(Scan(frames, AFFINE), BLUR).checks.focus_loss < 0.01


def test_the_checks_name_the_place_of_a_changed_region():
    def brighten(tile, _):
        tile[0, 10:20, 20:30, 30:40] *= 1.3
        return tile[0]

    with pytest.raises(InputError, match=r"region of 40 mm about \(138, 98, 58\) mm LPS changed by 30%"):
        denoise_scan(Scan(counts(25), AFFINE), replace(IDENTITY, predict=lambda tile, _: brighten(tile.copy(), _)))


@pytest.mark.parametrize("mean", [0.01, 0.03, 0.1, 0.3, 1, 3, 30])
def test_the_noise_of_single_counts_is_measured(mean):
    assert relative_noise(counts(mean, (20, 128, 128)), AFFINE) == pytest.approx(mean**-0.5, rel=0.2)


def test_a_noisy_scan_is_marked_and_a_far_noisier_one_is_refused():
    model = replace(BLUR, description=replace(BLUR.description, domain=Domain(voxel_mm=(1, 7), noise=0.8)))
    assert not denoise_scan(Scan(counts(3), AFFINE), model).out_of_range
    assert "OUT OF RANGE" in denoise_scan(Scan(counts(0.2), AFFINE), model).scan.derivation.label
    with pytest.raises(InputError, match="far beyond the model's 80%"):
        denoise_scan(Scan(counts(0.01), AFFINE), model)

    frames = np.stack([counts(0.01), counts(25)])
    result = denoise_scan(Scan(frames, AFFINE), model)
    assert result.scan.voxels[0].std() < 0.75 * frames[0].std()
    assert result.scan.voxels[1].std() < 0.3 * frames[1].std() and not result.out_of_range


def test_a_gpu_that_pytorch_cannot_use_is_passed_over(monkeypatch):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(runtime.ctypes, "CDLL", lambda _: SimpleNamespace(cuInit=lambda _: 0))
    monkeypatch.setattr(runtime, "find_spec", bool)
    monkeypatch.setitem(
        sys.modules, "torch", SimpleNamespace(cuda=SimpleNamespace(is_available=lambda: True), ones=no_kernel)
    )
    assert not runtime.cuda_available()
