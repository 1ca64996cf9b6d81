"""The evidence as DICOM, read back by pydicom, highdicom, dciodvfy and dcmtk."""

import json
import subprocess
import sys
from pathlib import Path

import highdicom as hd
import numpy as np
import pydicom
import pytest

from pet_files import as_enhanced, denoise, make_series, read_slices, validator_errors
from pet_forms import oblique
from petdenoise import read_scan, write_scan
from petdenoise.denoising.series import denoise_scan
from petdenoise.evaluation.safety.extremes import spot
from petdenoise.evidence.report import write_report
from petdenoise.tables import read_table

SHAPE, PLACE = (12, 41, 37), (4, 25, 12)
NAME = "Müller^Jörg".encode()


def quiet(**options):
    series = make_series(shape=SHAPE, slopes=1.0, **options)
    rng = np.random.default_rng(0)
    for each in series.slices:
        each.PixelData = rng.normal(3000, 150, SHAPE[1:]).astype("<u2").tobytes()
        each.InstanceNumber += 100
    return series


def odd():
    missing = "FrameOfReferenceUID PatientID PatientBirthDate StudyID AccessionNumber SeriesDate StudyDate Units"
    with pytest.warns(UserWarning):
        return quiet().set(**dict.fromkeys(missing.split()), PatientSex="male", SeriesNumber=None, StudyTime="11:00")


FORMS = {
    "plain": quiet,
    "oblique with uneven steps": lambda: quiet(orientation=oblique([20, -35, 50]), steps=[3.0, 3.05, 2.95]),
    "coronal": lambda: quiet(orientation=(1, 0, 0, 0, 0, -1)),
    "enhanced": lambda: as_enhanced(quiet()),
    "dynamic": lambda: quiet(frames=2),
    "enhanced and dynamic": lambda: as_enhanced(quiet(frames=2)),
    "a name in an undeclared character set": lambda: quiet().set(PatientName=NAME),
    "a Japanese name": lambda: quiet().set(SpecificCharacterSet=["", "ISO 2022 IR 87"], PatientName="Yamada=山田^太郎"),
    "missing and odd tags": odd,
}


def with_invented_focus(source, output):
    """Write a result and its report, and return the evidence's folder."""
    scan = read_scan(source)
    result = denoise_scan(scan, "identity").scan
    result.voxels[...] += 6000 * spot(SHAPE, scan.spacing, PLACE, 9.0)
    write_scan(result, output)
    write_report(scan, result, output / "petdenoise-report")
    return output / "petdenoise-report" / "dicom"


@pytest.mark.parametrize("form", FORMS)
def test_the_evidence_is_valid_and_refers_to_the_results_images(form, tmp_path, program):
    folder = with_invented_focus(FORMS[form]().save(tmp_path / "in"), tmp_path / "out")
    images = {image.SOPInstanceUID: image for image in read_slices(tmp_path / "out")}
    first, paths = pydicom.dcmread(tmp_path / "out" / "00001.dcm"), sorted(folder.glob("*/*.dcm"))
    assert [path.parent.name for path in paths] == ["measurements", "segmentation", "summary", "summary"]
    inherited = validator_errors(program, tmp_path / "out" / "00001.dcm")
    for path in paths:
        made = pydicom.dcmread(path)
        assert made.get_item("PatientName").value == first.get_item("PatientName").value
        assert made.StudyInstanceUID == first.StudyInstanceUID
        assert validator_errors(program, path) <= inherited
    dump = subprocess.run([program("dsrdump"), "+Pl", "-Ee", paths[0]], capture_output=True, check=True).stdout
    assert b"Denoising made 1 focus more conspicuous" in dump

    # Each frame lies on the image that it names, and there the outline holds the focus.
    outlines, hottest = pydicom.dcmread(paths[1]), []
    for frame, mask in zip(outlines.PerFrameFunctionalGroupsSequence, outlines.pixel_array, strict=True):
        reference = frame.DerivationImageSequence[0].SourceImageSequence[0]
        image = groups = images[reference.ReferencedSOPInstanceUID]
        pixels, number = image.pixel_array, image.InstanceNumber
        assert reference.ReferencedSOPClassUID == image.SOPClassUID
        if "enhanced" in form:
            number = reference.ReferencedFrameNumber
            groups, pixels = image.PerFrameFunctionalGroupsSequence[number - 1], pixels[number - 1]
        position = groups.PlanePositionSequence[0] if "enhanced" in form else image
        assert frame.PlanePositionSequence[0].ImagePositionPatient == pytest.approx(position.ImagePositionPatient)
        if frame.SegmentIdentificationSequence[0].ReferencedSegmentNumber == len(outlines.SegmentSequence):
            assert mask[PLACE[1:]] and mask.flat[pixels.argmax()]
            hottest.append(number)
    assert outlines.SegmentSequence[-1].SegmentLabel == f"Place 1: may be noise, slice {np.median(hottest):.0f}"


def test_the_measurements_are_those_of_the_outline_and_a_repeat_has_the_same_bytes(tmp_path):
    source = quiet().save(tmp_path / "in")
    folder, again = (with_invented_focus(source, tmp_path / name) for name in ("out", "again"))
    for path in folder.glob("*/*.dcm"):
        assert path.read_bytes() == (again / path.relative_to(folder)).read_bytes()
    outlines = hd.seg.segread(folder / "segmentation" / "00001.dcm")
    groups = hd.sr.srread(folder / "measurements" / "00001.dcm").content.get_volumetric_roi_measurement_groups()
    result, suv_per_becquerel = read_slices(tmp_path / "out"), 70_000 / (350e6 * 2 ** (-3600 / 6586.2))
    uids, voxels = [each.SOPInstanceUID for each in result], read_scan(tmp_path / "out").voxels
    masks = outlines.get_pixels_by_source_instance(uids, assert_missing_frames_are_empty=True) > 0
    assert len(groups) == masks.shape[-1] == 2
    for number, (group, mask) in enumerate(zip(groups, np.moveaxis(masks, -1, 0), strict=True), start=1):
        assert group.tracking_uid == outlines.get_segment_description(number).tracking_uid
        values = {each.name.meaning: each.value for each in group.get_measurements()}
        assert values["Volume"] == pytest.approx(mask.sum() * 3 * 2.5 * 2 / 1000)
        assert values["Maximum after denoising"] == pytest.approx(voxels[mask].max() * suv_per_becquerel, rel=1e-3)
        assert values["Mean after denoising"] == pytest.approx(voxels[mask].mean() * suv_per_becquerel, rel=1e-3)


def test_dcmqi_reads_one_group_for_each_segment_with_the_same_columns_and_the_table_s_figures(tmp_path):
    """3D Slicer's QuantitativeReporting names the columns after the first group, and takes segments in order."""
    folder = with_invented_focus(quiet().set(PatientSex="F", PatientSize=1.7).save(tmp_path / "in"), tmp_path / "out")
    reader, read = Path(sys.executable).with_name("tid1500reader"), tmp_path / "read.json"
    options = ["--inputDICOM", folder / "measurements" / "00001.dcm", "--outputMetadata", read]
    subprocess.run([reader, *options], check=True, capture_output=True)
    groups = json.loads(read.read_bytes())["Measurements"]
    segments = pydicom.dcmread(folder / "segmentation" / "00001.dcm").SegmentSequence
    found = [(each["ReferencedSegment"], each["TrackingUniqueIdentifier"]) for each in groups]
    assert found == [(each.SegmentNumber, each.TrackingUID) for each in segments]
    columns = [[(item["quantity"], item["units"]) for item in each["measurementItems"]] for each in groups]
    assert columns == [columns[0]] * len(segments)

    items = {item["quantity"]["CodeMeaning"]: item for item in groups[0]["measurementItems"]}
    assert items["SUVbw"]["units"]["CodeValue"] == "g/ml{SUVbw}"
    original, *_ = read_table(folder.parent / "measurements.csv", required=["region"])
    lean = 9270 / (8780 + 244 * 70 / 1.7**2)
    assert original.number("sul_peak") == pytest.approx(lean * original.number("peak"))
    for name, column in (("Peak", "peak"), ("SULpeak", "sul_peak"), ("Lower 95% limit of the peak", "peak_low")):
        assert float(items[f"{name} before denoising"]["value"]) == pytest.approx(original.number(column), rel=1e-4)


def test_an_empty_list_reads_as_no_negative_scan_and_has_its_objects_even_if_the_report_is_added_later(
    tmp_path, program
):
    for name in "ab":
        make_series(name).save(tmp_path / "in" / name)
    assert denoise(tmp_path / "in", tmp_path / "late") == 0
    for output in ("late", "at once"):
        assert denoise(tmp_path / "in", tmp_path / output, "--report") == 0
    late, at_once = (sorted(tmp_path.glob(f"{output}/a/*/dicom/*/*.dcm")) for output in ("late", "at once"))
    assert [path.parent.name for path in late] == ["measurements", "segmentation", "summary"]
    assert pydicom.dcmread(late[-1]).SeriesDescription == "Denoising report"
    for one, other in zip(late, at_once, strict=True):
        assert pydicom.dcmread(one).SOPInstanceUID == pydicom.dcmread(other).SOPInstanceUID
        assert not validator_errors(program, one)


def test_a_result_in_another_format_gets_no_dicom_objects(tmp_path):
    assert denoise(make_series().save(tmp_path / "in"), tmp_path / "out.nii", "--report") == 0
    assert {path.suffix for path in (tmp_path / "out.nii.petdenoise-report").iterdir()} == {
        ".csv",
        ".gz",
        ".html",
        ".js",
        ".png",
    }
