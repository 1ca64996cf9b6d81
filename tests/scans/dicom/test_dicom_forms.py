"""Every form of series is read right, and comes back from an identity network as it went in."""

import subprocess

import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid

from pet_files import (
    FLIP,
    SUV_FACTOR,
    as_enhanced,
    assert_same_image,
    denoise,
    make_series,
    read_slices,
    read_with_dcm2niix,
    read_with_itk,
    validator_errors,
)
from pet_forms import DCMTK, FORMS, oblique, shuffled
from petdenoise.scans import find_scans, read_scan, suv_factor


@pytest.fixture
def check_round_trip(tmp_path, program):
    def check(series, source, itk=True):
        scan, output = read_scan(source), tmp_path / "out"
        assert_same_image(scan.voxels, FLIP @ scan.affine, series.values, series.lps, steps=0.01)
        assert denoise(source, output) == 0
        assert_same_image(*read_with_dcm2niix(program, output, tmp_path / "nifti"), series.values, series.lps)
        if itk:
            assert_same_image(*read_with_itk(output), series.values, series.lps)
        assert not read_slices(output)[0].file_meta.TransferSyntaxUID.is_compressed
        assert suv_factor(read_scan(output)).single == suv_factor(scan).single == pytest.approx(SUV_FACTOR)
        return output

    return check


@pytest.mark.parametrize("form", FORMS)
def test_form_round_trips(form, tmp_path, check_round_trip, program):
    series = FORMS[form]()
    output = check_round_trip(series, series.save(tmp_path / "in"))
    assert validator_errors(program, output / "00001.dcm") == set()


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("encoding", DCMTK)
def test_transfer_syntax_round_trips(encoding, signed, tmp_path, check_round_trip, program):
    series = make_series(shape=(3, 34, 38), signed=signed)
    command, *options = DCMTK[encoding]
    for path in series.save(tmp_path / "in").iterdir():
        subprocess.run([program(command), *options, path, path], check=True)
    output = check_round_trip(series, tmp_path / "in")
    assert validator_errors(program, output / "00001.dcm") == set()


@pytest.mark.parametrize("signed", [False, True])
def test_jpeg_2000_round_trips(signed, tmp_path, check_round_trip):
    series = make_series(signed=signed)
    for path in series.save(tmp_path / "in").iterdir():
        image = pydicom.dcmread(path)
        image.compress(uid.JPEG2000Lossless, generate_instance_uid=False)
        image.save_as(path)
    check_round_trip(series, tmp_path / "in")


def test_enhanced_pet_round_trips(tmp_path, check_round_trip, program):
    series = as_enhanced(make_series(orientation=oblique([10, 0, 25])))
    output = check_round_trip(series, series.save(tmp_path / "in"))
    assert validator_errors(program, output / "00001.dcm") <= validator_errors(program, tmp_path / "in" / "000.dcm")
    for frame in read_slices(output)[0].PerFrameFunctionalGroupsSequence:
        mapped = frame.RealWorldValueMappingSequence[0].RealWorldValueSlope
        assert mapped == pytest.approx(frame.PixelValueTransformationSequence[0].RescaleSlope)


def test_compressed_enhanced_pet_in_any_frame_order(tmp_path, program):
    classic = make_series(frames=3)
    classic.slices = classic.slices[::-1]
    series = as_enhanced(classic)
    path = series.save(tmp_path / "in") / "000.dcm"
    subprocess.run([program("dcmcjpls"), path, path], check=True)
    assert denoise(path, tmp_path / "out") == 0
    scan = read_scan(tmp_path / "out")
    assert_same_image(scan.voxels, FLIP @ scan.affine, series.values, series.lps)


def test_dynamic_series_round_trips(tmp_path, check_round_trip, program):
    series = make_series(frames=3)
    series.slices.reverse()
    output = check_round_trip(series, series.save(tmp_path / "in"), itk=False)
    assert validator_errors(program, output / "00021.dcm") == set()


@pytest.mark.parametrize("told_by", ["TriggerTime", "ImageIndex"])
def test_gates_are_in_order(told_by, tmp_path):
    series = make_series(frames=3).set(SeriesType=["GATED", "IMAGE"], AcquisitionTime="110000", FrameReferenceTime=0)
    if told_by == "TriggerTime":
        for each in series.slices:
            each.TriggerTime = 300 * ((each.ImageIndex - 1) // 7)
            each.ImageIndex = 22 - each.ImageIndex
    series.slices.reverse()
    np.testing.assert_allclose(read_scan(series.save(tmp_path)).voxels, series.values, rtol=1e-6)


def test_names_nesting_and_exact_duplicates_do_not_matter(tmp_path):
    series = shuffled()
    series.save(tmp_path / "in", name="DICOM/{0}/IM{0}")
    series.slices = series.slices[:2]
    series.save(tmp_path / "in", uid.ImplicitVRLittleEndian, name="copy of {}.IMA")
    np.testing.assert_allclose(read_scan(tmp_path / "in").voxels, series.values, rtol=1e-6)
    assert denoise(tmp_path / "in", tmp_path / "out") == 0
    assert len(read_slices(tmp_path / "out")) == 7


def test_implicit_vr_that_is_declared_explicit(tmp_path):
    series = make_series()
    for path in series.save(tmp_path).iterdir():
        pydicom.dcmwrite(path, pydicom.dcmread(path), implicit_vr=True, little_endian=True, force_encoding=True)
    np.testing.assert_allclose(read_scan(tmp_path).voxels, series.values, rtol=1e-6)


@given(st.tuples(*[st.floats(-180, 180)] * 3), st.floats(0.5, 8), st.permutations(range(3)))
def test_geometry_comes_from_positions_and_orientation(tmp_path_factory, angles, step, order):
    series = make_series(shape=(3, 4, 5), orientation=oblique(angles), steps=step)
    series.slices = [series.slices[index] for index in order]
    (files,) = find_scans(series.save(tmp_path_factory.mktemp("series"))).scans
    np.testing.assert_allclose(FLIP @ files.affine, series.lps, atol=1e-4)


@pytest.mark.parametrize("keyword", ["PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"])
@pytest.mark.parametrize("items", [0, 1])
def test_an_empty_sequence_of_enhanced_images_does_not_make_a_series_one(keyword, items, tmp_path):
    source = make_series().set(**{keyword: [pydicom.Dataset() for _ in range(items)]}).save(tmp_path / "in")
    assert denoise(source, tmp_path / "out") == 0
    before, after = read_scan(source), read_scan(tmp_path / "out")
    np.testing.assert_allclose(after.voxels, before.voxels, atol=1e-3 * before.voxels.max())
    assert all("RescaleSlope" in each and "NumberOfFrames" not in each for each in read_slices(tmp_path / "out"))
