"""Whole scans: frames, missing and negative values, the checks and the model's range."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from pet_files import make_series, read_slices
from petdenoise.denoising.model import IDENTITY
from petdenoise.denoising.model_info import Domain, Tiling
from petdenoise.denoising.series import denoise_scan
from petdenoise.errors import InputError
from petdenoise.scans import Scan, read_scan, write_scan
from petdenoise.scans.geometry.orientation import axial_affine

AFFINE = axial_affine((4.0, 4.0, 4.0))


def model_that(change, **domain):
    description = replace(IDENTITY.description, tiling=Tiling(multiple=(1, 1, 1), halo=(4, 4, 4), voxels=2**23))
    if domain:
        description = replace(description, domain=Domain(**{"voxel_mm": (1.0, 6.0), "noise": 1.0} | domain))
    return replace(IDENTITY, description=description, predict=lambda tile, spacing: change(tile[0].copy()))


BLUR = model_that(lambda tile: gaussian_filter(tile, 1))


def noisy(shape=(24, 40, 40), noise=0.2):
    return np.random.default_rng(0).normal(100, 100 * noise, shape).astype(np.float32)


def test_summary_measures_noise_and_total_activity():
    result = denoise_scan(Scan(noisy(), AFFINE), model_that(lambda tile: 1.02 * gaussian_filter(tile, 1)))
    assert result.checks.noise_before == pytest.approx(0.2, rel=0.1)
    assert result.checks.noise_after < 0.04
    assert result.checks.total_change == pytest.approx(0.02, abs=1e-4)
    assert result.record["checks"]["total_change"] == result.checks.total_change


@pytest.mark.parametrize("reuse_memory", [False, True])
def test_frames_keep_their_levels_and_the_source_is_overwritten_only_on_request(reuse_memory):
    frames = np.stack([0 * noisy(), noisy(), 50 * noisy()[::-1]])
    scan, shares = Scan(frames.copy(), AFFINE), []
    result = denoise_scan(scan, BLUR, reuse_memory=reuse_memory, progress=shares.append).scan.voxels
    np.testing.assert_allclose(result.mean(axis=(1, 2, 3)), [0, 100, 5000], rtol=0.005)
    assert result[2].std() < 0.2 * frames[2].std()
    assert np.array_equal(scan.voxels, frames) != reuse_memory
    assert np.shares_memory(result, scan.voxels) == reuse_memory
    assert shares == sorted(shares)
    assert shares[-1] == 1


def test_nan_neither_spreads_nor_darkens_the_edge():
    voxels = noisy()
    radius = np.hypot(*np.indices((40, 40)) - 19.5)
    voxels[:, radius > 17] = voxels[:2] = np.nan
    result = denoise_scan(Scan(voxels, AFFINE), BLUR)
    np.testing.assert_array_equal(np.isnan(result.scan.voxels), np.isnan(voxels))
    assert np.nanmean(result.scan.voxels[:, radius > 16]) == pytest.approx(100, rel=0.01)
    assert np.nanmean(result.scan.voxels[2]) == pytest.approx(100, rel=0.02)
    assert f"{np.isnan(voxels).sum():,} voxels are NaN" in result.notes[0]


def test_noise_about_zero_does_not_bias_the_shipped_model():
    truth = np.zeros((24, 48, 48), np.float32)
    truth[:, 10:38, 10:38] = 100
    voxels = truth + noisy(truth.shape, noise=0.5) - 100
    result = denoise_scan(Scan(voxels, AFFINE))
    denoised = result.scan.voxels
    assert denoised.mean() == pytest.approx(voxels.mean(), rel=1e-3)
    assert denoised[:, 14:34, 14:34].mean() == pytest.approx(voxels[:, 14:34, 14:34].mean(), rel=0.02)
    assert denoised[:, :6].mean() == pytest.approx(voxels[:, :6].mean(), abs=1)
    assert denoised[:, 14:34, 14:34].std() < 25
    assert f"{(voxels < 0).sum():,} voxels are negative" in result.notes[0]


def test_a_pedestal_does_not_hide_a_broken_model():
    with pytest.raises(InputError, match="total activity"):
        denoise_scan(Scan(noisy(noise=1.5), AFFINE), model_that(lambda tile: 0.9 * tile))


def shift_activity(tile):
    tile[:10, :10, :10] *= 0.5
    tile[10:20, :10, :10] *= 1.5
    return tile


def spoil_one_voxel(tile):
    tile[5, 5, 5] = np.nan
    return tile


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda tile: 0.9 * tile, "total activity changed by -10.0%"),
        (shift_activity, "region"),
        (spoil_one_voxel, "finite"),
    ],
)
def test_a_result_that_fails_a_check_is_withheld(change, cause):
    with pytest.raises(InputError, match=cause):
        denoise_scan(Scan(noisy(), AFFINE), model_that(change))


def test_spill_from_a_very_hot_organ_on_a_region_border_is_no_failure():
    voxels = noisy()
    voxels[2:10, 2:10, 2:10] = 20_000
    assert denoise_scan(Scan(voxels, AFFINE), BLUR).checks.regional_change < 0.2


def test_further_images_reach_the_network_by_name_and_on_the_pet_grid():
    seen = []
    model = replace(
        IDENTITY,
        description=replace(IDENTITY.description, channels=["pet", "t1", "t2"]),
        predict=lambda tile, spacing: seen.append(tile) or tile[0].copy(),
    )
    scan = Scan(noisy(), AFFINE)
    turned = Scan(scan.voxels.transpose(2, 1, 0), AFFINE[:, [2, 1, 0, 3]])
    denoise_scan(scan, model, extras={"t2": scan.with_voxels(np.ones_like(scan.voxels)), "t1": turned})
    np.testing.assert_allclose(seen[0][1], seen[0][0], atol=1e-5)
    assert (seen[0][2] == 1).all()
    with pytest.raises(InputError, match="--with t1=PATH --with t2=PATH"):
        denoise_scan(scan, model, extras={"t1": turned})
    with pytest.raises(InputError, match="overlaps"):
        denoise_scan(scan, model, extras={"t1": turned, "t2": Scan(scan.voxels, AFFINE + np.eye(4, k=3) * 999)})


def test_ct_in_a_nifti_file_is_refused():
    with pytest.raises(InputError, match="not PET"):
        denoise_scan(Scan(noisy() - 1000, AFFINE), IDENTITY)


@pytest.mark.parametrize(
    ("shape", "domain", "reason"),
    [
        ((40, 50, 40), {"anatomy": "brain"}, None),
        ((200, 50, 40), {"anatomy": "brain"}, "more than a head"),
        ((40, 50, 80), {"anatomy": "brain"}, "more than a head"),
        ((24, 40, 40), {"voxel_mm": (1.0, 3.0)}, "voxels of 4 x 4 x 4 mm"),
        ((24, 40, 40), {"noise": 0.1}, "where it knows up to 10%"),
    ],
)
def test_range(shape, domain, reason):
    reasons = denoise_scan(Scan(noisy(shape), AFFINE), model_that(np.copy, **domain)).out_of_range
    assert [reason in each for each in reasons] == ([True] if reason else [])


def test_out_of_range_is_marked_in_the_files_themselves(tmp_path):
    result = denoise_scan(read_scan(make_series().save(tmp_path / "in")), model_that(np.copy, voxel_mm=(4.0, 6.0)))
    write_scan(result.scan, tmp_path / "out")
    for each in read_slices(tmp_path / "out"):
        assert each.SeriesDescription == "Denoised OUT OF RANGE: PET WB"
        assert "voxels of 2 x 2.5 x 3 mm" in each.DerivationDescription
    write_scan(result.scan, tmp_path / "out.nii")
    assert b"Denoised OUT OF RANGE" in (tmp_path / "out.nii").read_bytes()[:348]


def test_a_result_is_denoised_again_only_on_purpose():
    once = denoise_scan(Scan(noisy(), AFFINE), BLUR).scan
    with pytest.raises(InputError, match="already been denoised"):
        denoise_scan(once, BLUR)
    assert denoise_scan(once, BLUR, again=True).scan.voxels.std() < once.voxels.std()
