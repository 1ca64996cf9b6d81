"""Headers for a series that no scanner made."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from pydicom import uid

from petdenoise import __version__
from petdenoise.scans.dicom.derived import MAKER, new_uid
from petdenoise.scans.dicom.file import DicomFile
from petdenoise.scans.dicom.header import code, new_header
from petdenoise.scans.dicom.plane import Plane
from petdenoise.scans.dicom.series import DicomSource
from petdenoise.scans.scan import LPS_TO_RAS, Affine, spacing_of
from petdenoise.scans.suv.radionuclides import F18_HALF_LIFE_S

_SCAN_START = datetime(2020, 1, 1, 12)
_CYCLE_MS = 1000.0


def new_dicom_source(
    shape: tuple[int, ...],
    affine: Affine,
    *,
    patient: str,
    description: str,
    series_number: int = 1,
    weight_kg: float = 70.0,
    dose_bq: float = 250e6,
    uptake_s: float = 3600.0,
    duration_s: float | Sequence[float] = 120.0,
    gated: bool = False,
    tracer: str = "Fluorodeoxyglucose",
) -> DicomSource:
    """The `source` of a simulated static, dynamic or gated F-18 scan in Bq/mL, so that it can be written as DICOM.

    Series with the same `patient` share a study and a frame of reference. Their SUV factor is
    `1000 * weight_kg / (dose_bq * 2 ** (-uptake_s / 6586.2))`. `duration_s` is one for all frames, or each frame's.
    """
    frames, slices, rows, columns = (1, *shape)[-4:]
    lps = LPS_TO_RAS @ affine
    spacing = spacing_of(affine)
    day, clock = _SCAN_START.strftime("%Y%m%d"), _SCAN_START.strftime("%H%M%S")
    injection = _SCAN_START - timedelta(seconds=uptake_s)
    series_uid = new_uid(patient, description, str(series_number))
    injected = new_header(
        Radiopharmaceutical=tracer,
        RadiopharmaceuticalStartTime=injection.strftime("%H%M%S"),
        RadiopharmaceuticalStartDateTime=injection.strftime("%Y%m%d%H%M%S"),
        RadionuclideTotalDose=dose_bq,
        RadionuclideHalfLife=F18_HALF_LIFE_S,
        RadionuclideCodeSequence=code("77004003", "SCT", "^18^Fluorine"),
    )
    common = new_header(
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=uid.PositronEmissionTomographyImageStorage,
        PatientName=f"Simulated^{patient}".encode(),
        PatientID=patient.encode(),
        PatientBirthDate="",
        PatientSex="O",
        PatientWeight=weight_kg,
        StudyInstanceUID=new_uid(patient, "study"),
        StudyDate=day,
        StudyTime=clock,
        StudyID="1",
        StudyDescription="Simulation",
        AccessionNumber="",
        ReferringPhysicianName="",
        FrameOfReferenceUID=new_uid(patient, "frame of reference"),
        PositionReferenceIndicator="",
        Manufacturer=MAKER,
        ManufacturerModelName="Simulator",
        SoftwareVersions=__version__,
        Modality="PT",
        SeriesInstanceUID=series_uid,
        SeriesNumber=series_number,
        SeriesDescription=description[:64],
        SeriesDate=day,
        SeriesTime=clock,
        SeriesType="STATIC\\IMAGE",
        BodyPartExamined="WHOLEBODY",
        Units="BQML",
        CountsSource="EMISSION",
        NumberOfSlices=slices,
        CorrectedImage="DECY\\ATTN\\SCAT\\RAN\\NORM\\DCAL",
        DecayCorrection="START",
        CollimatorType="NONE",
        RadiopharmaceuticalInformationSequence=[injected],
        PatientOrientationCodeSequence=[],
        PatientGantryRelationshipCodeSequence=[],
        ImageType="ORIGINAL\\PRIMARY",
        AcquisitionDate=day,
        Rows=rows,
        Columns=columns,
        PixelSpacing=spacing[1:].tolist(),
        SliceThickness=spacing[0],
        ImageOrientationPatient=[*lps[:3, 2] / spacing[2], *lps[:3, 1] / spacing[1]],
        RescaleIntercept="0",
    )
    durations = np.broadcast_to(duration_s, frames).tolist()
    starts = [0.0] * frames if gated else np.cumsum([0, *durations]).tolist()
    if gated:
        common = common.updated(
            SeriesType="GATED\\IMAGE", NumberOfRRIntervals=1, NumberOfTimeSlots=frames, BeatRejectionFlag="N"
        )
    elif frames > 1:
        common = common.updated(SeriesType="DYNAMIC\\IMAGE", NumberOfTimeSlices=frames)

    def plane(frame: int, index: int) -> Plane:
        number, middle_s = frame * slices + index + 1, starts[frame] + durations[frame] / 2
        header = common.updated(
            SOPInstanceUID=new_uid(series_uid, str(number)),
            InstanceNumber=number,
            ImageIndex=number,
            ImagePositionPatient=(lps @ (index, 0, 0, 1))[:3].tolist(),
            AcquisitionTime=(_SCAN_START + timedelta(seconds=starts[frame])).strftime("%H%M%S"),
            ActualFrameDuration=round(durations[frame] * 1000),
            FrameReferenceTime=middle_s * 1000,
            DecayFactor=2 ** (middle_s / F18_HALF_LIFE_S),
        )
        if gated:
            header = header.updated(TriggerTime=frame * _CYCLE_MS / frames, FrameTime=_CYCLE_MS / frames)
        return Plane(DicomFile(Path(), header), 0, header)

    planes = tuple(tuple(plane(frame, index) for index in range(slices)) for frame in range(frames))
    return DicomSource(planes, affine, simulated=True)
