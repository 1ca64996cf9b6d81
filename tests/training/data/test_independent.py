"""Halves, frames and gates: finding them, checking them, and training on them."""

import json

import numpy as np
import pytest
import torch
from scipy import ndimage

from petdenoise.cli import main
from petdenoise.cohorts.case import group_by_patient
from petdenoise.cohorts.sources import find_paired_cases
from petdenoise.errors import InputError
from petdenoise.losses.uptake import UptakeLoss
from petdenoise.measures.pairs import NoisyPair, grain_mm
from petdenoise.scans import read_scan
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.training.data.checks import checked_cases
from petdenoise.training.data.independent import other_events
from petdenoise.training.data.rehearsal import Rehearsed, collate_patches
from petdenoise.training.loading import Sample
from petdenoise.training.uptake import InsertLesions
from training import toys
from training.toys import halves, write

SPACING = (3.0, 4.0, 4.0)


def write_halves(folder, first="half1/{}", second="half2/{}", count=2, **more):
    for number in range(count):
        for name, voxels in zip((first, second), halves(number)[1:], strict=True):
            patient = {"patient": f"P{number}"} if more.get("dicom") else {}
            write(folder / (name.format(f"p{number}") + ("" if patient else ".nii")), voxels, **patient)
    return folder


def found(source, **options):
    problems = []
    cases = find_paired_cases(source, problems, **options)
    assert not problems
    return cases


@pytest.mark.parametrize(
    ("first", "second", "dicom"),
    [
        ("half1/{}", "half2/{}", False),
        ("{}_half_1", "{}_half_2", False),
        ("{}/Half A", "{}/Half B", True),
        ("first half/{}", "second half/{}", False),
        ("{}_odd", "{}_even", False),
        ("{}_frame9", "{}_frame10", False),
        ("sub-{0}/pet/sub-{0}_rec-gate1_pet", "sub-{0}/pet/sub-{0}_rec-gate2_pet", False),
    ],
)
def test_each_part_is_an_input_and_the_other_its_target(first, second, dicom, tmp_path):
    cases = found(write_halves(tmp_path, first, second, dicom=dicom))
    assert group_by_patient(cases) == [[0, 2], [1, 3]]
    assert len({case.name for case in cases}) == 4
    for one, other in ((cases[0], cases[2]), (cases[1], cases[3])):
        assert one.images["low"].path == other.images["full"].path != one.images["full"].path


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pairs.csv", "Patient ID;First half;Second half\nA;a/p0.nii;b/p0.nii\nB;a/p1.nii;b/p1.nii"),
        ("pairs.csv", "half1,half2\na/p0.nii,b/p0.nii\na/p1.nii,b/p1.nii"),
        ("pairs.json", json.dumps({"training": [{"half1": f"a/p{n}.nii", "half2": f"b/p{n}.nii"} for n in (0, 1)]})),
    ],
)
def test_a_table_lists_halves(name, text, tmp_path):
    (write_halves(tmp_path, "a/{}", "b/{}") / name).write_text(text)
    cases = checked_cases(tmp_path / name)
    assert [(case.part, case.images["low"].path.parent.name) for case in cases] == [("half1", "a"), ("half2", "b")] * 2
    assert group_by_patient(cases) == [[0, 1], [2, 3]]


def test_half_doses_beside_a_full_dose_stay_low_doses(tmp_path):
    write_halves(tmp_path, "{}_half_1", "{}_half_2", count=1)
    write(tmp_path / "p0_full.nii", halves(0)[0])
    assert [(case.part, case.dose) for case in found(tmp_path)] == [("", "50pct")] * 2


def test_the_last_frames_of_a_dynamic_scan_are_partners_unless_others_are_chosen(tmp_path):
    _, one, other = halves(0)
    write(tmp_path / "p0.nii", np.stack([one[::-1], one, 0.7 * other]))
    first, second = checked_cases(tmp_path)
    assert (first.name, second.name) == ("p0_frame2", "p0_frame3")
    np.testing.assert_array_equal(read_scan(first.images["low"]).voxels, one)
    with pytest.raises(InputError, match="does not show the anatomy of its other frame"):
        checked_cases(tmp_path, frames=[1, 3])
    with pytest.raises(InputError, match="has 3 frames"):
        checked_cases(tmp_path, frames=[3, 4])


@pytest.mark.parametrize(
    ("partner", "message"),
    [
        (lambda one, other: one, "is a copy"),
        (lambda one, other: 3 * one, "is a copy"),
        (lambda one, other: ndimage.gaussian_filter(one, 0.6), "filtered copy"),
        (lambda one, other: ndimage.gaussian_filter(one, 2), "filtered copy"),
        (lambda one, other: ndimage.median_filter(one, 3), "filtered copy"),
        (lambda one, other: (one + other) / 2, "whole scan"),
        (lambda one, other: halves(0)[0] + (one + other - 2 * halves(0)[0]) / 2**0.5, "shares its noise"),
        (lambda one, other: halves(1)[2], "does not show the anatomy"),
    ],
)
def test_a_pair_that_is_not_independent_is_refused(partner, message, tmp_path):
    _, one, other = halves(0)
    write(tmp_path / "p0_half1.nii", one)
    write(tmp_path / "p0_half2.nii", partner(one, other))
    with pytest.raises(InputError, match=message):
        checked_cases(tmp_path)


def test_a_half_beside_only_the_whole_scan_is_refused(tmp_path):
    write_halves(tmp_path, "{}_half1", "{}_full")
    with pytest.raises(InputError, match="matches no other parts"):
        checked_cases(tmp_path)


def test_unequal_frames_get_one_scale_and_their_shares_of_the_noise():
    truth, one, other = halves(0)
    pair = NoisyPair.of(one, 0.6 * (truth + (other - truth) / 2), SPACING)
    assert pair.factor == pytest.approx(1 / 0.6, rel=0.01)
    assert pair.image_share == pytest.approx(0.8, abs=0.02)
    assert pair.steady.all()


def test_a_focus_that_only_one_frame_has_teaches_nothing(tmp_path):
    _, one, other = halves(0)
    one[6:10, 16:20, 16:20] += 20_000
    write(tmp_path / "p0_gate1.nii", one)
    write(tmp_path / "p0_gate2.nii", other)
    scan = Sample(case=checked_cases(tmp_path)[0], channels=("pet",), dose=None).tensors()
    assert not scan["steady"][0, 6:10, 16:20, 16:20].any() and scan["steady"].float().mean() > 0.75


def test_the_other_events_share_no_noise_with_a_low_dose():
    rng = np.random.default_rng(0)
    full = rng.poisson(100, 100_000)
    low = rng.binomial(full, 0.25) * 4
    assert np.corrcoef(low, full)[0, 1] == pytest.approx(0.5, abs=0.01)
    assert np.corrcoef(low, other_events(low, full, 0.25))[0, 1] == pytest.approx(0, abs=0.01)


def test_the_grain_of_noise_is_the_width_of_its_filter():
    noise = blur(np.random.default_rng(0).standard_normal((40, 80, 80), np.float32), SPACING, (0, 8, 12))
    assert grain_mm(noise, SPACING) == pytest.approx([0, 8, 12], rel=0.08)


def noisy_patch():
    truth = torch.ones(1, 32, 32, 32)
    image, label = truth + 0.3 * torch.randn(2, *truth.shape, generator=torch.Generator().manual_seed(0))
    more = {"spacing": torch.full((3,), 4.0), "noise_share": torch.tensor(0.5)}
    return {"image": image, "label": label, "estimate": truth, "steady": truth} | more


def test_with_an_estimate_the_loss_is_least_at_the_truth():
    label = 1 + noisy_patch()["label"][None].sub(1).mul(3)
    levels, loss = torch.linspace(0.5, 1.1, 61), UptakeLoss(overshoot_weight=2)

    def best(**further):
        return float(min(levels, key=lambda level: loss(level * torch.ones_like(label), label, **further)))

    assert best(estimate=torch.ones_like(label)) == pytest.approx(1, abs=0.015)
    assert best() < 0.95


def test_inserted_lesions_keep_the_two_sides_independent_and_their_signal_to_noise_ratio():
    patch, insert = (
        noisy_patch(),
        InsertLesions(per_litre=0, snr=(8, 8), diameter_mm=(10, 10), strands=0, intense=0, cold=0),
    )
    results = [result for result in (insert(patch) for _ in range(30)) if result["lesions"].max() == 1]
    assert np.median([(each["estimate"] - 1).norm() / 0.3 for each in results]) == pytest.approx(8, rel=0.15)
    one, other = (
        torch.cat([(each[key] - each["estimate"])[each["estimate"] > 1.1] for each in results])
        for key in ("image", "label")
    )
    assert abs(np.corrcoef(one, other)[0, 1]) < 0.1 and other.std() > 0.31


def test_rehearsal_has_its_share_and_joins_a_batch():
    own, simulated = noisy_patch(), {key: noisy_patch()[key] for key in ("image", "label")}
    scans = Rehearsed(scans=[own] * 3, simulated=[simulated] * 2, share=0.25)
    assert np.mean(["estimate" not in scan for scan in scans]) == 0.25
    assert torch.equal(collate_patches([own, simulated])["estimate"][1], simulated["label"])


def test_a_loss_that_noise_would_bias_is_refused(tmp_path):
    l1 = {"losses": {"error": {"_target_": "petdenoise.Term", "loss": {"_target_": "torch.nn.L1Loss"}}}}
    with pytest.raises(InputError, match="losses#error: is biased against a noisy target"):
        toys.train(tmp_path / "run", write_halves(tmp_path / "data"), **l1)


def test_held_out_frames_are_scored_by_their_partners(tmp_path):
    for number, part in enumerate(("train", "val", "test")):
        write(tmp_path / "data" / part / f"p{number}.nii", np.stack(halves(number)[1:]))
    toys.train(tmp_path / "run", tmp_path / "data", max_epochs=1)
    paths = [str(tmp_path / name) for name in ("data", "run/held_out", "results")]
    assert main(["evaluate", *paths[:2], "--independent", "--subset", "--out", paths[2]]) == 0
    assert (tmp_path / "results" / "metrics.csv").read_text().count("Denoised") == 2
