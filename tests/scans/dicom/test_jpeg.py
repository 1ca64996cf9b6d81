"""JPEG and JPEG-LS, against DCMTK's decoders."""

import subprocess

import numpy as np
import pydicom
import pytest
from pydicom.encaps import encapsulate, generate_frames
from pydicom.pixels import get_decoder

from pet_files import make_series
from petdenoise import InputError, read_scan
from petdenoise.node.receiver import can_decode
from petdenoise.scans.dicom.jpeg import decoder_for

LOSSLESS = {
    "first-order prediction": "dcmcjpeg +e1",
    "another predictor": "dcmcjpeg +el +sv 7",
    "several fragments": "dcmcjpeg +e1 +fs 1",
    "JPEG-LS": "dcmcjpls",
}
LOSSY = {
    "baseline": "dcmcjpeg +eb +un",
    "12 bits": "dcmcjpeg +ee +un",
    "a point transform": "dcmcjpeg +el +pt 2",
    "near-lossless JPEG-LS": "dcmcjpls +en +un",
}


def convert(program, command, folder):
    name, *options = command.split()
    for path in folder.iterdir():
        subprocess.run([program(name), *options, path, path], check=True, capture_output=True)


@pytest.mark.parametrize(("dtype", "bits"), [("u2", 16), ("i2", 16), ("u2", 12), ("i2", 12), ("u2", 8), ("u1", 8)])
@pytest.mark.parametrize("form", LOSSLESS)
def test_every_stored_value_comes_back(form, dtype, bits, tmp_path, program):
    series, lowest = make_series(shape=(2, 34, 38)), -(2 ** (bits - 1)) if dtype == "i2" else 0
    stored = np.random.default_rng(0).integers(lowest, lowest + 2**bits, (2, 34, 38)).astype(dtype)
    stored[:, 0, :4] = lowest + np.array([0, 2**bits - 1, 0, 2 ** (bits - 1)])
    for image, values in zip(series.slices, stored, strict=True):
        image.set_pixel_data(values, "MONOCHROME2", bits, generate_instance_uid=False)
    expected = read_scan(series.save(tmp_path)).voxels
    convert(program, LOSSLESS[form], tmp_path)
    assert can_decode(pydicom.dcmread(tmp_path / "000.dcm").file_meta.TransferSyntaxUID)
    np.testing.assert_array_equal(read_scan(tmp_path).voxels, expected)


@pytest.mark.parametrize("form", LOSSY)
def test_a_lossy_stream_gives_what_dcmtk_decodes(form, tmp_path, program):
    convert(program, LOSSY[form], make_series(shape=(2, 34, 38)).save(tmp_path))
    ours = read_scan(tmp_path).voxels
    convert(program, LOSSY[form].split()[0].replace("dcmc", "dcmd"), tmp_path)
    np.testing.assert_array_equal(ours, read_scan(tmp_path).voxels)


@pytest.mark.parametrize("form", ["first-order prediction", "JPEG-LS"])
def test_a_cut_stream_is_refused_and_a_damaged_one_does_not_end_the_process(form, tmp_path, program):
    convert(program, LOSSLESS[form], make_series(shape=(2, 8, 8)).save(tmp_path))
    image = pydicom.dcmread(tmp_path / "000.dcm")
    frame = next(generate_frames(image.PixelData, number_of_frames=1))

    def is_read(stream):
        image.PixelData = encapsulate([stream])
        image.save_as(tmp_path / "000.dcm")
        try:
            return read_scan(tmp_path).voxels.shape == (2, 8, 8)
        except InputError as error:
            assert error.subject.endswith("000.dcm")
            return False

    assert not any(is_read(frame[:length]) for length in range(2, len(frame) - 3, 7))
    assert {is_read(frame[:at] + bytes([frame[at] ^ 0x55]) + frame[at + 1 :]) for at in range(80)} == {True, False}


def test_pydicoms_own_decoders_stay_as_they_are():
    assert decoder_for(pydicom.uid.JPEGLosslessSV1).available_plugins == ("imagecodecs",)
    assert "imagecodecs" not in get_decoder(pydicom.uid.JPEGLosslessSV1).available_plugins
