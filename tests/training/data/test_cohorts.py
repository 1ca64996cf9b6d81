"""Cohorts as researchers have them: no patient on both sides, no test row or low dose trained on."""

import json
import logging
import shutil

import numpy as np
import pytest
from monai.bundle import ConfigParser

from petdenoise.cohorts.case import group_by_patient
from petdenoise.cohorts.sources import find_paired_cases
from petdenoise.errors import InputError
from petdenoise.evaluation.request import Request, find_cases
from petdenoise.scans import Scan
from petdenoise.simulation.cohort import Phantoms
from petdenoise.training.cohort import Cohort, read_roles
from petdenoise.training.data.checks import checked_cases
from petdenoise.training.data.duplicates import Thumbnail, find_twins
from petdenoise.training.run.folds import Cases
from petdenoise.training.run.settings import read_config
from training.toys import AFFINE, pair, train, write


def patients(cases):
    return [[cases[index].name for index in group] for group in group_by_patient(cases)]


def roles(source, fold=None, folds=2):
    cases = checked_cases(source)
    return Cohort(cases=cases, cache_dir="unused", fold=fold, folds=folds).roles


def noisier(low, seed=0):
    return (np.random.default_rng(seed).poisson(low / 400) * 400).astype(np.float32)


@pytest.fixture
def table(toy_cohort, tmp_path):
    """Writes a table of the toy pairs, with one more cell in each row."""

    for kind in ("low", "full"):
        (tmp_path / kind).symlink_to(toy_cohort / kind)

    def written(column, cells):
        rows = [f"{cell},low/p{n}.nii.gz,full/p{n}.nii.gz" for n, cell in enumerate(cells)]
        (tmp_path / "table.csv").write_text("\n".join([f"{column},low,full", *rows]), encoding="utf-8")
        return tmp_path / "table.csv"

    return written


@pytest.mark.parametrize("column", ["patient", "PatientID", "participant_id", "Subject No.", "Patient\xa0ID", "ID"])
def test_the_patient_column_has_many_spellings(table, column):
    assert group_by_patient(checked_cases(table(column, ["A 1", "a\xa01", "B"]))) == [[0, 1], [2]]


def test_merged_cells_belong_to_the_row_above(table, tmp_path):
    assert [len(group) for group in patients(checked_cases(table("patient", ["A", "", "B", ""])))] == [2, 2]
    with pytest.raises(InputError, match="line 2: names no patient"):
        checked_cases(table("patient", ["", "A"]))
    for number, name in enumerate("ab"):
        write(tmp_path / name, pair(number)[1], patient=name)
    (tmp_path / "dicom.csv").write_text("patient,full\nA,a\n,b")
    with pytest.raises(InputError, match="line 3: names no patient, and its scan is not of the one above"):
        checked_cases(tmp_path / "dicom.csv", dose=0.5)


@pytest.mark.parametrize(
    "text",
    [
        "patient,dose,low,full\nA,25%,x.nii,a.nii\n,0.1,y.nii,",
        "Subject;DRF;Low path;Full path\nA;4;x.nii;a.nii\nA;10;y.nii;a.nii",
        "patient,Full_dose,1-4 dose,D10,half life\nA,a.nii,x.nii,y.nii,110 min",
    ],
)
def test_a_table_names_the_doses(text, tmp_path):
    low, full = pair(0)
    for name, voxels in {"a": full, "x": low, "y": noisier(low)}.items():
        write(tmp_path / f"{name}.nii", voxels)
    (tmp_path / "cohort.csv").write_text(text)
    found = {case.name: case.images["low"].path.stem for case in checked_cases(tmp_path)}
    assert found == {"a_25pct": "x", "a_10pct": "y"}
    write(tmp_path / "results" / "a_10pct.nii", full)
    listed = tmp_path / "cohort.csv"
    (case,) = find_cases(Request(reference=listed, low=listed, methods={"AI": tmp_path / "results"}))
    assert (case.dose, case.images["low"].path.stem) == ("10pct", "y")


def test_a_split_column_is_kept(table):
    cells = ["Train", "test", "training", "VAL", "train", "Test"]
    assert roles(table("Split", cells)) == ["training", "test", "training", "validation", "training", "test"]
    for fold in (0, 1):
        found = roles(table("Split", cells), fold)
        assert [found[1], found[3], found[5]] == ["test", "validation", "test"]
        assert {found[0], found[2], found[4]} == {"training", "held_out"}
    assert sorted(roles(table("Group", ["train", "test", "train"]))) == ["test", "training", "validation"]


def test_a_fold_column_is_kept(table):
    assert [role == "held_out" for role in roles(table("fold", "221121"), 0)] == [False, False, True, True, False, True]
    with pytest.raises(InputError, match="the table has 2 folds"):
        roles(table("fold", "221121"), 0, folds=3)


@pytest.mark.parametrize(
    ("column", "cells", "message"),
    [
        ("patient,split", ["A,train", "A,test"], "same patient as .* but in another split"),
        ("split", ["train", "", "test"], "is in no split"),
        ("split", ["train", "maybe"], "line 3: 'split' holds an unknown value"),
        ("split", ["test", "test"], "holds 0 patients to train on"),
    ],
)
def test_a_doubtful_split_is_refused(table, column, cells, message):
    with pytest.raises(InputError, match=message):
        roles(table(column, cells))


def test_lists_and_folders_fix_the_split_too(tmp_path):
    sections = ["training", "validation", "test"]
    for number, section in enumerate(sections):
        for kind, voxels in zip(("low", "full"), pair(number), strict=True):
            write(tmp_path / "sorted" / section / kind / f"p{number}.nii", voxels)
            write(tmp_path / "flat" / kind / f"p{number}.nii", voxels)
    assert roles(tmp_path / "sorted") == sorted(sections)
    pairs = [[{"image": f"flat/low/p{n}.nii", "label": f"flat/full/p{n}.nii"}] for n in range(3)]
    entries = dict(zip(sections, pairs, strict=True))
    (tmp_path / "list.json").write_text(json.dumps(entries))
    assert roles(tmp_path / "list.json") == sections
    (tmp_path / "flat" / "split.csv").write_text("PatientID,split\nP2,train\np1,val\np0,test")
    assert roles(tmp_path / "flat") == sections[::-1]
    (tmp_path / "flat" / "split.csv").write_text("patient,split\np9,test")
    with pytest.raises(InputError, match="line 2: names nobody"):
        roles(tmp_path / "flat")


@pytest.mark.parametrize(
    ("full", "lows"),
    [
        ("Subject_1-6/0112_{}/Full_dose", ["Subject_1-6/0112_{}/1-20 dose", "Subject_1-6/0112_{}/1-100 dose"]),
        ("PART1/ANO_{}/2.886 x 600 WB NORMAL", ["PART1/ANO_{}/2.886 x 600 WB D4", "PART1/ANO_{}/2.886 x 600 WB D10"]),
        ("sub-{0}/pet/sub-{0}_rec-acstat_pet.nii", [f"sub-{{0}}/pet/sub-{{0}}_rec-acstat{n}_pet.nii" for n in (25, 5)]),
        ("p0{}.nii", ["p0{}_quarter.nii", "p0{}_ld.nii"]),
        ("full/p{}.nii", ["low/p{}_1.nii", "low/p{}_2.nii"]),
    ],
)
def test_low_doses_are_no_targets_and_their_results_pair_again(full, lows, tmp_path, caplog):
    data, suffix = tmp_path / "data", ".nii" * full.endswith(".nii")
    for number in (1, 2):
        low, target = pair(number)
        for pattern, voxels in zip((full, *lows), (target, low, noisier(low)), strict=True):
            write(data / pattern.format(number), voxels, patient=None if suffix else f"Secret{number}")
    logger = logging.getLogger("petdenoise.training.data.checks")
    logger.addHandler(caplog.handler)
    with caplog.at_level(logging.INFO, logger.name):
        cases = checked_cases(data, dose=0.25)
    logger.removeHandler(caplog.handler)
    assert "Found 2 patients, with 2 full-dose scans and 4 low-dose scans" in caplog.text
    assert "Secret" not in caplog.text
    expected = {(data / full.format(n), data / low.format(n)) for n in (1, 2) for low in lows}
    assert {(case.images["full"].path, case.images["low"].path) for case in cases} == expected

    for case in cases:
        write(tmp_path / "results" / f"{case.name}.nii", low)
    paired = find_cases(Request(reference=data, low=data, methods={"AI": tmp_path / "results"}))
    found = {case.results["AI"].path.stem: (case.full.path, case.images["low"].path) for case in paired}
    assert found == {case.name: (case.images["full"].path, case.images["low"].path) for case in cases}


def test_numbered_reconstructions_alone_are_no_doses(tmp_path):
    for number in (1, 2):
        write(tmp_path / f"sub-{number}_rec-osem3_pet.nii", pair(number)[1])
    assert [list(case.images) for case in checked_cases(tmp_path, dose=0.5)] == [["full"], ["full"]]
    paired = find_cases(Request(reference=tmp_path, methods={"AI": tmp_path}))
    assert [(case.results["AI"].path, case.dose) for case in paired] == [(case.full.path, "") for case in paired]


def test_the_images_show_twins_that_the_names_hide(tmp_path):
    truth = pair(0)[1]
    for name, voxels in {"a": noisier(truth, 1), "b": noisier(truth, 2), "c": pair(1)[1]}.items():
        write(tmp_path / f"{name}.nii", voxels)
    assert patients(checked_cases(tmp_path, dose=0.5)) == [["a", "b"], ["c"]]
    (tmp_path / "table.csv").write_text("patient,full\n1,a.nii\n2,b.nii")
    assert patients(checked_cases(tmp_path / "table.csv", dose=0.5)) == [["a"], ["b"]]
    write(tmp_path / "d.nii", pair(1)[0])
    with pytest.raises(InputError, match=r"d\.nii: shows the anatomy of .*c\.nii with much more noise"):
        checked_cases(tmp_path, dose=0.5)


def test_subjects_from_one_template_are_no_twins(tmp_path):
    Phantoms(anatomy="amyloid", count=3, dose=0.25, spacing=(8, 8, 8)).write(tmp_path / "brains", ".nii")
    assert len(patients(checked_cases(tmp_path / "brains" / "full", dose=0.5))) == 3
    truth = pair(0)[1]
    with_lesion = truth.copy()
    with_lesion[5:9, 20:24, 20:24] *= 3
    thumbnails = [Thumbnail.of(Scan(noisier(each, n), AFFINE)) for n, each in enumerate([truth, with_lesion, truth])]
    assert list(find_twins(thumbnails)) == [(0, 2)]


def test_only_the_split_seed_changes_the_split(toy_cohort, tmp_path):
    cases = Cases(find_paired_cases(toy_cohort, []))

    def recorded(seed, split_seed):
        settings = {"cases": cases, "cache_dir": str(tmp_path), "seed": seed, "split_seed": split_seed, "fold": 0}
        ConfigParser(read_config() | settings).get_parsed_content("cohort").record(tmp_path)
        return read_roles(tmp_path)

    assert recorded(0, 0) == recorded(1, 0) == recorded(2, 0) != recorded(0, 1)


def test_an_older_run_keeps_its_split_and_a_changed_split_is_refused(table, tmp_path):
    source = table("split", ["train", "val", "test"])
    source.write_text(source.read_text() + "\n" + source.read_text().splitlines()[1])
    cohort = Cohort(cases=checked_cases(source), cache_dir=tmp_path)
    first, second, third, _ = (case.scan for case in cohort.cases)
    rows = [f"{first},validation", f"{second},training", f"{third},training", f"{first}~2,validation"]
    (tmp_path / "checkpoint.pt").touch()
    (tmp_path / "split.csv").write_text("\n".join(["case,role", *rows]))
    cohort.record(tmp_path)
    assert cohort.roles == ["validation", "training", "training", "validation"]
    (tmp_path / "split.csv").write_text("\n".join(["case,role,patient", *(f"{row},1" for row in rows)]))
    with pytest.raises(InputError, match="began with another split"):
        Cohort(cases=cohort.cases, cache_dir=tmp_path).record(tmp_path)


def test_a_run_denoises_its_test_rows_at_each_dose(toy_cohort, tmp_path):
    data = tmp_path / "data"
    for number in range(3):
        for kind, name in {"full": "Full_dose", "low": "1-4 dose"}.items():
            (data / f"p{number}").mkdir(parents=True, exist_ok=True)
            shutil.copy(toy_cohort / kind / f"p{number}.nii.gz", data / f"p{number}" / f"{name}.nii.gz")
    write(data / "p2" / "1-10 dose.nii.gz", noisier(pair(2)[0]))
    (data / "split.csv").write_text("patient,split\np0,val\np1,train\np2,test")
    train(tmp_path / "run", data, max_epochs=1, seed=5)
    expected = {"p0": "validation", "p1": "training", "p2_10pct": "test", "p2_25pct": "test"}
    assert read_roles(tmp_path / "run") == expected
    paired = find_cases(Request(reference=data, low=data, methods={"AI": tmp_path / "run" / "held_out"}, subset=True))
    assert [(case.name, case.dose) for case in paired] == [("p2/Full_dose", "10pct"), ("p2/Full_dose", "25pct")]


def test_a_tables_patients_reach_evaluation(table):
    source = table("patient", ["A", "B", "A"])
    first, second, third = find_cases(Request(reference=source, methods={"AI": source}))
    assert first.patient == third.patient != second.patient


def test_each_dose_has_its_validation_loss(table, tmp_path):
    source = table("dose,split", ["25%,train", "25%,val", "5%,val", "5%,val"])
    metrics = train(tmp_path / "run", source).get_parsed_content("validate#evaluator").state.metrics
    assert metrics["val_loss_5pct"] != metrics["val_loss_25pct"]
    assert float(metrics["val_loss"]) == pytest.approx((2 * metrics["val_loss_5pct"] + metrics["val_loss_25pct"]) / 3)
