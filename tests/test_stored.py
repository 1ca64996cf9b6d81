"""What earlier releases wrote still opens. `stored/README.md` describes the samples."""

import json
import shutil
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import pytest
import torch

from pet_files import read_slices
from petdenoise.cli import main
from petdenoise.cohorts.seen import SeenPatients
from petdenoise.denoising.model import IDENTITY, load_model
from petdenoise.denoising.series import denoise_scan
from petdenoise.errors import InputError
from petdenoise.jobs.batch import denoise_path
from petdenoise.qualification.approval import read_approval
from petdenoise.qualification.patients import store
from petdenoise.qualification.patients.limits import Limits, read_limits
from petdenoise.scans import read_scan
from petdenoise.study.browser.answers import Reader, SeriesAnswer
from petdenoise.study.browser.protocol import StudyProtocol
from petdenoise.study.key import Entry, read_key
from petdenoise.training.cohort import read_roles

STORED = Path(__file__).with_name("stored")
RELEASES = ["0.1.0", "0.2.0", "0.3.0"]


def listing(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(params=RELEASES)
def batch(request, tmp_path):
    """The input and the output of a finished batch."""
    return (
        shutil.copytree(STORED / "0.1.0" / "scans", tmp_path / "scans"),
        shutil.copytree(STORED / request.param / "denoised", tmp_path / "denoised"),
    )


def finish_later(output):
    """Make the results younger than their sources, as they are where nothing was copied."""
    for path in output.rglob("*record.json"):
        later = time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime(time.time() + 3600))
        path.write_text(json.dumps(json.loads(path.read_text()) | {"finished": later}))


def written(run):
    assert not run.errors
    return [outcome.job.output for outcome in run.outcomes if outcome.checks]


def test_a_finished_batch_is_left_as_it_is(batch):
    before = listing(batch[1])
    run = denoise_path(*batch, IDENTITY)
    assert (len(run.outcomes), written(run)) == (4, [])
    assert listing(batch[1]) == before


def test_a_finished_batch_whose_sources_are_untouched_needs_no_network(batch):
    finish_later(batch[1])
    broken = replace(IDENTITY, predict=lambda *inputs: pytest.fail("the network ran"))
    assert written(denoise_path(*batch, broken)) == []


def test_a_finished_batch_is_left_though_this_release_denoises_a_little_differently(batch):
    wavy = replace(IDENTITY, predict=lambda tile, spacing: tile[0] + 0.01 * np.cos(np.pi * np.arange(tile.shape[-1])))
    assert written(denoise_path(*batch, wavy)) == []


def test_a_record_without_grain_had_none(batch):
    assert len(denoise_path(*batch, IDENTITY, grain=0.5).errors) == 4
    assert not denoise_path(*batch, IDENTITY, grain=0).errors


@pytest.mark.parametrize("older", [False, True])
@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("PatientID", "CORRECTED"),
        ("SeriesTime", "113000"),
        ("PatientWeight", 90),
        ("SeriesDescription", "PET WB 2"),
        ("PixelData", np.arange(64, dtype="<u2").tobytes()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_old_record_does_not_hide_a_correction(batch, key, value, older):
    source, output = batch
    for path in source.glob("mixed/a*"):
        image = pydicom.dcmread(path)
        setattr(image, key, value)
        image.save_as(path)
    if older:
        finish_later(output)
    folders = sorted(output.glob("mixed/*"))
    (redone,) = written(denoise_path(source, output, IDENTITY))
    assert sorted(output.glob("mixed/*")) == folders
    first, expected = read_slices(redone)[0], pydicom.dcmread(source / "mixed" / "a0.dcm")
    assert key == "PixelData" or str(first[key].value).endswith(str(expected[key].value))
    np.testing.assert_allclose(
        first.pixel_array * first.RescaleSlope, expected.pixel_array * expected.RescaleSlope, atol=0.3
    )
    assert written(denoise_path(source, output, IDENTITY)) == []


def test_an_old_record_does_not_hide_swapped_pixels_or_a_corrected_sidecar(batch):
    source, output = batch
    image = pydicom.dcmread(source / "enhanced" / "000.dcm")
    image.PixelData = image.PixelData[2:4] + image.PixelData[:2] + image.PixelData[4:]
    image.save_as(source / "enhanced" / "000.dcm")
    (source / "d.json").write_text('{"Units": "Bq/mL", "BodyWeight": 85}')
    assert written(denoise_path(source, output, IDENTITY)) == [output / "d.nii", output / "enhanced"]
    assert json.loads((output / "d.json").read_text())["BodyWeight"] == 85


@pytest.mark.parametrize("name", ["model-1", "0.1.0/run", "0.2.0/run"])
def test_a_model_gives_the_values_that_it_gave(name):
    scan = read_scan(STORED / "0.1.0" / "pairs" / "low" / "p0.nii.gz")
    result = denoise_scan(scan, load_model(STORED / name, "cpu")).scan.voxels
    assert result[4, 8, 8] == pytest.approx(790.067, abs=0.1)
    assert np.abs(result - scan.voxels).mean() == pytest.approx(13.992, rel=0.01)


@pytest.mark.parametrize(("release", "value", "change"), [("0.3.0", 1275.45, 353.41), ("0.4.0", 1275.10, 353.37)])
def test_a_network_alone_gives_the_values_that_it_gave(release, value, change):
    scan = read_scan(STORED / "0.1.0" / "pairs" / "low" / "p0.nii.gz")
    result = denoise_scan(scan, load_model(STORED / release / "run", "cpu", bare=True), strict=False).scan.voxels
    assert result[4, 8, 8] == pytest.approx(value, rel=1e-4)
    assert np.abs(result - scan.voxels).mean() == pytest.approx(change, rel=1e-4)


def test_a_fine_tuned_gated_run_resumes_though_the_default_model_is_another(tmp_path, monkeypatch):
    shutil.copytree(STORED / "0.1.0" / "pairs", tmp_path / "pairs")
    record = shutil.copytree(STORED / "0.3.0" / "run", tmp_path / "run") / "run.json"
    stored = json.loads(record.read_bytes())
    stored["config"] |= {"finetune": True, "rehearsal_share": 0}
    stored["config"]["augmentations"][1]["shut"] = 0.2
    record.write_text(json.dumps(stored))
    monkeypatch.chdir(tmp_path)
    assert main(["train", "--method", "run/run.json", "--epochs", "2"]) == 0
    assert load_model("run", "cpu").description.network["_target_"] == "petdenoise.GatedUNet"


@pytest.mark.parametrize("release", [*RELEASES, "0.4.0"])
def test_a_run_resumes_with_its_split(release, tmp_path, monkeypatch):
    shutil.copytree(STORED / "0.1.0" / "pairs", tmp_path / "pairs")
    run = shutil.copytree(STORED / release / "run", tmp_path / "run")
    monkeypatch.chdir(tmp_path)
    assert main(["train", "--method", "run/run.json", "--epochs", "2"]) == 0
    assert torch.load(run / "checkpoint.pt")["epoch"] == 2
    assert read_roles(run) == read_roles(STORED / release / "run")
    assert sorted(read_roles(run).values()) == ["training", "training", "validation"]


@pytest.mark.parametrize(
    ("release", "count", "last", "arm"), [("0.1.0", 5, "ZMXV2-003", "Reference"), ("0.3.0", 7, "LTJM2-004", "Denoised")]
)
def test_a_study_key_opens(release, count, last, arm):
    entries = read_key(STORED / release / "key.csv")
    assert len(entries) == count
    assert entries[-1] == Entry(series=last, round=2, case=2, scan="p1", arm=arm, repeat=True)


def test_a_qualification_opens():
    folder = STORED / "0.3.0" / "qualification"
    settings = json.loads((folder / "settings.json").read_bytes())
    with pytest.raises(InputError, match="holds a run with another model: identity, not other"):
        store.Store(folder, settings | {"model": "other"})
    assert read_limits(folder / "limits.yaml") == Limits()
    measurement = store.load(*(folder / "measurements").iterdir())
    assert measurement.scores["Raw"].found == [True] * 4
    assert measurement.scores["Raw"].liver_noise == pytest.approx(13.70, abs=0.01)
    assert measurement.views.keys() == measurement.scores.keys()


def test_an_approval_and_a_run_s_patients_open():
    approval = read_approval(STORED / "0.4.0" / "approval.json")
    assert [(each.tracer, each.weight_kg, each.lowest_dose) for each in approval.protocols] == [("fdg", (70, 73), 1)]
    assert len(SeenPatients.by_model(STORED / "0.4.0" / "run" / "models").hashes) == 3


def test_a_reader_goes_on_with_the_answer_that_they_had_begun(tmp_path):
    answers = shutil.copytree(STORED / "0.4.0" / "answers", tmp_path / "answers")
    protocol, sheet = StudyProtocol.of(tmp_path), (answers / "reader_1.csv").read_bytes()
    reader = Reader("reader_1", tmp_path, [[Path(f"LTJM1-00{number}") for number in (1, 2, 3)]], protocol)
    assert reader.resume() == "1 of 3 read in round 1" and (answers / "reader_1.csv").read_bytes() == sheet
    assert reader.open().answer == SeriesAnswer(quality=2, notes="Look again")
    assert protocol.secrets["reader_1"] == "ee546a01d9c046eb583985f01d8e68df"
