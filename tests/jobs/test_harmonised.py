import numpy as np
import pytest
import SimpleITK as sitk

from pet_files import denoise, make_series, read_slices, validator_errors
from petdenoise import Scan, read_scan, write_scan
from petdenoise.denoising import record
from petdenoise.scans.geometry.orientation import axial_affine


def test_a_second_series_has_the_filter_in_its_values_and_its_header(tmp_path, program):
    source = make_series(shape=(15, 21, 21), frames=2).save(tmp_path / "in")
    assert denoise(source, tmp_path / "out", "--harmonise", "7.5") == 0
    reading, second = (read_slices(tmp_path / name)[0] for name in ("out", "out-harmonised"))
    assert (second.SeriesNumber, second.SeriesDescription) == (2003, "Harmonised 7.5 mm: Denoised: PET WB")
    assert "Gaussian filter of 7.5 mm FWHM. Denoised by" in second.DerivationDescription
    assert second.StudyInstanceUID == reading.StudyInstanceUID
    assert second.SeriesInstanceUID != reading.SeriesInstanceUID and second.SOPInstanceUID != reading.SOPInstanceUID
    errors = [validator_errors(program, tmp_path / name / "00001.dcm") for name in ("out", "out-harmonised")]
    assert errors[0] == errors[1]

    image, inner = sitk.GetImageFromArray(read_scan(source).voxels[1]), np.s_[5:-5, 6:-6, 6:-6]
    image.SetSpacing((2.0, 2.5, 3.0))
    expected = sitk.GetArrayFromImage(sitk.SmoothingRecursiveGaussian(image, 7.5 / 2.3548))
    np.testing.assert_allclose(read_scan(tmp_path / "out-harmonised").voxels[1][inner], expected[inner], rtol=0.01)
    assert denoise(tmp_path / "out-harmonised", tmp_path / "twice") == 1


def test_a_file_keeps_its_format_and_its_missing_values(tmp_path):
    voxels = np.ones((8, 12, 12), np.float32)
    voxels[0, 0, 0] = np.nan
    write_scan(Scan(voxels, axial_affine((3.0, 3.0, 3.0))), tmp_path / "in.nii")
    assert denoise(tmp_path / "in.nii", tmp_path / "out.nii.gz", "--harmonise", "6") == 0
    np.testing.assert_allclose(read_scan(tmp_path / "out-harmonised.nii.gz").voxels, voxels, rtol=1e-5)


def test_a_batch_adds_what_is_missing_and_replaces_only_what_is_outdated(tmp_path, capsys):
    for name in "ab":
        make_series(name).save(tmp_path / "in" / name)

    def run(*options):
        status = denoise(tmp_path / "in", tmp_path / "out", *options)
        return status, [
            line.partition(f"{tmp_path}/")[2] for line in capsys.readouterr().out.splitlines() if "wrote" in line
        ]

    assert run() == (0, ["out/a", "out/b"])
    assert run("--harmonise", "5") == (0, ["out-harmonised/a", "out-harmonised/b"])
    assert run("--harmonise", "5") == (0, [])
    assert run("--harmonise", "6") == (1, [])
    make_series("b").set(PatientWeight=90).save(tmp_path / "in" / "b")
    assert run("--harmonise", "5") == (0, ["out/b", "out-harmonised/b"])
    assert read_slices(tmp_path / "out-harmonised" / "b")[0].PatientWeight == 90


@pytest.mark.parametrize("width", ["-1", "nan", "50", "5"])
def test_a_wrong_width_or_a_taken_place_writes_nothing(tmp_path, width):
    (tmp_path / "out-harmonised").mkdir()
    if width == "5":
        (tmp_path / "out-harmonised" / "notes.txt").touch()
    assert denoise(make_series().save(tmp_path / "in"), tmp_path / "out", f"--harmonise={width}") == 1
    assert not (tmp_path / "out").exists()


def test_a_file_stays_marked_as_denoised_and_as_out_of_range(tmp_path):
    voxels = np.random.default_rng(0).gamma(100, 1, (8, 12, 12)).astype(np.float32)
    write_scan(Scan(voxels, axial_affine((12.0, 12.0, 12.0))), tmp_path / "in.nii")
    assert denoise(tmp_path / "in.nii", tmp_path / "out.nii", "--harmonise", "6", "--model", "default") == 0
    assert read_scan(tmp_path / "out-harmonised.nii").derivation.label == "Denoised OUT OF RANGE, harmonised 6 mm"
    assert denoise(tmp_path / "out-harmonised.nii", tmp_path / "twice.nii") == 1


def test_frames_that_are_denoised_anew_are_harmonised_anew(tmp_path, monkeypatch, capsys):
    write_scan(Scan(np.ones((2, 8, 12, 12), np.float32), axial_affine((3.0, 3.0, 3.0))), tmp_path / "in" / "a.nii")
    for method in (1, 2):
        monkeypatch.setattr(record, "JOINT_METHOD", method)
        assert denoise(tmp_path / "in", tmp_path / "out", "--harmonise", "5") == 0
        assert capsys.readouterr().out.count("wrote") == 2
