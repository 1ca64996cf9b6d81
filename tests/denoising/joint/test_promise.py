"""Lesions that come and go in random series keep as much as if each frame had been denoised alone."""

import json

import numpy as np
import pytest
from scipy.ndimage import affine_transform, gaussian_filter
from scipy.spatial.transform import Rotation

from petdenoise.cli import main
from petdenoise.denoising.joint.motion import Motion
from petdenoise.denoising.model import load_model
from petdenoise.denoising.record import read_record
from petdenoise.denoising.series import denoise_scan
from petdenoise.denoising.volume import denoise_volume
from petdenoise.errors import InputError
from petdenoise.measures.blocks import binned
from petdenoise.scans import Scan, read_scan, write_scan
from petdenoise.scans.geometry.orientation import as_axial, axial_affine
from petdenoise.simulation.dynamic.trials import Trial

SPACING, AFFINE = (4.0, 4.0, 4.0), axial_affine((4.0, 4.0, 4.0))
Z, Y, X = np.indices((28, 48, 56))
BODY = np.hypot((Y - 24) / 17, (X - 28) / 21) < 1
ORGANS = 1.5 * (np.hypot(np.hypot(Y - 22, X - 18), Z - 9) < 8) - 0.7 * (np.hypot(np.hypot(Y - 26, X - 37), Z - 20) < 7)
TORSO = gaussian_filter(BODY * (1 + ORGANS), 0.7).astype(np.float32)


@pytest.fixture(scope="module")
def model():
    return load_model()


def keeps_the_promise(anatomy, spacing, count, seed, model):
    trial = Trial.draw(anatomy, spacing, count, np.random.default_rng([count, seed]))
    scan = Scan(trial.raw, axial_affine(spacing))
    alone, joint = (denoise_scan(scan, model, frames=how).scan.voxels for how in ("alone", "together"))
    assert not joint[trial.healthy == 0].any()
    alone, joint = trial.scores(alone), trial.scores(joint)
    assert (joint.rises > np.minimum(alone.rises, 1) - 0.05)[trial.shows].all()
    # What a frame alone has in the place of absent lesions is noise. Of many frames, one may pass 10% by chance.
    assert (joint.rises < np.maximum(alone.rises, 0) + (0.1 if count < 12 else 0.15))[~trial.shows].all()
    assert (joint.errors < trial.scores(trial.raw).errors).all()


@pytest.mark.parametrize(("count", "seed"), [(2, 0), (2, 1), (2, 2), (3, 0), (4, 0), (6, 0), (6, 1), (12, 0), (30, 0)])
def test_random_series(model, count, seed):
    keeps_the_promise(TORSO, SPACING, count, seed, model)


@pytest.mark.parametrize("count", [2, 5])
def test_random_series_of_a_real_brain(model, shared_data, count):
    scan = read_scan(shared_data / "amyloid_brain")
    voxels, spacing = as_axial(scan.voxels, scan.affine)
    voxels = np.pad(binned(voxels, (2, 2, 2)), [(4, 4), (0, 0), (0, 0)])
    keeps_the_promise(gaussian_filter(voxels, 0.5), tuple(2 * each for each in spacing), count, 0, model)


def noisy(frames, noise=0.25, seed=0):
    counts = 0.14 / noise**2
    drawn = np.random.default_rng(seed).poisson(counts * (np.maximum(frames, 0) + 0.01)) / counts
    return gaussian_filter(drawn, (0, 0.55, 0.55, 0.55)).astype(np.float32)


@pytest.mark.parametrize("seed", range(4))
def test_a_shift_and_a_turn_are_found_and_a_still_patient_has_none(seed):
    rng, pose = np.random.default_rng(seed), np.eye(4)
    pose[:3, :3] = Rotation.from_rotvec(rng.uniform(-4, 4, 3), degrees=True).as_matrix()
    centre, direction = np.array([56, 96, 112]), rng.normal(size=3)
    pose[:3, 3] = centre - pose[:3, :3] @ centre + 25 * (seed + 1) / 4 * direction / np.linalg.norm(direction)
    back = np.linalg.inv(pose)
    moved = affine_transform(TORSO, back[:3, :3], back[:3, 3] / 4, mode="nearest")
    motion = Motion.of(noisy([TORSO, 2 * TORSO, 3 * moved, 2 * TORSO**1.5, 0 * TORSO]), (1, 1, 1), SPACING)
    places = np.vstack([4 * np.argwhere(BODY).T, np.ones(BODY.sum())])
    misses = np.linalg.norm((motion.poses[:4] - [np.eye(4), np.eye(4), pose, np.eye(4)]) @ places, axis=1).mean(axis=1)
    assert (misses < [1e-6, 1e-6, 1.5, 1]).all()
    assert motion.known.tolist() == [True] * 4 + [False]


SHARP = BODY * (1 + (np.hypot(Y - 32, X - 28) < 5) + (X // 6 % 2)) + np.random.default_rng(0).normal(
    0, 0.02, BODY.shape
)


@pytest.mark.parametrize("other", [1000 * SHARP - 1000, 1000 * SHARP, abs(SHARP)], ids=["ct", "shifted ct", "mr"])
@pytest.mark.parametrize("frames", ["together", "alone"])
def test_pet_stacked_with_ct_or_mr_is_refused(other, frames):
    with pytest.raises(InputError, match="fourth axis that is not time"):
        denoise_scan(Scan(np.stack([noisy([TORSO])[0], other]).astype(np.float32), AFFINE), "identity", frames=frames)


def test_frames_that_differ_much_are_no_stack(tmp_path):
    doses = np.concatenate([noisy([TORSO], 0.1), noisy([TORSO], 0.6), 0 * TORSO[np.newaxis]])
    denoise_scan(Scan(doses, AFFINE), "identity")
    write_scan(Scan(noisy([TORSO] * 2) * np.float32([1, 100]).reshape(2, 1, 1, 1), AFFINE), tmp_path / "timed.nii")
    (tmp_path / "timed.json").write_text(json.dumps({"FrameTimesStart": [0, 10]}))
    denoise_scan(read_scan(tmp_path / "timed.nii"), "identity")


def test_frames_alone_are_each_the_static_result(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    raw = noisy([TORSO] * 3)
    raw[0] = 30 * (np.random.default_rng(1).random(TORSO.shape) < 1e-3)
    write_scan(Scan(raw, AFFINE), "scan.nii")
    assert main(["denoise", "scan.nii", "out.nii", "--frames", "alone"]) == 0
    assert "too few counts alone: frames 1" in capsys.readouterr().out
    result = read_scan("out.nii").voxels
    np.testing.assert_allclose(result, [raw[0], *(denoise_volume(each, AFFINE, model) for each in raw[1:])], atol=1e-4)
    assert read_record(tmp_path / "out.nii")["settings"]["frames"] == "alone"
    assert main(["denoise", "scan.nii", "out.nii"]) == 1
    with pytest.raises(InputError, match="together or alone"):
        denoise_scan(Scan(raw, AFFINE), model, frames="each")
