"""Series that say nothing of where they came from.

No header is copied, so none has to be cleaned: a series holds its voxels, its geometry and its code.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom import uid

from petdenoise.scans import SUV_UNITS, DicomSource, Scan, new_dicom_source, read_scan, suv_factor, write_scan
from petdenoise.scans.dicom.header import Header
from petdenoise.scans.dicom.plane import Plane
from petdenoise.scans.dicom.suv import suv_factor_of
from petdenoise.scans.scan import Affine, Volume

_PET_ONLY = (
    *("SeriesType", "Units", "CountsSource", "NumberOfSlices", "CorrectedImage", "DecayCorrection", "CollimatorType"),
    *("RadiopharmaceuticalInformationSequence", "PatientOrientationCodeSequence", "ImageIndex", "DecayFactor"),
    *("PatientGantryRelationshipCodeSequence", "ActualFrameDuration", "FrameReferenceTime"),
)


def write_pet(voxels: Volume, affine: Affine, in_suv: bool, code: str, folder: Path, dicom: bool) -> None:
    """Write PET into `folder`. DICOM states a nominal weight and dose, from which a viewer gets the true SUV."""
    # Negative values would make some arms' pixels signed, and compression would make smooth arms smaller.
    voxels = np.maximum(voxels, 0)
    if not dicom:
        write_scan(Scan(voxels, affine, SUV_UNITS if in_suv else None), folder / f"{code}_pet.nii")
        return
    source = _source(voxels, affine, code, "PET", 1)
    if in_suv:
        voxels /= suv_factor(Scan(voxels, affine, "BQML", source)).values
    else:
        source = _with_headers(source, [plane.header.updated(Units="PROPCNTS") for plane in source.planes])
    write_scan(Scan(voxels, affine, source=source), folder / "pet")


def write_ct(voxels: Volume, affine: Affine, code: str, folder: Path, dicom: bool) -> None:
    """Write CT into `folder`, in the same study and frame of reference as the PET with this code."""
    if not dicom:
        write_scan(Scan(voxels, affine), folder / f"{code}_ct.nii")
        return
    source = _source(voxels, affine, code, "CT", 2)
    headers = [
        plane.header.without(*_PET_ONLY).updated(
            SOPClassUID=uid.CTImageStorage,
            Modality="CT",
            ImageType="DERIVED\\SECONDARY\\AXIAL",
            KVP="",
            AcquisitionNumber="",
            PatientPosition="",
        )
        for plane in source.planes
    ]
    write_scan(Scan(voxels, affine, source=_with_headers(source, headers)), folder / "ct")


def read_pet(folder: Path) -> tuple[Scan, float | None]:
    """What `write_pet` wrote, and any factor to SUV. The nominal weight and dose need not fit the voxels."""
    scan = read_scan(folder)
    if isinstance(scan.source, DicomSource) and scan.units == "BQML":
        return scan, float(suv_factor_of(scan.source).values.max())
    return scan, 1.0 if scan.units == SUV_UNITS else None


def read_ct(folder: Path) -> Scan | None:
    path = next(filter(Path.exists, (folder / "ct", folder / f"{folder.name}_ct.nii")), None)
    return read_scan(path, pet_only=False) if path else None


def _source(voxels: Volume, affine: Affine, code: str, description: str, number: int) -> DicomSource:
    source = new_dicom_source(
        voxels.shape, affine, patient=code, description=description, series_number=number, tracer=""
    )
    neutral = {
        "PatientName": f"{code}^",
        "StudyDescription": "Reading",
        "Manufacturer": "",
        "PatientIdentityRemoved": "YES",
    }
    headers = [
        plane.header.without("ManufacturerModelName", "SoftwareVersions").updated(
            DeidentificationMethod="New headers, with nominal dates, weight and dose", **neutral
        )
        for plane in source.planes
    ]
    return _with_headers(source, headers)


def _with_headers(source: DicomSource, headers: list[Header]) -> DicomSource:
    planes = (
        Plane(replace(plane.file, header=header), 0, header)
        for plane, header in zip(source.planes, headers, strict=True)
    )
    return replace(source, frames=(tuple(planes),))
