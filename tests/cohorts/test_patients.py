"""Training, evaluation and qualification count the same patients."""

import pydicom
import pytest

from evaluation.scenes import save, save_dicom, torso
from petdenoise.cohorts.case import with_numbers
from petdenoise.cohorts.sources import find_paired_cases
from petdenoise.errors import InputError
from petdenoise.evaluation.request import Request, find_cases
from petdenoise.qualification.examinations import find_examinations


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        ({"p1/first": None, "p1/second": None, "p2/first": None}, [1, 1, 2]),
        ({"p02_visit1": None, "p02_visit2": None, "p03_visit1": None}, [1, 1, 2]),
        ({"a": "X", "b": "Y", "c": "X"}, [1, 2, 1]),
        ({"p1/first": "X", "p1/second": "Y", "p2/first": "Z"}, [1, 1, 2]),
        ({"export/a": "X", "export/b": "Y", "export/c": "Z"}, [1, 2, 3]),
    ],
    ids=["by folder", "visits", "by ID", "by folder though the IDs differ", "one folder for all"],
)
def test_one_rule_for_the_same_patient(ids, expected, tmp_path):
    for seed, (name, patient) in enumerate(ids.items()):
        voxels = 1000 * torso(seed=seed)[:8].clip(0)
        if patient is None:
            save(tmp_path / f"{name}.nii", voxels)
        else:
            for path in save_dicom(tmp_path / name, voxels, patient, name).iterdir():
                image = pydicom.dcmread(path)
                image.StudyInstanceUID = f"1.2.{seed + 1}"
                image.save_as(path)
    trained = with_numbers(find_paired_cases(tmp_path, []))
    evaluated = find_cases(Request(reference=tmp_path, methods={"A": tmp_path}))
    for cases in (trained, evaluated, find_examinations(tmp_path)):
        assert [case.patient for case in sorted(cases, key=lambda case: case.full.path)] == expected


def test_a_blank_split_is_not_taken_for_none(tmp_path):
    save(tmp_path / "p1.nii", torso()[:8])
    (tmp_path / "split.csv").write_text("patient,split\np1,")
    with pytest.raises(InputError, match="gives no patient a split"):
        find_paired_cases(tmp_path, [])
