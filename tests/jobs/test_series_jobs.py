"""Scans with frames, from path to path: earlier results, and series that are too large for memory."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from pet_files import read_slices
from petdenoise.denoising import record, series
from petdenoise.errors import InputError
from petdenoise.jobs.batch import denoise_path
from petdenoise.scans import Scan, large, new_dicom_source, read_scan, write_scan
from petdenoise.scans.geometry.orientation import axial_affine
from petdenoise.scans.limits import require_size


@pytest.fixture
def source(tmp_path):
    voxels, affine = np.random.default_rng(0).normal(900, 90, (3, 8, 16, 16)).astype("f"), axial_affine((4.0,) * 3)
    headers = new_dicom_source(voxels.shape, affine, patient="p", description="Gated", gated=True)
    write_scan(Scan(voxels, affine, "BQML", headers), tmp_path / "in")
    return tmp_path / "in"


def test_a_result_of_an_earlier_method_is_redone_with_new_uids(source, tmp_path, monkeypatch):
    shutil.copytree(source, tmp_path / "batch" / "gated")
    write_scan(Scan(read_scan(source).voxels[0], np.eye(4)), tmp_path / "batch" / "static.nii")
    batch, out = (tmp_path / "batch", tmp_path / "out"), tmp_path / "out" / "gated"
    record_file = out / "petdenoise-record.json"
    with monkeypatch.context() as earlier:
        earlier.setattr(series, "JOINT_METHOD", 0)
        denoise_path(*batch, "identity")
    stored, old_uid = json.loads(record_file.read_text()), read_slices(out)[0].SeriesInstanceUID
    assert stored.pop("joint_method") == record.JOINT_METHOD
    record_file.write_text(json.dumps(stored))

    (outcome,) = [each for each in denoise_path(*batch, "identity").outcomes if each.checks]
    assert "earlier release" in outcome.notes[-1]
    assert json.loads(record_file.read_text())["supersedes"] == old_uid != read_slices(out)[0].SeriesInstanceUID
    assert not any(each.checks for each in denoise_path(*batch, "identity").outcomes)


@pytest.mark.parametrize("name", ["in", "in.nii.gz"])
def test_a_series_in_a_temporary_file_reads_the_same_and_needs_room(source, tmp_path, monkeypatch, name):
    write_scan(expected := read_scan(source), tmp_path / "in.nii.gz")
    monkeypatch.setattr(large, "SCAN_IN_MEMORY_BYTES", 1)
    denoise_path(tmp_path / name, tmp_path / "out.nii", "identity")
    np.testing.assert_array_equal(read_scan(tmp_path / "out.nii").voxels, expected.voxels)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=100))
    with pytest.raises(InputError, match="TMPDIR"):
        read_scan(tmp_path / name)


def test_a_long_axis_series_is_within_the_limits():
    require_size("scan", (69, 645, 440, 440))
    with pytest.raises(InputError, match="past the limit"):
        require_size("scan", (690, 645, 440, 440))
