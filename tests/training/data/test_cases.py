"""Finding, checking, splitting and loading a site's scans."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from petdenoise.cohorts.case import CaseFiles, group_by_patient
from petdenoise.errors import InputError
from petdenoise.training.cohort import Cohort
from petdenoise.training.data.checks import checked_cases
from petdenoise.training.loading import Sample
from petdenoise.training.split import assign_roles
from training.toys import AFFINE, SHAPE, pair, write


def paths(cases, root):
    return [{kind: files.path.relative_to(root).as_posix() for kind, files in case.images.items()} for case in cases]


def tensors(case, channels=("pet",), dose=None, **more):
    return Sample(case=case, channels=channels, dose=dose, **more).tensors()


@pytest.mark.parametrize(
    ("low", "full"),
    [
        ("low/{}.nii.gz", "full/{}.nii.gz"),
        ("{}/low.nii", "{}/full.nii"),
        ("{}_low_dose.nii.gz", "{}_Full-Dose.nii.gz"),
        ("Low Dose/{}/SE3", "Standard dose/{}/SE7"),
    ],
)
def test_folders_pair_by_name(low, full, tmp_path):
    names = ["P1", "P10"]
    for seed, name in enumerate(names):
        for pattern, voxels in zip((low, full), pair(seed), strict=True):
            write(tmp_path / pattern.format(name), voxels, patient=None if ".nii" in low else f"ID{seed}")
    found = sorted(paths(checked_cases(tmp_path), tmp_path), key=str)
    assert found == sorted(({"full": full.format(name), "low": low.format(name)} for name in names), key=str)


def test_a_table_a_json_list_and_folders_give_the_same_pairs(toy_cohort, tmp_path):
    files = [[str(toy_cohort / kind / f"p{number}.nii.gz") for kind in ("low", "full")] for number in range(6)]
    rows = "".join(f"{full};{low};Positive\n\n" for low, full in files)
    (tmp_path / "a.csv").write_text(f"My cohort\n\nFull dose;Low-Dose;Amyloid\n{rows}", encoding="utf-8-sig")
    (tmp_path / "b.json").write_text(json.dumps({"training": [{"image": low, "label": full} for low, full in files]}))
    expected = [{kind: case[kind] for kind in ("low", "full")} for case in paths(checked_cases(toy_cohort), toy_cohort)]
    assert paths(checked_cases(tmp_path / "a.csv"), toy_cohort) == expected
    assert paths(checked_cases(tmp_path / "b.json"), toy_cohort) == expected
    assert [case.status for case in checked_cases(tmp_path / "a.csv")] == [1] * 6
    assert [case.status for case in checked_cases(toy_cohort)] == [0, 1, 0.5] * 2


def test_every_problem_is_reported_at_once(tmp_path):
    low, full = pair(0)
    moved = AFFINE + np.outer([5, 0, 0, 0], [0, 0, 0, 1])
    faults = {
        "unscaled": (low / 4, full, AFFINE, "0.25 times the activity"),
        "grid": (low, full, moved, "is on another grid"),
        "stranger": (pair(1)[0], full, AFFINE, "does not show the anatomy"),
        "swapped": (full, low, AFFINE, "is no noisier"),
        "holes": (low * np.nan, full, AFFINE, "holds NaN"),
        "frames": (np.stack([low, low]), full, AFFINE, "several frames"),
        "orphan": (low, None, AFFINE, "matches no full-dose"),
        "alone": (None, full, AFFINE, "has no 'low' image"),
    }
    for name, (*volumes, affine, _) in (faults | {"good": (low, full, AFFINE, "")}).items():
        for kind, voxels, grid in zip(("low", "full"), volumes, (affine, AFFINE), strict=True):
            if voxels is not None:
                write(tmp_path / kind / f"{name}.nii", voxels, grid)
    (tmp_path / "low" / "broken.nii").write_text("not an image")
    with pytest.raises(InputError) as caught:
        checked_cases(tmp_path)
    lines = [line.replace(str(tmp_path), "") for line in str(caught.value).splitlines()[1:]]
    for name, (*_, cause) in faults.items():
        assert any(f"{name}.nii" in line and cause in line for line in lines), name
    assert any("broken.nii" in line for line in lines)
    assert not any("good" in line for line in lines)


def test_a_smaller_injection_is_matched_in_suv(tmp_path):
    low, full = pair(0)
    write(tmp_path / "low" / "a", low / 4, patient="A", dose_bq=50e6)
    write(tmp_path / "full" / "a", full, patient="A", dose_bq=200e6)
    scan = tensors(checked_cases(tmp_path)[0])
    assert float(scan["label"].mean() / scan["image"].mean()) == pytest.approx(1, rel=0.01)
    assert float(scan["becquerels"]) == pytest.approx(low[low > 0].mean() / 4, rel=0.01)


def test_images_meet_in_axial_order_whatever_their_own(tmp_path):
    low, full = pair(0)
    turned = AFFINE @ np.array([[0, 0, 1, 0], [0, -1, 0, SHAPE[1] - 1], [1, 0, 0, 0], [0, 0, 0, 1]])
    write(tmp_path / "low" / "a.nii", low[:, ::-1].T.copy(), turned)
    write(tmp_path / "full" / "a.nii", full)
    write(tmp_path / "t1" / "a.nii", 7 * full.repeat(2, axis=2), AFFINE @ np.diag([1, 1, 0.5, 1]))
    scan = tensors(checked_cases(tmp_path, channels=["pet", "t1"])[0], ("pet", "t1"))
    scale = low[low > 0].mean()
    np.testing.assert_allclose(scan["image"], [low / scale, full / full.mean()], rtol=1e-4)
    np.testing.assert_allclose(scan["label"][0], full / scale, rtol=1e-4)
    assert scan["spacing"].tolist() == [3, 4, 4]


def test_a_patients_scans_stay_together(tmp_path):
    for seed, (name, patient) in enumerate([("a", "X"), ("b", "Y"), ("c", "X")]):
        write(tmp_path / name, pair(seed)[1], patient=patient)
    for seed, name in [(3, "d/visit1"), (4, "d/visit2"), (5, "e"), (5, "f"), (6, "sub-1_ses-1"), (7, "sub-1_ses-2")]:
        write(tmp_path / f"{name}.nii", pair(seed)[1])
    cases = checked_cases(tmp_path, dose=0.5)
    groups = [[cases[index].name for index in group] for group in group_by_patient(cases)]
    assert groups == [["a", "c"], ["b"], ["d_visit1", "d_visit2"], ["e", "f"], ["sub-1_ses-1", "sub-1_ses-2"]]


def stand_ins(patients):
    full = [
        SimpleNamespace(source=SimpleNamespace(dicom_text=lambda _: "", fingerprint=f"scan {n}"))
        for n in range(len(patients))
    ]
    return [CaseFiles(f"{p}_{n}", frozenset({str(p)}), {"full": full[n]}, p % 2) for n, p in enumerate(patients)]


@given(st.lists(st.integers(0, 30), max_size=40), st.integers(2, 5), st.integers(0, 99))
def test_folds_hold_out_each_patient_once(repeats, folds, seed):
    patients = [*range(5), *repeats]
    held_out = []
    for fold in range(folds):
        roles = assign_roles(stand_ins(patients), folds=folds, fold=fold, validation_share=0.1, seed=seed)
        assert set(roles) == {"training", "validation", "held_out"}
        assert len(set(zip(patients, roles, strict=True))) == len(set(patients))
        held_out += [index for index, role in enumerate(roles) if role == "held_out"]
    assert sorted(held_out) == list(range(len(patients)))


def test_lofts_split():
    roles = assign_roles(stand_ins(range(38)), folds=5, fold=0, validation_share=0.1, seed=0)
    assert [roles.count(role) for role in ("training", "validation", "held_out")] == [27, 3, 8]


def test_realisations_differ_and_the_cache_follows_the_files(tmp_path, monkeypatch):
    for seed in range(2):
        write(tmp_path / "data" / f"p{seed}.nii", pair(seed)[1])

    def scans():
        cases = checked_cases(tmp_path / "data", dose=0.25)
        return list(Cohort(cases=cases, cache_dir=tmp_path / "cache", dose=0.25, realisations=2).scans("training"))

    first, second = scans()
    noise = [(scan["image"] - scan["label"]).flatten() for scan in (first, second)]
    assert abs(np.corrcoef(noise)[0, 1]) < 0.2
    with monkeypatch.context() as patch:
        patch.setattr(Sample, "read", None)
        assert torch.equal(scans()[0]["image"], first["image"])
    for seed in range(2):
        (tmp_path / "data" / f"p{seed}.nii").unlink()
        write(tmp_path / "data" / f"p{seed}.nii", pair(seed + 2)[1])
    assert not torch.equal(scans()[0]["label"], first["label"])


def test_real_scans_with_masks(shared_data, tmp_path):
    for name in ("STS_002", "STS_003"):
        (tmp_path / name).symlink_to(shared_data / "sarcoma" / name)
    cases = checked_cases(tmp_path, dose=0.25)
    assert len(group_by_patient(cases)) == 2
    scan = tensors(cases[0], dose=0.25)
    assert scan["label"][scan["lesions"] > 0].mean() > 2 * scan["label"].mean()
    assert float(scan["image"].sum() / scan["label"].sum()) == pytest.approx(1, rel=0.03)
