"""PET files in the forms that sites have, written with pydicom alone, and independent readers for them."""

import copy
import subprocess
from dataclasses import dataclass

import nibabel
import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from petdenoise.cli import main

AXIAL = (1, 0, 0, 0, 1, 0)
SHAPE = (7, 34, 38)
FLIP = np.diag([-1.0, -1.0, 1.0, 1.0])
# 70 kg, 350 MBq, one hour of F-18.
SUV_FACTOR = 70_000 / (350e6 * 2 ** (-3600 / 6586.2))


def dataset(**attributes):
    made = Dataset()
    made.update(attributes)
    return made


def code(value, scheme, meaning):
    return [dataset(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)]


@dataclass
class Series:
    """Data sets, with the values and the LPS affine of (slice, row, column) that they stand for."""

    slices: list
    values: np.ndarray
    lps: np.ndarray

    def set(self, **attributes):
        """Set attributes on every slice, or on its radiopharmaceutical; None removes one."""
        for each in self.slices:
            for keyword, value in attributes.items():
                in_sequence = keyword.startswith(("Radionuclide", "RadiopharmaceuticalStart"))
                holder = each.RadiopharmaceuticalInformationSequence[0] if in_sequence else each
                if value is None:
                    holder.pop(keyword, None)
                else:
                    setattr(holder, keyword, value)
        return self

    def set_private(self, group, creator, offset, vr, value):
        for each in self.slices:
            each.private_block(group, creator, create=True).add_new(offset, vr, value)
        return self

    def save(self, folder, syntax=uid.ExplicitVRLittleEndian, name="{:03d}.dcm"):
        for number, each in enumerate(self.slices):
            path = folder / name.format(number)
            path.parent.mkdir(parents=True, exist_ok=True)
            each.file_meta = FileMetaDataset()
            each.file_meta.TransferSyntaxUID = syntax
            each.save_as(path, enforce_file_format=True)
        return folder


def make_series(name="a", *, shape=SHAPE, orientation=AXIAL, steps=3.0, slopes=None, signed=False, frames=1):
    """A conformant PET series of noise with a different slope on each slice, one frame after another."""
    rng = np.random.default_rng(list(name.encode()))
    count = shape[0]
    stored = rng.integers(-3000 if signed else 0, 32767 if signed else 65535, (frames, *shape))
    slopes = rng.uniform(0.2, 0.4, (frames, count)).round(6) if slopes is None else np.resize(slopes, (frames, count))
    along_row, along_column = np.reshape(orientation, (2, 3))
    normal, origin = np.cross(along_row, along_column), np.array([-40.0, 15.0, -300.0])
    heights = np.concatenate([[0], np.cumsum(np.resize(steps, count - 1))])
    slices = []
    for frame, index in np.ndindex(frames, count):
        number = frame * count + index + 1
        each = _common(name)
        each.update(
            {
                "SOPInstanceUID": uid.generate_uid(entropy_srcs=[name, f"image {number}"]),
                "InstanceNumber": number,
                "ImageIndex": number,
                "NumberOfSlices": count,
                "ImageOrientationPatient": [f"{cosine:.8f}" for cosine in orientation],
                "ImagePositionPatient": [f"{mm:.5f}" for mm in origin + heights[index] * normal],
                "Rows": shape[1],
                "Columns": shape[2],
                "PixelRepresentation": int(signed),
                "RescaleSlope": f"{slopes[frame, index]:.8g}",
                "PixelData": stored[frame, index].astype("<i2" if signed else "<u2").tobytes(),
            }
        )
        if frames > 1:
            each.SeriesType, each.NumberOfTimeSlices = ["DYNAMIC", "IMAGE"], frames
            each.AcquisitionTime, each.FrameReferenceTime = f"11{2 * frame:02d}00", 60_000 + 120_000 * frame
        slices.append(each)
    lps = np.eye(4)
    lps[:3] = np.column_stack([normal * heights[-1] / max(count - 1, 1), along_column * 2.5, along_row * 2.0, origin])
    values = stored * slopes[..., None, None]
    return Series(slices, values[0] if frames == 1 else values, lps)


def _common(name):
    injected = dataset(
        Radiopharmaceutical="FDG",
        RadiopharmaceuticalStartTime="100000",
        RadionuclideTotalDose=350_000_000,
        RadionuclideHalfLife=6586.2,
        RadionuclideCodeSequence=code("77004003", "SCT", "^18^Fluorine"),
    )
    return dataset(
        SOPClassUID=uid.PositronEmissionTomographyImageStorage,
        StudyInstanceUID=uid.generate_uid(entropy_srcs=[name[0], "study"]),
        SeriesInstanceUID=uid.generate_uid(entropy_srcs=[name, "series"]),
        FrameOfReferenceUID=uid.generate_uid(entropy_srcs=[name[0], "frame"]),
        PatientName="Doe^Jane",
        PatientID=f"MRN4711{name[0]}",
        PatientSex="F",
        PatientWeight=70,
        PatientSize=1.7,
        **dict.fromkeys(["StudyDate", "SeriesDate", "AcquisitionDate"], "20240305"),
        **dict.fromkeys(["StudyTime", "SeriesTime", "AcquisitionTime"], "110000"),
        **dict.fromkeys(["PatientBirthDate", "ReferringPhysicianName", "StudyID", "AccessionNumber"], ""),
        PositionReferenceIndicator="",
        Modality="PT",
        Manufacturer="ACME",
        SeriesNumber=3,
        SeriesDescription="PET WB",
        BodyPartExamined="WHOLEBODY",
        ImageType=["ORIGINAL", "PRIMARY"],
        SeriesType=["STATIC", "IMAGE"],
        Units="BQML",
        CountsSource="EMISSION",
        CorrectedImage=["DECY", "ATTN", "SCAT"],
        DecayCorrection="START",
        DecayFactor=1.0,
        CollimatorType="NONE",
        RadiopharmaceuticalInformationSequence=[injected],
        PatientOrientationCodeSequence=[],
        PatientGantryRelationshipCodeSequence=[],
        ActualFrameDuration=120_000,
        FrameReferenceTime=60_000,
        SliceThickness=3,
        PixelSpacing=[2.5, 2.0],
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        BitsAllocated=16,
        BitsStored=16,
        HighBit=15,
        RescaleIntercept=0,
    )


def as_enhanced(series):
    """The same images as one Enhanced PET file, with a slope and a position in each frame's groups."""
    whole = copy.deepcopy(series.slices[0])
    kind, count = ["ORIGINAL", "PRIMARY", "STATIC", "NONE"], whole.NumberOfSlices
    frames = [
        dataset(
            PlanePositionSequence=[dataset(ImagePositionPatient=each.ImagePositionPatient)],
            PixelValueTransformationSequence=[
                dataset(RescaleIntercept=0, RescaleSlope=each.RescaleSlope, RescaleType="US")
            ],
            RealWorldValueMappingSequence=[
                dataset(
                    LUTExplanation="Activity",
                    LUTLabel="BQML",
                    MeasurementUnitsCodeSequence=code("Bq/ml", "UCUM", "Becquerels/milliliter"),
                    RealWorldValueIntercept=0.0,
                    RealWorldValueSlope=float(each.RescaleSlope),
                )
            ],
            FrameContentSequence=[
                dataset(
                    FrameAcquisitionDateTime=each.AcquisitionDate + each.AcquisitionTime,
                    FrameReferenceDateTime=each.AcquisitionDate + each.AcquisitionTime,
                    FrameAcquisitionDuration=120_000.0,
                    StackID="1",
                    InStackPositionNumber=(each.ImageIndex - 1) % count + 1,
                    TemporalPositionIndex=(each.ImageIndex - 1) // count + 1,
                )
            ],
        )
        for each in series.slices
    ]
    shared = dataset(
        PixelMeasuresSequence=[dataset(PixelSpacing=whole.PixelSpacing, SliceThickness=3, SpacingBetweenSlices=3)],
        PlaneOrientationSequence=[dataset(ImageOrientationPatient=whole.ImageOrientationPatient)],
        PETFrameTypeSequence=[dataset(FrameType=kind, PixelPresentation="MONOCHROME", VolumetricProperties="VOLUME")],
    )
    classic = "ImagePositionPatient ImageOrientationPatient PixelSpacing SliceThickness RescaleSlope RescaleIntercept"
    classic += " Units SeriesType CorrectedImage DecayCorrection DecayFactor ImageIndex NumberOfSlices"
    classic += " NumberOfTimeSlices FrameReferenceTime ActualFrameDuration AcquisitionDate AcquisitionTime"
    return Series([whole], series.values, series.lps).set(
        **dict.fromkeys(classic.split()),
        SOPClassUID=uid.EnhancedPETImageStorage,
        ImageType=kind,
        NumberOfFrames=len(frames),
        AttenuationCorrected="YES",
        DecayCorrected="YES",
        DecayCorrectionDateTime="20240305110000",
        RadiopharmaceuticalStartTime=None,
        RadiopharmaceuticalStartDateTime="20240305100000",
        RadionuclideTotalDose=350,
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=frames,
        PixelData=b"".join(each.PixelData for each in series.slices),
    )


def denoise(source, output, *options):
    """The exit status of the command with the network that changes nothing."""
    return main(["denoise", str(source), str(output), "--model", "identity", *options])


def read_slices(folder):
    return [pydicom.dcmread(path) for path in sorted(folder.glob("*.dcm"))]


def read_with_dcm2niix(program, folder, scratch):
    """Values as ([frames,] k, j, i) and the LPS affine of (k, j, i)."""
    scratch.mkdir()
    subprocess.run([program("dcm2niix"), "-z", "n", "-b", "n", "-o", scratch, folder], check=True, capture_output=True)
    (path,) = scratch.glob("*.nii")
    image = nibabel.load(path)
    return image.get_fdata().T, (FLIP @ image.affine)[:, [2, 1, 0, 3]]


def read_with_itk(path):
    """As `read_with_dcm2niix`. ITK chooses the pixel type, as it does for most of its users."""
    names = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)) if path.is_dir() else [str(path)]
    image = sitk.ReadImage(names if len(names) > 1 else names[0])
    lps = np.eye(4)
    lps[:3, :3], lps[:3, 3] = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing(), image.GetOrigin()
    return sitk.GetArrayFromImage(image), lps[:, [2, 1, 0, 3]]


def assert_same_image(values, lps, expected, expected_lps, steps=1.0):
    """Each voxel has the expected value, within `steps` 15-bit steps of its slice, at the expected coordinates."""
    assert values.size == expected.size
    indices = np.indices(expected.shape[-3:]).reshape(3, -1)
    found = (np.linalg.inv(lps) @ expected_lps @ np.vstack([indices, np.ones(indices.shape[1])]))[:3]
    assert np.abs(found - found.round()).max() < 0.05
    assert found.round().min() == 0
    there = values[(..., *found.round().astype(int))].reshape(expected.shape)
    step = np.abs(expected).max(axis=(-1, -2), keepdims=True) / 32767
    assert (np.abs(there - expected) <= steps * step).all()


def validator_errors(program, path):
    report = subprocess.run([program("dciodvfy"), path], capture_output=True, check=False).stderr.decode("latin-1")
    return {line for line in report.splitlines() if line.startswith("Error")}
