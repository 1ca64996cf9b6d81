"""Series with known answers, through `denoise_scan` and the shipped model."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, rotate, shift

from petdenoise.denoising.joint import grids
from petdenoise.denoising.joint.agreement import disagreement
from petdenoise.denoising.joint.alone import Alone
from petdenoise.denoising.joint.components import Components
from petdenoise.denoising.joint.flow import Flow
from petdenoise.denoising.joint.region import Region
from petdenoise.denoising.model import IDENTITY, load_model
from petdenoise.denoising.series import denoise_scan
from petdenoise.denoising.volume import denoise_volume
from petdenoise.errors import InputError
from petdenoise.scans import Scan, large
from petdenoise.scans.geometry.orientation import axial_affine

AFFINE, SHAPE = axial_affine((4.0, 4.0, 4.0)), (24, 48, 48)
Z, Y, X = np.indices(SHAPE)
BODY = np.hypot(Y - 23.5, X - 23.5) < 19
ORGAN = np.hypot(np.hypot(Y - 24, X - 16), Z - 6) < 8


@pytest.fixture(scope="module")
def model():
    return load_model()


def blob(z, y=24, x=32):
    return np.exp(-((Z - z) ** 2 + (Y - y) ** 2 + (X - x) ** 2) / (2 * 1.2**2))


def kinetic(count):
    """Tissue that fills, an organ that empties, and a lesion that goes on rising."""
    time = np.linspace(0.2, 1, count).reshape(-1, 1, 1, 1)
    shapes = [gaussian_filter(each.astype(float), 0.7) for each in (BODY, ORGAN)]
    return np.sqrt(time) * shapes[0] + 4 * np.exp(-2 * time) * shapes[1] + 4 * time * blob(14)


def steady(count):
    return kinetic(2)[1:].repeat(count, axis=0)


def counted(truth, noise=0.3, seed=0):
    """Counts, slightly smoothed, with this relative noise where the truth is 1."""
    counts = 0.14 / noise**2
    drawn = np.random.default_rng(seed).poisson(counts * (truth + 0.01)) / counts
    return gaussian_filter(drawn, (0, 0.55, 0.55, 0.55)).astype(np.float32)


def expected(truth):
    return gaussian_filter(truth + 0.01, (0, 0.55, 0.55, 0.55))


def run(raw, model, **options):
    return denoise_scan(Scan(raw.astype(np.float32), AFFINE), model, **options).scan.voxels


def error(frames, truth, where=BODY):
    return np.sqrt(np.mean(np.square(frames - expected(truth))[..., where]))


def curve(frames, weights):
    return np.tensordot(frames, weights / weights.sum(), 3)


def gain(raw, result, truth, model):
    """Decibels over each frame alone."""
    pairs = zip(run(raw, model, frames="alone"), result, truth[:, np.newaxis], strict=True)
    return np.mean([20 * np.log10(error(alone, true) / error(joint, true)) for alone, joint, true in pairs])


@pytest.mark.parametrize(("count", "decibels"), [(2, -0.3), (30, 4)])
def test_frames_help_each_other_and_a_lesion_keeps_its_curve(model, count, decibels):
    truth = kinetic(count)
    raw = counted(truth)
    result = run(raw, model)
    assert gain(raw, result, truth, model) > decibels
    lesion = blob(14) > 0.5
    for half in np.array_split(np.arange(count), 2):
        found, *either = (curve(each, lesion)[half].sum() for each in (result, raw, expected(truth)))
        assert 0.94 * min(either) < found < 1.06 * max(either)


def test_a_head_that_moves_between_all_frames_gains_nearly_as_much(model):
    rng, head = np.random.default_rng(0), kinetic(24) * gaussian_filter((abs(Z - 12) < 9) * 1.0, 0.7)
    poses = np.cumsum(rng.normal(0, 0.3, (len(head), 4)), axis=0)
    turned = (rotate(frame, 3 * pose[3], (1, 2), reshape=False) for frame, pose in zip(head, poses, strict=True))
    truth = np.maximum([shift(frame, pose[:3]) for frame, pose in zip(turned, poses, strict=True)], 0)
    raw = counted(truth)
    assert gain(raw, run(raw, model), truth, model) > 3.5


@pytest.mark.parametrize(
    ("series", "when"), [(kinetic, [5]), (steady, [4, 5, 6]), (kinetic, [*range(5), *range(6, 12)])]
)
def test_a_focus_shows_in_the_frames_that_have_it_and_in_no_other(model, series, when):
    truth, focus = series(12), blob(17, 32, 22)
    truth[when] += 4 * focus
    raw = counted(truth, 0.2)
    misses, raw_misses = (np.abs(curve(each - expected(truth), focus > 0.5)) for each in (run(raw, model), raw))
    # The focus adds 3 there, and the noise is 0.2.
    assert (misses < np.maximum(raw_misses + 0.05, np.where(np.isin(range(12), when), 0.6, 0.35))).all()


def test_a_faint_broad_change_in_a_few_frames_is_kept(model):
    truth, area = steady(20), np.hypot(np.hypot(Y - 32, X - 24), Z - 16) < 5
    truth[9:11] += 0.4 * gaussian_filter(area.astype(float), 1)
    assert np.abs(curve(run(counted(truth, 0.2), model) - expected(truth), area)).max() < 0.4 / 3


def test_plain_tissue_has_fewer_specks_than_alone_and_none_brighter(model):
    truth = np.linspace(0.5, 1.5, 12).reshape(-1, 1, 1, 1) * BODY
    joint, alone = (
        gaussian_filter(run(counted(truth, 0.4), model, frames=how), (0, 0.5, 0.5, 0.5)) / truth[:, :1, 24:25, 24:25]
        for how in ("together", "alone")
    )
    assert joint.max() < 1.02 * alone.max()
    assert np.count_nonzero(joint > 1.25) < np.count_nonzero(alone > 1.25) / 2


@pytest.mark.parametrize(("organ_moves", "gates"), [(True, 8), (False, 8)])
def test_a_lesion_moves_as_far_as_it_moves(model, organ_moves, gates):
    shifts = 3.5 * np.sin(np.pi * np.arange(gates) / gates) ** 2
    organs = [gaussian_filter((5 + organ_moves * step > Z) * BODY.astype(float), 0.7) for step in shifts]
    truth = np.stack([BODY + organ + 5 * blob(13 + step) for organ, step in zip(organs, shifts, strict=True)])
    result = run(counted(truth), model)
    profiles = np.maximum(result[:, 10:21, 23:26, 31:34].mean(axis=(2, 3)) - 1.5, 0)
    centres = profiles @ np.arange(10, 21) / profiles.sum(axis=1)
    assert np.polyfit(shifts, centres, 1)[0] == pytest.approx(1, abs=0.1)
    cores = np.stack([blob(13 + step) > 0.5 for step in shifts])
    assert result[cores].mean() == pytest.approx(expected(truth)[cores].mean(), rel=0.06)


def breathing(gates):
    """An organ and its lesion move by 14 mm along the axis, in a body whose ribs do not."""
    ribs = (np.abs(np.hypot(Y - 23.5, X - 23.5) - 17) < 1.5) & (Z % 6 < 2)
    steps = 3.5 * np.sin(np.pi * np.arange(gates) / gates) ** 4
    moving = 2 * gaussian_filter((np.hypot(np.hypot(Y - 24, X - 22), Z - 9) < 8) * 1.0, 0.7) + 4 * blob(9, 24, 22)
    return np.stack([BODY + ribs + shift(moving, (step, 0, 0), order=1) for step in steps]), steps


def flow_of(raw):
    return Flow.of(raw, Components.of(raw), (1, 1, 1), (4.0, 4.0, 4.0))


def test_gates_are_aligned_by_their_flow_and_gain_from_each_other(model):
    truth, steps = breathing(8)
    raw = counted(truth)
    offsets = np.array([flow_of(raw).offsets(number, (1, 1, 1), SHAPE)[:, 11, 24, 22] for number in range(8)])
    np.testing.assert_allclose(offsets, np.outer(steps - steps.mean(), (1, 0, 0)), atol=0.6)
    assert gain(raw, run(raw, model), truth, model) > 3


@pytest.mark.parametrize("change", ["none", "uptake", "one move", "a lesion for a while"])
def test_frames_that_are_no_gates_have_no_flow(change):
    truth = kinetic(12) if change == "uptake" else steady(12)
    if change == "one move":
        truth[6:] = np.roll(truth[6:], 2, axis=2)
    elif change == "a lesion for a while":
        truth[3:9] += 4 * blob(17, 32, 22)
    assert all(flow_of(counted(truth, seed=seed)) is None for seed in range(3))


def test_many_faint_foci_in_one_frame_are_kept_as_they_are_alone(model):
    truth, foci = steady(20), sum(blob(z, y, x) for z in (5, 12, 19) for y, x in ((12, 28), (36, 28), (30, 36)))
    truth[7] += 1.2 * foci
    raw = counted(truth)
    joint, alone = (run(raw, model, frames=how)[7] - expected(steady(1))[0] for how in ("together", "alone"))
    rise = curve(expected(truth[7:8] - steady(1)), foci > 0.5)[0]
    assert curve(joint, foci > 0.5) > curve(alone, foci > 0.5) - 0.05 * rise


@pytest.mark.parametrize(("grain", "least", "most"), [(0, 0, 0.2), (None, 0.25, 0.5), (0.4, 0.5, 0.75)])
def test_the_grain_keeps_part_of_foci_that_are_too_faint_to_test(model, grain, least, most):
    raw, added = counted(steady(18)), np.zeros((18, *SHAPE))
    added[::2] = [0.2 * blob(z, y, x) for z in (5, 12, 19) for y, x in ((12, 28), (36, 28), (30, 36))]
    rise, cores = run(raw + added, model, grain=grain) - run(raw, model, grain=grain), added > 0.05
    assert least < rise[cores].mean() / added[cores].mean() < most
    assert rise[np.roll(cores, 1, axis=0)].mean() / added[cores].mean() < 0.1


def test_an_extreme_score_in_one_frame_does_not_decide_its_runs(model):
    region = Region.of(counted(steady(12)), AFFINE)
    alone = Alone(region, model, [], 0, lambda share: None)
    shared = alone.raw.mean(axis=0, keepdims=True).repeat(12, axis=0)
    place = tuple(at - side.start for at, side in zip((17, 32, 22), region.box, strict=True))
    shared[5][place] -= 1000
    excess = disagreement(alone, shared, np.full(12, 0.01), are_gates=False)[:, *place]
    assert np.flatnonzero(excess > 2).tolist() == [5]


@pytest.mark.parametrize("moved_from", [7, 11])
def test_a_patient_who_moves_once_leaves_no_ghost(model, moved_from):
    truth = kinetic(12)
    truth[moved_from:] = np.roll(truth[moved_from:], (3, -2), axis=(2, 3))
    raw = counted(truth)
    result, alone = run(raw, model), run(raw, model, frames="alone")
    for place in (blob(14) > 0.5, blob(14, 27, 30) > 0.5):
        misses, own = (np.abs(curve(each - expected(truth), place)) for each in (result, alone))
        assert (misses < np.maximum(own + 0.05 * 2.7, 0.1 * 2.7)).all()  # The lesion adds 2.7.
    assert error(result[-1:], truth[-1:]) < 0.45 * error(raw[-1:], truth[-1:])


def test_frames_that_are_empty_or_hold_single_counts(model):
    truth = kinetic(10)
    raw = counted(truth)
    raw[0], raw[1] = 0, 30 * (np.random.default_rng(1).random(SHAPE) < 2e-4)
    raw[2] = counted(0.02 * truth[2:3], 1.0)
    result = denoise_scan(Scan(raw, AFFINE), model)
    assert not result.out_of_range
    assert result.scan.voxels.min() == 0
    assert not result.scan.voxels[0].any()
    assert result.scan.voxels[1:3, BODY].mean() < 0.05
    assert error(result.scan.voxels[3:], truth[3:]) < 0.4 * error(raw[3:], truth[3:])


def test_back_projected_frames_of_which_the_first_are_noise_alone(model):
    truth = kinetic(10)
    truth[:2] = 0
    noise = gaussian_filter(np.random.default_rng(0).normal(0, 1.5, truth.shape), (0, 0.55, 0.55, 0.55))
    noise[:2] *= 10
    raw = expected(truth) + noise
    result = run(raw, model)
    assert error(result[:2], truth[:2]) < 0.15 * error(raw[:2], truth[:2])
    assert error(result[2:], truth[2:]) < 0.25 * error(raw[2:], truth[2:])
    np.testing.assert_allclose(curve(result, BODY)[2:], curve(raw, BODY)[2:], rtol=0.02)


def test_decay_correction_units_and_the_order_of_axes_make_no_difference(model):
    raw, decay = counted(kinetic(8)), 2.0 ** -np.arange(8).reshape(-1, 1, 1, 1)
    result = run(raw, model)
    assert np.abs(run(1e-9 * decay * raw, model) / (1e-9 * decay) - result)[:, BODY].mean() < 0.01
    turn = np.array([[0, 0, 1, 0], [0, -1, 0, 47], [1, 0, 0, 0], [0, 0, 0, 1]])
    turned = denoise_scan(Scan(raw.transpose(0, 3, 2, 1)[:, :, ::-1].copy(), AFFINE @ turn), model).scan.voxels
    assert np.abs(turned[:, :, ::-1].transpose(0, 3, 2, 1) - result).mean() < 1e-3


@pytest.mark.parametrize("fill", [0, np.nan])
def test_masks_and_padding_stay_even_if_only_some_frames_have_them(model, fill):
    truth = kinetic(8)
    raw, missing = counted(truth, 0.2), np.zeros(truth.shape, bool)
    missing[:, :2] = missing[:, :, :14] = missing[6:, -4:] = True
    raw[missing] = fill
    result = run(raw, model)
    np.testing.assert_array_equal(result[missing], raw[missing])
    assert np.isfinite(result[~missing]).all()
    for rim in (BODY & (Y == 14) & (Z > 1) & (Z < 20), BODY & (Y > 13) & (Z == 19)):
        np.testing.assert_allclose(result[:, rim].mean(axis=1), raw[:, rim].mean(axis=1), rtol=0.05)
    assert error(result[:6], truth[:6], ends := BODY & (Y > 13) & (Z > 19)) < 0.6 * error(raw[:6], truth[:6], ends)


@pytest.mark.parametrize("when", [slice(None), slice(3, 4)])
def test_an_extreme_focus_is_kept_and_harms_nothing_else(model, when):
    truth = kinetic(8)
    truth[when, 18, 32, 22] += 1e5
    raw = counted(truth)
    result = run(raw, model)
    np.testing.assert_allclose(result[when, 18, 32, 22], raw[when, 18, 32, 22], rtol=0.01)
    away = BODY & (np.hypot(np.hypot(Y - 32, X - 22), Z - 18) > 4)
    assert error(result, truth, away) < 0.6 * error(raw, truth, away)


def test_a_series_without_noise_hardly_changes(model):
    truth = kinetic(6)
    assert error(run(expected(truth), model), truth) < 0.01


def test_copies_of_one_frame_come_out_about_as_that_frame_does(model):
    raw = counted(steady(1))
    assert np.abs(run(raw.repeat(3, axis=0), model) - denoise_volume(raw[0], AFFINE, model))[:, BODY].mean() < 0.08


@pytest.mark.parametrize("shape", [(3, 1, 48, 48), (2, 3, 5, 4), (5, 1, 1, 1)])
def test_thin_and_tiny_series(model, shape):
    raw = np.random.default_rng(0).normal(10, 1, shape)
    assert run(raw, model).mean() == pytest.approx(raw.mean(), rel=0.02)


def test_nothing_at_all_and_noise_alone(model):
    assert not run(np.zeros((3, *SHAPE)), model).any()
    with pytest.raises(InputError, match="far beyond"):
        run(np.random.default_rng(0).random((3, *SHAPE)) < 2e-3, model)


def test_strength_grain_and_progress(model):
    raw, shares = counted(steady(4)), []
    smooth = run(raw, model, grain=0, progress=shares.append)
    np.testing.assert_allclose(run(raw, model, grain=0, strength=0.5)[:, BODY], (raw + smooth)[:, BODY] / 2, atol=1e-4)
    plain = (slice(None), slice(16, 22), slice(28, 36), slice(16, 28))
    assert smooth[plain].std() < run(raw, model)[plain].std() < run(raw, model, grain=1)[plain].std()
    assert (shares, shares[-1]) == (sorted(shares), 1)


def test_the_identity_changes_nothing_and_a_broken_model_is_refused():
    raw = counted(kinetic(4))
    np.testing.assert_array_equal(run(raw, IDENTITY), raw)
    with pytest.raises(InputError, match="in the sum of its frames, total activity"):
        run(raw, replace(IDENTITY, predict=lambda tile, spacing: 0.8 * tile[0]))


def test_fine_voxels_in_thin_slabs_and_in_files_give_the_same(model, monkeypatch):
    scan = Scan(counted(kinetic(6))[:, :23, :47], axial_affine((2.0, 1.5, 1.5)))
    scan.voxels[3, 17, 32, 22] += 50
    whole = denoise_scan(scan, model).scan.voxels
    monkeypatch.setattr(grids, "_SLAB_VOXELS", 1)
    monkeypatch.setattr(grids, "_IN_MEMORY_BYTES", 1)
    monkeypatch.setattr(large, "SCAN_IN_MEMORY_BYTES", 1)
    in_slabs = denoise_scan(scan, model).scan.voxels
    assert not in_slabs.flags.owndata
    assert np.abs(in_slabs - whole).mean() < 1e-4
    assert whole[3, 17, 32, 22] == pytest.approx(scan.voxels[3, 17, 32, 22], rel=0.05)
