import json

import nibabel
import pytest

from pet_files import FLIP, SUV_FACTOR, assert_same_image, make_series, read_with_itk
from petdenoise.cli import main


@pytest.fixture
def folder(tmp_path):
    make_series("a").save(tmp_path / "in" / "good")
    make_series("b", frames=2).set(PatientWeight=None).save(tmp_path / "in" / "unweighed")
    (make_series("c").save(tmp_path / "in" / "gap") / "003.dcm").unlink()
    (tmp_path / "in" / "notes.txt").write_text("hello")
    return tmp_path / "in"


def test_inspect_lists_what_is_read_skipped_and_refused(folder, capsys):
    assert main(["inspect", str(folder)]) == 0
    text = capsys.readouterr().out
    for expected in ("3 PET WB", "FDG", "BQML", "38 × 34 × 7 voxels of 2 × 2.5 × 3 mm, 2 frames", f"{SUV_FACTOR:.6g}"):
        assert expected in text
    for expected in ("60.0 min after injection", "unavailable, because", "a slice is missing", "1 other file"):
        assert expected in text
    assert "Doe" not in text
    assert "MRN" not in text


def test_inspect_as_json(folder, capsys):
    assert main(["inspect", str(folder), "--json"]) == 0
    listed = json.loads(capsys.readouterr().out)
    good, unweighed = listed["scans"]
    assert (good["size"], good["spacing_mm"], good["orientation"]) == ([38, 34, 7], [2, 2.5, 3], "LPS")
    assert good["suv_factor"] == pytest.approx(SUV_FACTOR)
    assert (unweighed["frames"], unweighed["suv_factor"]) == (2, None)
    assert listed["skipped"] == [{"path": str(folder / "notes.txt"), "kind": "other"}]
    assert [each["path"] for each in listed["refused"]] == [str(folder / "gap")]


@pytest.mark.parametrize(("options", "factor"), [([], 1), (["--suv"], SUV_FACTOR)])
def test_convert_keeps_patient_coordinates(options, factor, tmp_path):
    series, output = make_series(orientation=(0.6, 0.8, 0, 0, 0, -1)), tmp_path / "out.nii.gz"
    assert main(["convert", str(series.save(tmp_path / "in")), str(output), *options]) == 0
    assert_same_image(*read_with_itk(output), series.values * factor, series.lps, steps=0.01)
    image = nibabel.load(output)
    for affine in (image.get_qform(), image.get_sform()):
        assert_same_image(image.get_fdata().T, FLIP @ affine[:, [2, 1, 0, 3]], series.values * factor, series.lps)


@pytest.mark.parametrize(
    ("source", "output", "cause"),
    [("unweighed", "a.nii", "no patient weight"), ("gap", "a.nii", "missing"), ("good", "a.png", "no image format")],
)
def test_convert_refusals(source, output, cause, folder, tmp_path, capsys):
    assert main(["convert", str(folder / source), str(tmp_path / output), "--suv"]) == 1
    assert cause in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [folder]
