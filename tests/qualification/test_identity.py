import pydicom
import pytest

from pet_files import denoise, make_series
from petdenoise.cli import main


@pytest.mark.parametrize(
    ("keyword", "value", "words"),
    [
        ("InstitutionName", "Any", "The identity test passed"),
        ("PatientID", "MRN0815", "Patient: Another PatientID"),
        ("FrameOfReferenceUID", "1.2.3", "Another FrameOfReferenceUID"),
        ("PatientWeight", 70.2, "Change of the highest SUV: 0.28"),
        ("PatientWeight", None, "SUV: None, as the header has no patient weight"),
        ("PixelSpacing", [2.5, 2.1], "Largest shift of a voxel: 0.800 mm"),
        ("ContributingEquipmentSequence", [], "Made by the model identity: No"),
    ],
)
def test_the_verdict_follows_what_the_archive_did(keyword, value, words, tmp_path, capsys):
    original, returned, out = make_series(shape=(3, 8, 8)).save(tmp_path / "a"), tmp_path / "b", tmp_path / "out"
    assert denoise(original, returned) == 0
    for path in returned.glob("*.dcm"):
        setattr(image := pydicom.dcmread(path), keyword, value)
        image.save_as(path)
    assert main(["qualify", "identity", str(original), str(returned), "--out", str(out)]) == ("passed" not in words)
    page = (out / "report.html").read_text(encoding="utf-8")
    assert words in capsys.readouterr().out and words in page
    assert "Signature" in page and "No. 3, PET WB, 2024-03-05 11:00" in page
    assert not any(secret in page + (out / "checks.csv").read_text() for secret in ("Doe", "MRN"))
