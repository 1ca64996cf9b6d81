"""ECAT 7, Analyze and NIfTI pairs."""

import gzip
import json
import struct
import subprocess

import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel import ecat

from pet_files import SUV_FACTOR, denoise, make_series
from petdenoise.cli import main
from petdenoise.errors import InputError
from petdenoise.scans import find_scans, read_scan, suv_factor
from petdenoise.scans.inspection import describe_scan
from petdenoise.scans.scan import reverse_axes

# As ECAT stores them: (frames, planes, rows, columns).
STORED = np.random.default_rng(0).integers(100, 3000, (3, 9, 10, 12)).astype(">i2")
VALUES = np.random.default_rng(0).uniform(1, 100, (9, 8, 10)).astype(np.float32)
AFFINE = np.array([[0, 0, -3.0, 10], [2.0, 0, 0, -20], [0, -2.5, 0, 30], [0, 0, 0, 1]])
RATE = np.log(2) / 6586.2


def block(dtype, fields):
    record = np.zeros((), dtype.newbyteorder(">"))
    for name, value in fields.items():
        record[name] = value
    return record.tobytes().ljust(512, b"\0")


def ecat_bytes(stored=STORED, numbers=None, statuses=None, corrected_to=0, frame=(), **changes):
    """Frames of 60 s, an hour after 350 MBq for 70 kg. Frame n has the scale n, and the calibration is 2."""
    numbers = numbers or range(1, len(stored) + 1)
    main = {"magic_number": "MATRIX72v", "sw_version": 72, "file_type": 7, "patient_name": "Doe, Jane"}
    main |= {"ecat_calibration_factor": 2, "calibration_unitS": 1, "data_units": "Bq/cc", "patient_orientation": 3}
    main |= {"isotope_name": "F-18", "isotope_halflife": 6586.2, "radiopharmaceutical": "FDG", "dosage": 350e6}
    main |= {"scan_start_time": 10**9, "dose_start_time": 10**9 - 3600, "patient_weight": 70, "num_frames": len(stored)}
    content, rows = [], []
    for voxels, number, status in zip(stored, numbers, statuses or [1] * len(stored), strict=True):
        start = 60 * (number % 512 - 1)
        fields = {"data_type": 6, "num_dimensions": 3, "scale_factor": number % 512, "corrections_applied": 515}
        fields |= {f"{axis}_dimension": size for axis, size in zip("zyx", voxels.shape, strict=True)}
        fields |= {"x_pixel_size": 0.2, "y_pixel_size": 0.25, "z_pixel_size": 0.3, "frame_duration": 60_000}
        fields |= {"frame_start_time": 1000 * start, "decay_corr_fctr": np.exp(RATE * (start + 30 - corrected_to))}
        if len(rows) % 31 == 0:
            content.append(None)
        first = len(content) + 2
        data = block(ecat.subhdr_dtype, fields | dict(frame)) + voxels.tobytes()
        content += [data[at : at + 512].ljust(512, b"\0") for at in range(0, len(data), 512)]
        rows.append((0x01010000 + number, first, len(content) + 1, status))
    lists = [index for index, each in enumerate(content) if each is None]
    for count, (index, following) in enumerate(zip(lists, [*lists[1:], 0], strict=True)):
        own = rows[31 * count : 31 * count + 31]
        content[index] = (
            np.array([(31 - len(own), following + 2, 0, len(own)), *own], ">i4").tobytes().ljust(512, b"\0")
        )
    return block(ecat.hdr_dtype, main | changes) + b"".join(content)


def save_ecat(path, *arguments, **changes):
    content = ecat_bytes(*arguments, **changes)
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


@pytest.mark.parametrize("name", ["a.v", "A.V", "a.v.gz", "a.img"])
def test_ecat_has_each_frame_s_scale_its_times_and_suv(name, tmp_path):
    assert denoise(save_ecat(tmp_path / name), tmp_path / "out.nii") == 0
    result, reference = nibabel.load(tmp_path / "out.nii"), ecat.load(save_ecat(tmp_path / "b.v"))
    expected = (STORED * np.reshape([2, 4, 6], (3, 1, 1, 1)))[:, ::-1, ::-1, ::-1].T
    np.testing.assert_array_equal(result.get_fdata(), expected)
    np.testing.assert_array_equal(reference.get_fdata(), expected)
    np.testing.assert_allclose(result.affine, reference.affine, atol=1e-5)
    assert (result.header.get_zooms(), result.header.get_xyzt_units()) == ((2, 2.5, 3, 0), ("mm", "unknown"))
    sidecar = json.loads((tmp_path / "out.json").read_text())
    assert (sidecar["FrameTimesStart"], sidecar["FrameDuration"]) == ([0, 60, 120], [60] * 3)
    assert suv_factor(read_scan(tmp_path / "out.nii")).single == pytest.approx(SUV_FACTOR)
    assert not any(b"Doe" in path.read_bytes() for path in tmp_path.glob("out*"))


def test_ecat_lies_where_dcm2niix_puts_it(program, tmp_path):
    source = save_ecat(tmp_path / "a.v", STORED[:1])
    subprocess.run([program("dcm2niix"), "-f", "theirs", "-o", tmp_path, source], check=True, capture_output=True)
    theirs = nibabel.load(tmp_path / "theirs.nii")
    # It leaves the sform's code at 0.
    theirs = nibabel.as_closest_canonical(nibabel.Nifti1Image(theirs.get_fdata(), theirs.header.get_sform()))
    np.testing.assert_allclose(read_scan(source).voxels.T, theirs.get_fdata())


@pytest.mark.parametrize(
    ("position", "axes"), [(3, "LPI"), (2, "RPS"), (1, "RAI"), (5, "PRI"), (6, "PLS"), (0, "LPI"), (8, "LPI")]
)
def test_ecat_s_axes_follow_how_the_patient_lay(position, axes, tmp_path):
    source = save_ecat(tmp_path / "a.v", STORED[:1], patient_orientation=position)
    scan = read_scan(source)
    np.testing.assert_array_equal(scan.voxels.T, ecat.load(source).get_fdata()[..., 0])
    turn = nibabel.orientations.ornt_transform(
        nibabel.io_orientation(reverse_axes(scan.affine)), nibabel.orientations.axcodes2ornt(axes)
    )
    np.testing.assert_array_equal(nibabel.apply_orientation(scan.voxels.T, turn), 2 * STORED[0].T)
    assert bool(scan.source.notes) == (position != 3)


@given(st.permutations(range(1, 41)), st.integers(0, 39))
def test_ecat_frames_come_in_order_without_the_deleted(tmp_path_factory, numbers, deleted):
    statuses = [-1 if index == deleted else 1 for index in range(40)]
    scan = read_scan(
        save_ecat(tmp_path_factory.mktemp("ecat") / "a.v", np.ones((40, 2, 2, 2), ">i2"), numbers, statuses)
    )
    assert scan.voxels[:, 0, 0, 0].tolist() == [2 * number for number in range(1, 41) if number != numbers[deleted]]
    assert "39 of the 40 frames" in scan.source.notes[0]


def test_ecat_s_decay_factor_tells_the_moment_of_correction(tmp_path):
    assert suv_factor(read_scan(save_ecat(tmp_path / "a.v", corrected_to=-3600))).single == pytest.approx(2e-4)


@pytest.mark.parametrize(("flag", "factor", "units"), [(1, 2.4e7, "BQML"), (2, 1, "BQML"), (0, 1, None)])
def test_ecat_s_calibration_factor_is_applied_once(flag, factor, units, tmp_path):
    scan = read_scan(save_ecat(tmp_path / "a.v", STORED[:1], calibration_unitS=flag, ecat_calibration_factor=2.4e7))
    assert scan.voxels.max() == pytest.approx(factor * STORED[0].max())
    assert (scan.units, bool(scan.source.notes)) == (units, units is None)


@pytest.mark.parametrize(
    ("factor", "corrected"), [({}, True), ({"decay_corr_fctr": 1}, False), ({"decay_corr_fctr": 0}, False)]
)
def test_without_a_processing_code_ecat_s_decay_factor_decides(factor, corrected, tmp_path):
    fields = read_scan(save_ecat(tmp_path / "a.v", frame={"corrections_applied": 0} | factor)).source.sidecar.fields
    assert (fields["ImageDecayCorrected"], fields.get("ImageDecayCorrectionTime")) == (
        corrected,
        0 if corrected else None,
    )


@pytest.mark.parametrize(("seconds", "injection"), [(-3600, -3600), (30, 30), (6 * 86400, None), (-6 * 86400, None)])
def test_an_ecat_dose_time_days_from_the_scan_is_not_used(seconds, injection, tmp_path):
    source = save_ecat(tmp_path / "a.v", dose_start_time=10**9 + seconds)
    assert main(["convert", str(source), str(tmp_path / "out.nii")]) == 0
    fields = json.loads((tmp_path / "out.json").read_text())
    assert (fields["TimeZero"], fields["ScanStart"], fields.get("InjectionStart")) == ("01:46:40", 0, injection)
    assert any("implausible" in note for note in read_scan(source).source.notes) == (injection is None)


@pytest.mark.parametrize(
    "change",
    [
        {"corrected_to": -900},
        {"dosage": 9.5},
        {"data_units": "ECAT counts/sec"},
        {"dose_start_time": 0},
        {"patient_weight": np.nan},
        {"frame": {"corrections_applied": 513}},
    ],
    ids=str,
)
def test_doubtful_ecat_headers_cost_only_the_suv(change, tmp_path):
    scan = read_scan(save_ecat(tmp_path / "a.v", **change))
    with pytest.raises(InputError, match="SUV is unavailable"):
        suv_factor(scan)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (ecat_bytes()[:100], "damaged"),
        (ecat_bytes()[:-600], "cut off"),
        (gzip.compress(ecat_bytes())[:-8] + bytes(8), "damaged"),
        (ecat_bytes(file_type=11), "not an image volume"),
        (ecat_bytes(numbers=[1, 0x1001, 0x2001]), "bed positions"),
        (ecat_bytes(numbers=[1, 2, 2]), "damaged"),
        (ecat_bytes(statuses=[-1] * 3), "damaged"),
        (ecat_bytes([STORED[0], STORED[1, :4]]), "different sizes"),
        (ecat_bytes(frame={"x_dimension": 60000}), "past the limit"),
        (ecat_bytes(frame={"x_pixel_size": 0}), "no usable voxel size"),
        (ecat_bytes(frame={"scale_factor": np.nan}), "scale"),
        (ecat_bytes(frame={"data_type": 4}), "type of number"),
        (ecat_bytes()[:512] + 2 * struct.pack(">4i", 31, 3, 0, 0).ljust(512, b"\0"), "damaged"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_bad_ecat_is_refused(content, cause, tmp_path, capsys):
    path = tmp_path / ("a.v" if content.startswith(b"MATRIX") else "a.v.gz")
    path.write_bytes(content)
    assert denoise(path, tmp_path / "out.nii") == 1
    assert cause in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("kind", [nibabel.Nifti1Pair, nibabel.Nifti2Pair])
@pytest.mark.parametrize("name", ["a.hdr", "a.img", "a.img.gz", "A.HDR"])
def test_a_nifti_pair_becomes_one_file_with_its_geometry(kind, name, tmp_path):
    image = kind(VALUES, AFFINE, dtype=np.int16)
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"kept"))
    image.to_filename(tmp_path / name)
    assert denoise(tmp_path / name, tmp_path / "out.nii") == 0
    result = nibabel.load(tmp_path / "out.nii")
    np.testing.assert_allclose(result.get_fdata(), VALUES, atol=0.01)
    np.testing.assert_array_equal(result.affine, AFFINE)
    assert result.header.extensions[0].content == b"kept"


def save_analyze(path, values=VALUES, endianness="<", dtype=np.int16, **fields):
    header = nibabel.Spm2AnalyzeHeader(endianness=endianness)
    image = nibabel.Spm2AnalyzeImage(values, None, header, dtype=dtype)
    image.header.set_zooms((2, 2.5, 3, 1)[: values.ndim])
    for name, value in fields.items():
        image.header[name] = value
    image.to_filename(path)
    return path


@pytest.mark.parametrize(
    ("form", "code"),
    [
        ({"patient_id": "Doe", "descrip": "Doe"}, 0),
        ({"endianness": ">"}, 0),
        ({"values": np.stack([VALUES] * 2, -1)}, 0),
        ({"values": np.full((9, 8, 10), 0x8B1F - 2**16, np.int16)}, 0),
        ({"origin": [3, 4, 5, 0, 0]}, 2),
    ],
    ids=lambda each: "-".join(each) if isinstance(each, dict) else "",
)
def test_analyze_keeps_its_order_and_claims_no_sides(form, code, tmp_path):
    source = nibabel.load(save_analyze(tmp_path / "a.hdr", **form))
    assert main(["convert", str(tmp_path / "a.hdr"), str(tmp_path / "out.nii")]) == 0
    result = nibabel.load(tmp_path / "out.nii")
    np.testing.assert_allclose(result.get_fdata(), source.get_fdata(), rtol=1e-6)
    np.testing.assert_allclose(result.affine, source.affine)
    assert (result.header["qform_code"], result.header["sform_code"]) == (0, code)
    assert b"Doe" not in (tmp_path / "out.nii").read_bytes()
    assert "left and right" in read_scan(tmp_path / "a.img").source.notes[0]


def test_analyze_follows_its_unit_and_spm_s_matrix(tmp_path):
    assert read_scan(save_analyze(tmp_path / "a.hdr", vox_units="cm")).spacing.tolist() == [30, 25, 20]
    nibabel.Spm2AnalyzeImage(VALUES, AFFINE).to_filename(tmp_path / "b.hdr")
    scan = read_scan(tmp_path / "b.hdr")
    np.testing.assert_allclose(reverse_axes(scan.affine), AFFINE)
    assert scan.source.notes == ()


@pytest.mark.parametrize(
    ("name", "spoil", "cause"),
    [
        ("a.img", lambda content: None, "no .img file"),
        ("a.img", lambda content: content[:-2], "cut off"),
        ("a.hdr", lambda content: content[:200], "damaged"),
        ("a.hdr", lambda content: content[:80] + bytes(4) + content[84:], "no usable voxel size"),
        ("a.hdr", lambda content: content[:42] + b"\xff\x7f" + content[44:], "past the limit"),
        ("a.mat", lambda content: b"not a matrix", "orientation matrix"),
    ],
)
def test_a_bad_pair_is_refused(name, spoil, cause, tmp_path):
    save_analyze(tmp_path / "a.hdr")
    path = tmp_path / name
    path.touch()
    path.write_bytes(content) if (content := spoil(path.read_bytes())) else path.unlink()
    with pytest.raises(InputError, match=cause):
        read_scan(tmp_path)


def test_a_folder_s_files_are_told_apart_by_content(tmp_path):
    make_series().save(tmp_path, name="{:03d}.img")
    save_ecat(tmp_path / "brain.v")
    save_analyze(tmp_path / "chest.hdr")
    save_analyze(tmp_path / "chest_mask.hdr")
    nibabel.Nifti1Image(VALUES, AFFINE).to_filename(tmp_path / "chest.nii")
    (tmp_path / "brain.v.hdr").write_text("!INTERFILE :=")
    found = find_scans(tmp_path)
    assert {scan.place.name: describe_scan(scan)["format"] for scan in found.scans} == {
        tmp_path.name: "DICOM",
        "brain.nii.gz": "ECAT 7",
        "chest_hdr.nii.gz": "Analyze",
        "chest.nii": "NIfTI",
    }
    assert (found.skipped_kinds, found.refused) == ({"mask": 1, "other": 1}, [])


def test_older_files_are_evaluated_against_their_results(tmp_path, capsys):
    for folder in ("full", "ai"):
        (tmp_path / folder).mkdir()
    for source in (save_ecat(tmp_path / "full" / "p1.v", STORED[:1]), save_analyze(tmp_path / "full" / "p2.hdr")):
        assert denoise(source, tmp_path / "ai" / f"{source.stem}.nii.gz") == 0
    assert main(["evaluate", *(str(tmp_path / name) for name in ("full", "ai")), "--out", str(tmp_path / "out")]) == 0
    assert "PSNR is ∞" in capsys.readouterr().out


def test_results_in_a_folder_are_nifti_and_a_batch_resumes(tmp_path, capsys):
    (tmp_path / "in").mkdir()
    save_ecat(tmp_path / "in" / "a.v")
    save_analyze(tmp_path / "in" / "b.hdr")
    assert denoise(tmp_path / "in" / "b.img", tmp_path / "one") == 0
    assert "note: Analyze does not record left and right" in capsys.readouterr().out
    assert [denoise(tmp_path / "in", tmp_path / "all") for _ in range(2)] == [0, 0]
    assert "0 denoised, 2 already done" in capsys.readouterr().out
    results = sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.nii.gz"))
    assert results == ["all/a.nii.gz", "all/b.nii.gz", "one/b.nii.gz"]
