"""Both tests with a model that takes CT."""

import shutil
from dataclasses import replace

import pytest
from scipy import stats

from evaluation.scenes import AFFINE, save
from petdenoise.denoising import model
from petdenoise.qualification.patients import run
from petdenoise.qualification.phantom import run as phantom_run
from qualification import test_patients, test_phantom


@pytest.fixture
def seen(monkeypatch):
    """The rank correlation of PET and CT in the tissue of each tile that the model is given."""
    found = []

    def predict(tile, spacing):
        found.append(stats.spearmanr(*tile.reshape(2, -1)[:, tile.min(axis=0).ravel() > 0.5]).statistic)
        return tile[0].copy()

    description = replace(model.IDENTITY.description, channels=["pet", "ct"])
    guided = replace(model.IDENTITY, description=description, predict=predict)
    monkeypatch.setattr(model, "load_model", lambda *_: guided)
    for module in (run, phantom_run):
        monkeypatch.setattr(module, "write_results", lambda *_: None)
    return found


def test_each_patient_gets_its_own_ct_on_its_grid(tmp_path, seen, capsys):
    scans, out, pet = tmp_path / "scans", tmp_path / "out", test_patients.scan(0)
    save(scans / "p1.nii", pet)
    assert test_patients.qualify(scans, out, "--doses", "100%") == 1
    assert "has no ct image" in capsys.readouterr().err
    assert not out.exists()

    # On a finer grid, with its rows reversed.
    turned = AFFINE @ [[1, 0, 0, 0], [0, -1, 0, pet.shape[1] - 1], [0, 0, 0.5, -0.25], [0, 0, 0, 1]]
    save(scans / "p1_ct.nii", pet[:, ::-1].repeat(2, axis=2), turned)
    assert test_patients.qualify(scans, out, "--doses", "100%", "--lesions", 1) == 0
    assert seen == [pytest.approx(1, abs=0.05)]
    assert "cannot run a model that takes CT" in capsys.readouterr().out

    shutil.move(scans / "p1_ct.nii", tmp_path)
    other = save(tmp_path / "other.nii", pet[:, :, ::-1])
    for place, passes in ((tmp_path / "p1_ct.nii", 1), (other, 2)):
        assert test_patients.qualify(scans, out, "--doses", "100%", "--lesions", 1, "--with", f"ct={place}") == 0
        assert len(seen) == passes
    assert seen[1] < 0.8


def test_the_phantom_gets_its_ct(tmp_path, seen, capsys):
    for name in ("in/a.nii", "ct.nii"):
        save(tmp_path / name, test_phantom.phantom(6), test_phantom.AFFINE)
    options = ["--ratio", "10", "--doses", "100%"]
    assert test_phantom.qualify(tmp_path, *options, "--with", f"t1={tmp_path / 'ct.nii'}") == 1
    assert "takes PET and ct" in capsys.readouterr().err
    assert test_phantom.qualify(tmp_path, *options, "--with", f"ct={tmp_path / 'ct.nii'}") == 0
    assert seen == [pytest.approx(1)]
