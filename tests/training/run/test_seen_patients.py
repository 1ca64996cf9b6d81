"""No training patient is scored as unseen."""

import shutil

import pydicom
import pytest
from monai.bundle import ConfigParser

from evaluation.scenes import rows
from petdenoise.cli import main
from petdenoise.cohorts.seen import SeenPatients
from petdenoise.cohorts.sources import find_paired_cases
from petdenoise.errors import InputError
from petdenoise.resources import CONFIGS
from petdenoise.training.run.settings import run_config
from training.toys import pair, train, write

SEEN = "is of a patient that the model has seen in training"


def cohort(folder, seeds, tested=()):
    """The names are the same in every cohort."""
    for number, seed in enumerate(seeds):
        for kind, voxels in zip(("low", "full"), pair(seed), strict=True):
            write(folder / kind / f"p{number}.nii", voxels)
    if tested:
        lines = [f"p{number},{'test' if seed in tested else 'train'}" for number, seed in enumerate(seeds)]
        (folder / "split.csv").write_text("\n".join(["patient,split", *lines]))
    return folder


def evaluated(model, data, out):
    settings = {"model": str(model), "dataset_dir": str(data), "output_dir": str(out), "device": "cpu"}
    run_config(ConfigParser.load_config_file(CONFIGS / "evaluate.yaml"), settings, "evaluation")
    return {row["scan"] for row in rows(out / "metrics.csv")}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A run that trained on the patients 0 to 2, and has 3 for its test."""
    root = tmp_path_factory.mktemp("site")
    train(root / "run", cohort(root / "data", range(4), tested=[3]), max_epochs=1)
    return root


@pytest.mark.parametrize("older", [False, True])
def test_a_run_s_patients_cannot_be_its_child_s_folds(older, site, tmp_path):
    parent = shutil.copytree(site / "run", tmp_path / "parent", ignore=shutil.ignore_patterns("seen.json" * older))
    with pytest.raises(InputError, match=rf"{SEEN} \(3 such patients"):
        train(tmp_path / "out", site / "data", run_id="cross_validation", folds=3, finetune=str(parent))
    assert not (tmp_path / "out").exists()
    with pytest.raises(InputError, match=SEEN):
        train(tmp_path / "out", site / "data", folds=3, fold=0, finetune=str(parent))


def test_a_child_inherits_its_parent_s_patients_and_not_their_names(site, tmp_path):
    other = cohort(tmp_path / "other", [10, 11, 12], tested=[10])
    train(tmp_path / "child", other, max_epochs=1, finetune=str(site / "run"))
    with pytest.raises(InputError, match=rf"p2\.nii: {SEEN}"):
        train(tmp_path / "out", cohort(tmp_path / "third", [20, 21, 1], tested=[1]), finetune=str(tmp_path / "child"))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("table", ["split.csv", "cohort.csv"])
def test_the_bundle_evaluates_the_test_split_alone(table, site, tmp_path):
    data = cohort(tmp_path / "data", range(4))
    lines = [f"p{n},low/p{n}.nii,full/p{n}.nii,{'test' if n == 3 else 'train'}" for n in range(4)]
    (data / table).write_text("\n".join(["patient,low,full,split", *lines]))
    assert evaluated(site / "run", data, tmp_path / "out") == {"p3"}
    assert "test split" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_without_a_split_they_are_refused_by_evaluate_and_qualify(site, tmp_path, capsys):
    data = cohort(tmp_path / "data", [30, 2])
    with pytest.raises(InputError, match=rf"p1\.nii: {SEEN}"):
        evaluated(site / "run", data, tmp_path / "out")
    words = ["qualify", "patients", data / "full", "--model", site / "run", "--out", tmp_path / "out"]
    assert main(list(map(str, words))) == 1
    assert SEEN in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_another_visit_is_known_by_an_id_that_is_not_stored(tmp_path):
    for seed, (folder, patient) in enumerate({"first": "MRN4711", "again": "MRN4711", "other": "MRN4712"}.items()):
        write(tmp_path / folder / "scan", pair(seed)[1], patient=patient, series_number=seed + 1)
        for path in (tmp_path / folder / "scan").iterdir():
            image = pydicom.dcmread(path)
            image.Manufacturer = "A scanner's maker"
            image.save_as(path)
    first, again, other = (find_paired_cases(tmp_path / folder, []) for folder in ("first", "again", "other"))
    SeenPatients().with_cases(first).save(tmp_path)
    assert "MRN" not in (tmp_path / "seen.json").read_text()
    seen = SeenPatients.by_model(tmp_path / "models")
    seen.require_none(other, other, "")
    with pytest.raises(InputError, match=SEEN):
        seen.require_none(again, again, "")
