"""NIfTI, NRRD and MetaImage."""

import gzip
import json
import subprocess
import sys

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from nibabel.processing import resample_from_to
from scipy.spatial.transform import Rotation

from pet_files import FLIP, SUV_FACTOR, assert_same_image, denoise, read_with_itk
from petdenoise.errors import InputError
from petdenoise.scans import (
    Scan,
    find_scans,
    read_labels,
    read_scan,
    resample,
    suv_factor,
    to_suv,
    write_labels,
    write_scan,
)

VALUES = np.random.default_rng(0).uniform(1, 100, (9, 8, 7)).astype(np.float32)
AFFINE = np.array([[0, 0, -3.0, 10], [2.0, 0, 0, -20], [0, -2.5, 0, 30], [0, 0, 0, 1]])
SIDECAR = {
    "Units": "kBq/mL",
    "TracerRadionuclide": "F18",
    "InjectedRadioactivity": 350,
    "InjectedRadioactivityUnits": "MBq",
    "BodyWeight": 70,
    "InjectionStart": -3600,
    "ImageDecayCorrected": True,
    "ImageDecayCorrectionTime": 0,
}


def save(path, values=VALUES, kind=nibabel.Nifti1Image, dtype=np.float32, codes=(1, 1), endianness="<"):
    image = kind(values, None, kind.header_class(endianness=endianness), dtype=dtype)
    image.set_qform(AFFINE, codes[0])
    image.set_sform(AFFINE, codes[1])
    path.parent.mkdir(parents=True, exist_ok=True)
    image.to_filename(path)
    return path


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
@pytest.mark.parametrize(
    "form",
    [
        {"dtype": np.int16},
        {"dtype": np.uint8},
        {"dtype": np.float64, "endianness": ">"},
        {"codes": (1, 0)},
        {"codes": (0, 4)},
        {"codes": (0, 0)},
        {"kind": nibabel.Nifti2Image},
        {"values": VALUES[..., None]},
        {"values": np.stack([VALUES, 2 * VALUES], axis=-1)},
    ],
    ids=lambda form: "-".join(form),
)
def test_nifti_comes_back_as_float32_with_its_geometry_and_codes(form, suffix, tmp_path):
    source = nibabel.load(save(tmp_path / f"in{suffix}", **form))
    assert denoise(tmp_path / f"in{suffix}", tmp_path / f"out{suffix}") == 0
    result = nibabel.load(tmp_path / f"out{suffix}")
    assert (type(result), result.shape, result.get_data_dtype().name) == (type(source), source.shape, "float32")
    np.testing.assert_allclose(result.get_fdata(), source.get_fdata(), rtol=1e-6)
    np.testing.assert_array_equal(result.affine, source.affine)
    for field in ("qform_code", "sform_code", "pixdim", "quatern_b", "srow_x", "xyzt_units"):
        np.testing.assert_array_equal(result.header[field], source.header[field])


def test_nifti_axes_units_and_extensions(tmp_path):
    image = nibabel.Nifti1Image(VALUES, np.diag([1e-3, 1e-3, 1e-3, 1]) @ AFFINE)
    image.header.set_xyzt_units("meter")
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"x" * 999))
    image.to_filename(tmp_path / "in.nii.gz")
    scan = read_scan((tmp_path / "in.nii.gz").rename(tmp_path / "IN.NII"))
    np.testing.assert_array_equal(scan.voxels, VALUES.T)
    np.testing.assert_allclose(scan.affine, AFFINE[:, [2, 1, 0, 3]], atol=1e-5)
    write_scan(scan, tmp_path / "out.nii")
    np.testing.assert_array_equal(nibabel.load(tmp_path / "out.nii").get_fdata(), VALUES)


@pytest.mark.parametrize("suffix", [".nrrd", ".nhdr", ".mha", ".mhd"])
def test_itk_formats_round_trip_and_are_marked(suffix, tmp_path):
    (tmp_path / "in").mkdir()
    sitk.WriteImage(sitk.ReadImage(save(tmp_path / "a.nii")), tmp_path / "in" / f"a{suffix}", useCompression=True)
    found = find_scans(tmp_path / "in")
    assert (len(found.scans), found.skipped) == (1, [])
    np.testing.assert_allclose(found.scans[0].affine, AFFINE[:, [2, 1, 0, 3]], atol=1e-6)
    assert denoise(tmp_path / "in", tmp_path / "out") == 0
    result = tmp_path / "out" / f"a{suffix}"
    assert_same_image(*read_with_itk(result), VALUES.T, FLIP @ AFFINE[:, [2, 1, 0, 3]])
    assert read_scan(result).derivation.denoised


@pytest.mark.parametrize("name", ["a.nrrd", "a.mha", "A.NRRD", "a.nii.gz"])
def test_frames_survive_every_format(name, tmp_path):
    scan = Scan(np.stack([VALUES, 2 * VALUES]), AFFINE, "BQML")
    write_scan(scan, tmp_path / name)
    again = read_scan(tmp_path / name)
    np.testing.assert_array_equal(again.voxels, scan.voxels)
    np.testing.assert_allclose(again.affine, AFFINE, atol=1e-6)
    assert again.units == "BQML"


def test_bids_sidecar_stays_with_its_image_and_anatomy_is_skipped(tmp_path):
    save(tmp_path / "in" / "sub-1" / "anat" / "sub-1_T1w.nii.gz")
    sidecar = save(tmp_path / "in" / "sub-1" / "pet" / "sub-1_pet.nii.gz").with_name("sub-1_pet.json")
    sidecar.write_text(json.dumps(SIDECAR), encoding="utf-8-sig")
    assert denoise(tmp_path / "in", tmp_path / "out") == 0
    assert (tmp_path / "out" / "sub-1" / "pet" / sidecar.name).read_bytes() == sidecar.read_bytes()
    assert not (tmp_path / "out" / "sub-1" / "anat").exists()
    result = read_scan(tmp_path / "out")
    assert suv_factor(result).single == pytest.approx(1000 * SUV_FACTOR)

    write_scan(to_suv(result), tmp_path / "suv.nii")
    assert not (tmp_path / "suv.json").exists()
    assert suv_factor(read_scan(tmp_path / "suv.nii")).single == 1
    (tmp_path / "suv.json").write_bytes(sidecar.read_bytes())
    assert suv_factor(read_scan(tmp_path / "suv.nii")).single == 1


@pytest.mark.parametrize(
    ("text", "reason"),
    [('{"Units": "Bq/mL",}', "not JSON"), (json.dumps(SIDECAR | {"InjectedRadioactivity": np.inf}), "no Injected")],
)
def test_broken_sidecar_costs_only_the_suv(text, reason, tmp_path):
    save(tmp_path / "in.nii").with_suffix(".json").write_text(text)
    assert denoise(tmp_path / "in.nii", tmp_path / "out.nii") == 0
    with pytest.raises(InputError, match=reason):
        to_suv(read_scan(tmp_path / "out.nii"))


def with_header(content, **fields):
    header = nibabel.Nifti1Header(content[:348])
    for name, value in fields.items():
        header[name] = value
    return header.binaryblock + content[348:]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda content: b"", "not NIfTI"),
        (lambda content: b"not an image" * 100, "not NIfTI"),
        (lambda content: content[:-10], "cut off"),
        (lambda content: gzip.compress(content)[:-30], "cut off"),
        (lambda content: gzip.compress(content)[:-8] + bytes(8), "damaged"),
        (lambda content: with_header(content, dim=[3, 30000, 30000, 30000, 1, 1, 1, 1]), "past the limit"),
        (lambda content: gzip.compress(with_header(content, dim=[3, 900, 900, 900, 1, 1, 1, 1])), "too small"),
        (lambda content: with_header(content, dim=[2, 9, 8, 1, 1, 1, 1, 1]), "not a 3D or 4D"),
        (lambda content: with_header(content, vox_offset=2.0**31), "damaged"),
        (lambda content: with_header(content, scl_slope=2, scl_inter=np.nan), "damaged"),
        (lambda content: with_header(content, srow_x=0), "no usable voxel size"),
        (lambda content: with_header(content, sform_code=0, quatern_b=5), "damaged"),
        (lambda content: gzip.compress(content) + gzip.compress(bytes(2**20)) * 10_000, "expands to more"),
    ],
)
def test_bad_nifti_is_refused(spoil, cause, tmp_path, capsys):
    (tmp_path / "bad.nii.gz").write_bytes(spoil(save(tmp_path / "good.nii").read_bytes()))
    assert denoise(tmp_path / "bad.nii.gz", tmp_path / "out") == 1
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["a.nrrd", "a.mha"])
def test_bad_itk_file_is_refused(name, tmp_path):
    write_scan(Scan(VALUES, AFFINE), tmp_path / name)
    content = (tmp_path / name).read_bytes()
    for spoiled, cause in ((content[:-99], "cut off"), (content.replace(b"7 8 9", b"7000 8000 900"), "limit of")):
        (tmp_path / name).write_bytes(spoiled)
        with pytest.raises(InputError, match=cause):
            read_scan(tmp_path / name)


@pytest.mark.parametrize("name", ["a.nrrd", "a.mha"])
@pytest.mark.parametrize("spoil", [lambda content: content[:-99], lambda content: content[:-99] + bytes(99)])
def test_damaged_compressed_itk_file_is_refused(name, spoil, tmp_path):
    sitk.WriteImage(sitk.GetImageFromArray(VALUES), tmp_path / name, useCompression=True)
    (tmp_path / name).write_bytes(spoil((tmp_path / name).read_bytes()))
    with pytest.raises(InputError, match="damaged"):
        read_scan(tmp_path / name)


@given(st.tuples(*[st.floats(-180, 180)] * 3), st.floats(0.4, 1.0))
def test_resampling_agrees_with_nibabel(angles, zoom):
    grid = np.eye(4)
    grid[:3, :3] = zoom * Rotation.from_euler("xyz", angles, degrees=True).as_matrix()
    grid[:3, 3] = (AFFINE @ (4, 3.5, 3, 1))[:3]
    expected = resample_from_to(nibabel.Nifti1Image(VALUES, AFFINE), ((3, 4, 5), grid), order=1).get_fdata()
    moved = resample(Scan(VALUES, AFFINE), Scan(np.zeros((3, 4, 5), np.float32), grid))
    np.testing.assert_allclose(moved.voxels, expected, atol=1e-3)


def test_labels_follow_patient_coordinates(tmp_path):
    labels = (VALUES * 10).astype(int)
    write_labels(labels, AFFINE, tmp_path / "labels.nii.gz")
    nibabel.as_closest_canonical(nibabel.load(tmp_path / "labels.nii.gz")).to_filename(tmp_path / "turned.nii")
    np.testing.assert_array_equal(read_labels(tmp_path / "turned.nii", Scan(VALUES, AFFINE)), labels)
    with pytest.raises(InputError, match="not a label map"):
        read_labels(save(tmp_path / "pet.nii"))


def test_the_denoising_path_imports_nothing_heavy():
    heavy = {"torch", "monai", "SimpleITK", "itk", "scipy", "nibabel", "matplotlib"}
    script = f"import sys, petdenoise.jobs.batch; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
