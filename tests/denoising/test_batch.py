"""Where results go, the record, resuming, and outputs that appear whole or not at all."""

import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

from pet_files import denoise, make_series, read_slices
from petdenoise.denoising.batch import denoise_path
from petdenoise.denoising.model import IDENTITY
from petdenoise.errors import InputError
from petdenoise.scans import find_scans, read_scan, write_scan


def listing(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def cohort(tmp_path):
    """Two series in one folder, one in a folder of its own, and a NIfTI file."""
    source = tmp_path / "in"
    for name in ("a", "b"):
        make_series(name).save(source / "mixed", name=name + "{}")
    write_scan(read_scan(make_series("c").save(source / "c" / "PET")), source / "files" / "d.nii.gz")
    return source


def test_one_series_fills_the_output_folder_and_leaves_a_record(tmp_path):
    series = make_series()
    source = series.save(tmp_path / "Doe_Jane" / "DICOM" / "1").parents[1]
    before = listing(source)
    (tmp_path / "out").mkdir(mode=0o700)
    assert denoise(source, tmp_path / "out", "--strength", "0.5") == 0
    assert sorted(listing(tmp_path / "out")) == [*(f"0000{n}.dcm" for n in range(1, 8)), "petdenoise-record.json"]
    assert (tmp_path / "out").stat().st_mode & 0o777 == 0o700
    assert listing(source) == before

    text = (tmp_path / "out" / "petdenoise-record.json").read_text()
    assert "Doe" not in text
    assert "MRN" not in text
    record = json.loads(text)
    assert record["source"]["series_uid"] == series.slices[0].SeriesInstanceUID
    assert (record["model"]["sha256"], record["settings"]) == (IDENTITY.sha256, {"strength": 0.5})
    assert (record["format"], record["checks"]["finite"]) == (1, True)


def test_each_scan_has_its_own_output_and_a_bad_one_stops_no_other(cohort, tmp_path, capsys):
    (make_series("e").save(cohort / "gap") / "002.dcm").unlink()
    (cohort / "files" / "cut.nii.gz").write_bytes((cohort / "files" / "d.nii.gz").read_bytes()[:-999])
    assert denoise(cohort, tmp_path / "out") == 1
    printed = capsys.readouterr()
    assert "4 denoised, 0 already done, 2 failed" in printed.out
    assert "gap: a slice is missing" in printed.err
    assert "cut.nii.gz: is cut off" in printed.err

    results = {files.path.relative_to(tmp_path / "out"): files for files in find_scans(tmp_path / "out").scans}
    assert [str(path)[:14] for path in results] == ["c/PET", "files/d.nii.gz", "mixed/series-3", "mixed/series-3"]
    for files in list(results.values())[2:]:
        patient = read_slices(files.path)[0].PatientID[-1]
        np.testing.assert_allclose(read_scan(files).voxels, make_series(patient).values, atol=0.5)


def test_a_batch_run_again_does_only_what_is_left(cohort, tmp_path):
    output = cohort / "results"
    denoise_path(cohort, output, IDENTITY)
    shutil.rmtree(output / "c")
    (output / "files" / "d.nii.gz").unlink()
    outcomes = denoise_path(cohort, output, IDENTITY).outcomes
    assert [(outcome.checks is not None, outcome.error) for outcome in outcomes] == [(True, None)] * 2 + [
        (False, None)
    ] * 2

    before = listing(output)
    errors = denoise_path(cohort, output, IDENTITY, strength=0.5).errors
    assert ["not the result of this scan, model and strength" in error.cause for error in errors] == [True] * 4
    assert listing(output) == before


def test_our_own_output_is_skipped_or_refused(cohort, tmp_path, capsys):
    assert denoise(cohort / "c" / "PET", cohort / "c" / "denoised") == 0
    assert denoise(cohort / "c", tmp_path / "both") == 0
    assert "Skipped 7 already denoised files" in capsys.readouterr().out
    write_scan(read_scan(tmp_path / "both"), tmp_path / "converted.nii.gz")
    for ours in (tmp_path / "both", tmp_path / "converted.nii.gz"):
        with pytest.raises(InputError, match="already been denoised"):
            denoise_path(ours, tmp_path / "twice", IDENTITY)
    assert denoise(tmp_path / "both", tmp_path / "twice", "--again") == 0
    assert len(read_slices(tmp_path / "twice")[0].ContributingEquipmentSequence) == 2


@pytest.mark.parametrize(
    ("source", "output", "options", "cause"),
    [
        ("in/c", "in/files", {}, "already exists"),
        ("in/c", "in/mixed/a0", {}, "already exists"),
        ("in/c", "in/files/d.nii.gz", {}, "already exists"),
        ("in/files/d.nii.gz", "in/files", {}, "already exists"),
        ("in", "in", {}, "is the input"),
        ("in", "out.nii.gz", {}, "holds 4 scans"),
        ("nowhere", "out", {}, "does not exist"),
        ("in", "out", {"strength": 1.5}, "from 0 to 1"),
        ("in", "out", {"model": "nonesuch"}, "is not a model"),
    ],
)
def test_refusal_writes_nothing(source, output, options, cause, cohort, tmp_path):
    before = sorted(tmp_path.rglob("*")), listing(tmp_path)
    with pytest.raises(InputError, match=cause):
        denoise_path(tmp_path / source, tmp_path / output, **{"model": IDENTITY} | options)
    assert (sorted(tmp_path.rglob("*")), listing(tmp_path)) == before


def test_the_working_directory_is_not_replaced(cohort, tmp_path, monkeypatch):
    (tmp_path / "out").mkdir()
    monkeypatch.chdir(tmp_path / "out")
    assert denoise(cohort / "c", ".") == 0
    assert read_scan(".").derivation.denoised


def test_report_goes_with_each_result_and_can_be_added_later(cohort, tmp_path):
    def report(source, denoised, folder):
        write_scan(source.with_voxels(denoised.voxels - source.voxels), folder / "difference.nii")

    denoise_path(cohort / "c", tmp_path / "out" / "c" / "PET", IDENTITY, report=report)
    denoise_path(cohort, tmp_path / "out", IDENTITY)
    assert len(list(tmp_path.rglob("difference.nii"))) == 1
    assert not denoise_path(cohort, tmp_path / "out", IDENTITY, report=report).errors
    assert len(list(tmp_path.rglob("difference.nii"))) == len(find_scans(tmp_path / "out").scans) == 4


@pytest.mark.parametrize("name", ["out", "out.nii.gz", "out.nrrd", "out.mhd"])
def test_a_write_that_fails_leaves_nothing(name, cohort, tmp_path, capsys):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, limits[1]))
    try:
        status = denoise(cohort / "c", tmp_path / "results" / name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1
    assert "Check the free space" in capsys.readouterr().err
    assert not (tmp_path / "results").exists()


STOP_AT_FOURTH_FILE = """
import os, sys
from petdenoise.cli import main
sys.addaudithook(lambda event, args: event == "open" and "00004.dcm" in str(args[0]) and os.kill(os.getpid(), {}))
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_a_kill_leaves_no_half_series(name, cohort, tmp_path):
    script, output = STOP_AT_FOURTH_FILE.format(int(getattr(signal, name))), tmp_path / "results" / "out"
    command = [sys.executable, "-c", script, "denoise", cohort / "c", output, "--model", "identity"]
    assert subprocess.run(command, capture_output=True).returncode in (130, -9)
    assert not output.exists()
    assert output.parent.exists() == (name == "SIGKILL")
    assert denoise(cohort / "c", output) == 0
    assert list(output.parent.iterdir()) == [output]
