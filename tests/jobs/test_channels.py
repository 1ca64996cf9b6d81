"""A model with a CT or MR channel, on whole cohorts."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from monai.bundle import ConfigParser

from evaluation.scenes import AFFINE, save, save_dicom
from petdenoise.cli import main
from petdenoise.denoising import model
from petdenoise.errors import InputError
from petdenoise.jobs import batch
from petdenoise.jobs.batch import denoise_path
from petdenoise.resources import CONFIGS
from petdenoise.scans import read_scan
from petdenoise.training.run.settings import run_config

PET = np.full((10, 12, 12), 1000, np.float32)


def anatomy(number):
    """Tissue, with air in the slice of that number."""
    voxels = np.full_like(PET, 40)
    voxels[number] = -1000
    return voxels


def taking(kind):
    """A model that raises the PET by 1% where its further image shows air."""
    description = replace(model.IDENTITY.description, channels=["pet", kind])
    return replace(model.IDENTITY, description=description, predict=lambda tile, _: tile[0] + 0.01 * (tile[1] < 0))


def whose(result, first=0):
    """The number of the image that a result was made with. Slices before `first` lie beyond that image."""
    return first + int(read_scan(result).voxels[first:].mean(axis=(1, 2)).argmax())


def cohort(folder, pets, images):
    for name in pets:
        save(folder / f"{name}.nii", PET)
    for name, number in images.items():
        save(folder / f"{name}.nii", anatomy(number))


def ct_series(folder, number, patient, study):
    for path in save_dicom(folder, anatomy(number), patient).iterdir():
        image = pydicom.dcmread(path)
        image.Modality, image.StudyInstanceUID, image.SeriesInstanceUID = "CT", study, f"1.2.{number}"
        image.SOPClassUID = image.file_meta.MediaStorageSOPClassUID = pydicom.uid.CTImageStorage
        image.save_as(path)


def pet_series(folder, patient, study):
    for path in save_dicom(folder, PET, patient, folder.name).iterdir():
        image = pydicom.dcmread(path)
        image.StudyInstanceUID = study
        image.save_as(path)


@pytest.fixture
def pairs(tmp_path, monkeypatch):
    """Two patients in `low` and `ct`, and a model that takes CT in place of any other."""
    cohort(tmp_path, ["low/p1", "low/p2"], {"ct/p1": 1, "ct/p2": 2})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(batch, "load_model", lambda *_: taking("ct"))
    monkeypatch.setattr(model, "load_model", lambda **_: taking("ct"))
    return tmp_path


@pytest.mark.parametrize(
    ("kind", "folder", "pets", "images"),
    [
        ("ct", "ct", {"p1": 1, "p10": 2}, {"ct/p10": 2, "ct/p1": 1, "ct/p3": 3}),
        ("ct", "ct", {"p1_5pct": 1, "p1_25pct": 1, "p2_5pct": 2}, {"ct/p1_ct": 1, "ct/p2_ct": 2}),
        ("ct", "ct", {"p1_low": 1, "p2_low": 2}, {"ct/p1_low": 1, "ct/p2_low": 2}),
        ("ct", "in", {"a/pet": 1, "b/pet": 2}, {"in/a/ct": 1, "in/b/ct": 2, "in/a/mask": 3}),
        (
            "t1",
            "in",
            {"sub-1/pet/sub-1_trc-pib_pet": 1, "sub-2/pet/sub-2_trc-pib_pet": 2},
            {"in/sub-1/anat/sub-1_T1w": 1, "in/sub-2/anat/sub-2_T1w": 2, "in/sub-1/anat/sub-1_T2w": 3},
        ),
    ],
)
def test_each_scan_of_a_batch_gets_its_own_image(kind, folder, pets, images, tmp_path):
    cohort(tmp_path, [f"in/{name}" for name in pets], images)
    assert not denoise_path(tmp_path / "in", tmp_path / "out", taking(kind), extras={kind: tmp_path / folder}).errors
    assert {name: whose(tmp_path / "out" / f"{name}.nii") for name in pets} == pets


@pytest.mark.parametrize(
    ("pets", "images", "written", "message"),
    [
        (["p1", "p2"], ["p1"], ["p1"], "no ct image of its own"),
        (["p1"], ["p2"], [], "no ct image of its own"),
        (["p1", "p2"], ["p1", "p2_a", "p2_b"], ["p1"], "matches 2 ct images"),
        (["ann_1", "ann_2"], ["bob_1", "bob_2"], [], "no ct image of its own"),
        (["lee", "lee_2"], ["lee_2"], ["lee_2"], "no ct image of its own"),
        (["lee", "lee_2"], ["lee"], ["lee"], "no ct image of its own"),
        (["site/p1"], ["site/p2"], [], "no ct image of its own"),
    ],
)
def test_a_scan_never_gets_another_patients_image(pets, images, written, message, tmp_path):
    cohort(tmp_path, [f"in/{name}" for name in pets], {f"ct/{name}": 1 for name in images})
    run = denoise_path(tmp_path / "in", tmp_path / "out", taking("ct"), extras={"ct": tmp_path / "ct"})
    assert [path.stem for path in tmp_path.glob("out/**/*.nii")] == written
    assert [message in str(error) for error in run.errors] == [True] * (len(pets) - len(written))


def test_series_pair_by_their_headers_before_their_names(tmp_path):
    for name, patient, study in [("a", "ANN", "1.1"), ("b", "ANN", "1.2"), ("c", "CY", "1.3"), ("d", "ANN", "1.4")]:
        pet_series(tmp_path / "in" / name, patient, study)
    for number, (name, patient, study) in enumerate([("b", "ANN", "1.1"), ("a", "ANN", "1.2"), ("c", "DI", "1.5")], 1):
        ct_series(tmp_path / "ct" / name, number, patient, study)
    for _ in range(2):
        run = denoise_path(tmp_path / "in", tmp_path / "out", taking("ct"), extras={"ct": tmp_path / "ct"})
        assert {path.name: whose(path) for path in tmp_path.glob("out/[a-d]")} == {"a": 1, "b": 2}
        assert [error.cause[:15] for error in run.errors] == ["has another pat", "has no ct image"]
    assert not any(outcome.checks for outcome in run.outcomes)
    with pytest.raises(InputError, match="another patient ID"):
        denoise_path(tmp_path / "in" / "a", tmp_path / "one", taking("ct"), extras={"ct": tmp_path / "ct" / "c"})


@pytest.mark.parametrize(("voxels", "shift"), [(anatomy(5), 0), (anatomy(2), 3)], ids=["values", "place"])
def test_a_changed_ct_is_not_already_done(voxels, shift, pairs, capsys):
    command = ["denoise", "low", "out", "--with", "ct=ct"]
    assert main(command) == main(command) == 0
    assert "0 denoised, 2 already done" in capsys.readouterr().out
    (pairs / "ct" / "p2.nii").unlink()
    save(pairs / "ct" / "p2.nii", voxels, AFFINE @ (np.eye(4) + shift * np.eye(4, k=3)))
    assert main(command) == 0
    assert "1 denoised, 1 already done" in capsys.readouterr().out
    assert whose("out/p2.nii", first=shift) == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "Give --with ct=PATH"),
        ("--with t1=ct", "Give --with ct=PATH"),
        ("--with ct=ct --with ct=low", "one name twice"),
        ("--with ct=nowhere", "does not exist"),
        ("--with ct=low", "holds no ct image"),
    ],
)
def test_wrong_images_give_one_error_and_no_output(options, message, pairs, capsys):
    assert main(["denoise", "low", "out", *options.split()]) == 1
    assert capsys.readouterr().err.count(message) == 1
    assert not list(pairs.glob("out/*"))


def test_one_scan_takes_any_file_or_its_own_from_a_folder(pairs):
    for output, image, expected in [("a.nii", "ct/p2.nii", 2), ("b.nii", "ct", 1)]:
        assert main(["denoise", "low/p1.nii", output, "--with", f"ct={image}"]) == 0
        assert whose(output) == expected


def test_the_bundle_and_the_command_continue_each_others_work(pairs, capsys):
    config, settings = ConfigParser.load_config_file(CONFIGS / "inference.json"), {"dataset_dir": "low", "model": "m"}
    with pytest.raises(InputError, match="--extras#ct PATH"):
        run_config(config, settings, "inference")
    run_config(config, settings | {"extras#ct": "ct"}, "inference")
    assert [whose(f"out/p{number}.nii") for number in (1, 2)] == [1, 2]
    assert main(["denoise", "low", "out", "--with", "ct=ct"]) == 0
    assert "2 already done" in capsys.readouterr().out
    shutil.copy("ct/p1.nii", "ct/p2.nii")
    run_config(config, settings | {"extras#ct": "ct"}, "inference")
    assert whose("out/p2.nii") == 1
    assert json.loads((pairs / "out" / "p2.nii.petdenoise-record.json").read_text())["source"]["with"].keys() == {"ct"}


def test_evaluation_gives_the_model_each_patients_image(pairs):
    for number in (1, 2):
        save(pairs / "full" / f"p{number}.nii", PET + 10 * (anatomy(number) < 0))
    config = ConfigParser.load_config_file(CONFIGS / "evaluate.yaml")
    with pytest.raises(InputError, match="has no ct images"):
        run_config(config, {"dataset_dir": ".", "output_dir": "report", "folders#ct": "none"}, "evaluation")
    seen = []
    spy = {"_target_": "ignite.metrics.Average", "output_transform": lambda case: seen.append(case) or 0}
    run_config(config, {"dataset_dir": ".", "output_dir": "report", "validate#key_metric#spy": spy}, "evaluation")
    assert [int(case["pred"][0, 0].mean((1, 2)).argmax()) for case in seen] == [1, 2]
