"""Several outputs for one source: the harmonised series and the evidence."""

import numpy as np
import pydicom
import pytest
from pydicom import uid

from node.harness import EXPLICIT, IMPLICIT, changed, send
from pet_files import denoise
from petdenoise import Scan, write_scan
from petdenoise.evidence import dicom as evidence
from petdenoise.evidence.rules import Comparison, Listed
from petdenoise.scans import large, new_dicom_source
from petdenoise.scans.geometry.orientation import axial_affine

CLASSES = (uid.SecondaryCaptureImageStorage, uid.SegmentationStorage, uid.EnhancedSRStorage)
ALL = ["PT"] * 6 + ["OT", "OT", "SEG", "SR"]


@pytest.fixture(autouse=True)
def one_focus(monkeypatch):
    """The identity model, which these nodes run, gives none."""
    monkeypatch.setattr(Comparison, "listed", lambda *_: [Listed("weakened", (3, 8, 8), 14.0, 9.0, 0.5, 5.0)])


def modalities(archive):
    return [image.Modality for image in archive.images]


@pytest.mark.parametrize("syntax", [EXPLICIT, IMPLICIT])
def test_all_outputs_arrive_once_and_equal_the_commands(node, archive, series, tmp_path, syntax, unchanging):
    archive.start([syntax], also=CLASSES)
    node.start(evidence=True, harmonise="6 mm", model=unchanging)
    images = series()
    send(node.port, images)
    done = node.reaches("done")
    assert (done.shown_state, done.foci, modalities(archive)) == ("done", 1, ["PT"] * 6 + ALL)
    assert len({image.SeriesNumber for image in archive.images}) == 5

    assert denoise(tmp_path / "series-1", tmp_path / "out", "--report", "--harmonise", "6") == 0
    written = {image.SOPInstanceUID: image for image in map(pydicom.dcmread, tmp_path.glob("out*/**/*.dcm"))}
    assert written.keys() == {image.SOPInstanceUID for image in archive.images}
    for image in archive.images:
        expected = written[image.SOPInstanceUID]
        assert image == expected if image.Modality == "SR" else np.array_equal(image.pixel_array, expected.pixel_array)
    send(node.port, images)
    node.reaches("done")
    assert len(archive.images) == 16


def test_a_series_in_a_temporary_file_gets_all_outputs_and_a_trend_of_its_own(node, archive, tmp_path, monkeypatch):
    voxels, affine = np.random.default_rng(0).gamma(100, 50, (3, 6, 16, 16)), axial_affine((3.0, 4.0, 4.0))
    source = new_dicom_source(voxels.shape, affine, patient="Secret", description="Gated", gated=True)
    write_scan(Scan(voxels.astype(np.float32), affine, "BQML", source), tmp_path / "gated")
    monkeypatch.setattr(large, "SCAN_IN_MEMORY_BYTES", 1)
    archive.start(also=CLASSES)
    node.start(evidence=True, harmonise=6, frames="alone", model="default")
    send(node.port, list(map(pydicom.dcmread, sorted((tmp_path / "gated").iterdir()))))
    assert (node.reaches("done").shown_state, modalities(archive)) == ("done", ["PT"] * 30 + ALL)
    (reading,) = node.spool.readings()
    assert reading.scanner.endswith(" (3 frames)")
    assert any("one by one" in each.get("DerivationDescription", "") for each in archive.images)
    assert reading.tissue_suv == pytest.approx(5000 * 70e3 / (250e6 * 2 ** (-3600 / 6586.2)), rel=0.1)


def test_a_name_keeps_its_bytes_in_the_other_syntax(node, archive, series):
    archive.start([IMPLICIT], also=CLASSES)
    node.start(evidence=True)
    send(node.port, changed(series(), SpecificCharacterSet="ISO_IR 192", PatientName=b"M\xfcller^Jo"))
    node.reaches("done")
    assert len(archive.images) == len(ALL)
    assert {image.get_item("PatientName").value.strip() for image in archive.images} == {b"M\xfcller^Jo"}


@pytest.mark.parametrize(
    ("classes", "answers", "taken", "marks"),
    [
        ((), [], ALL[:6], 3),
        (CLASSES[:1], [], ALL[:8], 2),
        (CLASSES, [0] * 8 + [0xA900], [*ALL[:8], "SR"], 1),
        (CLASSES, [0] * 7 + [0xA700, None], ALL, 0),
    ],
    ids=["PET alone", "no segmentation or report", "refused with a status", "full for a while"],
)
def test_an_archive_that_refuses_evidence_still_gets_the_pet(node, archive, series, classes, answers, taken, marks):
    archive.start(also=classes)
    archive.answers = answers
    node.start(evidence=True)
    send(node.port, series())
    done = node.reaches("done")
    assert (modalities(archive), len(done.marks.splitlines())) == (taken, marks)
    assert done.shown_state == ("marked" if marks else "done")


def test_a_refused_harmonised_series_is_tried_again(node, archive, series):
    archive.answers = [0] * 7 + [0xA900]
    node.start(harmonise=5)
    send(node.port, series())
    assert (node.reaches("done").marks, archive.sizes()) == ("", [6, 6])


def test_a_fault_in_the_evidence_does_not_hold_back_the_pet(node, archive, series, monkeypatch):
    monkeypatch.setattr(evidence, "summary_sheets", lambda _: {}["Secret"])
    node.start(evidence=True)
    send(node.port, series())
    marks = node.reaches("done").marks
    assert marks.startswith("its evidence could not be made: KeyError") and "Secret" not in marks
    assert modalities(archive) == ALL[:6]
