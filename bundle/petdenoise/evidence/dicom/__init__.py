"""The evidence as DICOM objects in the result's study: a summary in pictures, a segmentation and a TID 1500 report.

They are built from `Header`s, as highdicom takes half as long to write them as a whole body takes to denoise.
"""

from pathlib import Path

from PIL import Image
from pydicom import uid

from petdenoise import __version__
from petdenoise.errors import plural
from petdenoise.evidence import wording
from petdenoise.evidence.dicom.segmentation import new_segmentation
from petdenoise.evidence.dicom.structured_report import new_report
from petdenoise.evidence.dicom.summary import summary_sheets
from petdenoise.evidence.findings import Findings
from petdenoise.scans import DicomSource
from petdenoise.scans.dicom.derived_objects import DerivedObjects
from petdenoise.scans.dicom.header import Header, new_header

# The new series follow the harmonised one, which comes first after the result.
_PLACES = {"summary": 2, "segmentation": 3, "measurements": 4}
# These must be present. The result's own take their place.
_EMPTY = "PatientID PatientName PatientBirthDate PatientSex AccessionNumber StudyID StudyDate StudyTime"


def write_evidence(findings: Findings, result: DicomSource, folder: Path) -> None:
    """Write each new series into a subfolder. A scan with no activity gets only the summary.

    Args:
        result: The denoised series as it was written. The objects refer to its images, and their UIDs follow from its.
    """
    study = DerivedObjects(result)

    def write(kind: str, description: str, content: Header, number: int = 1) -> Header:
        names = study.naming(kind, _PLACES[kind], f"Denoising report{description}", number)
        header = content.updated(
            **dict.fromkeys([*_EMPTY.split(), "ReferringPhysicianName"], ""),
            StudyInstanceUID=study.study_uid,
            SeriesInstanceUID=names["series_instance_uid"],
            SeriesNumber=names["series_number"],
            SeriesDescription=names["series_description"],
            SOPInstanceUID=names["sop_instance_uid"],
            InstanceNumber=number,
            Manufacturer=names["manufacturer"],
            SoftwareVersions=__version__,
        )
        study.save(header, folder / kind / f"{number:05d}.dcm")
        return header

    places = f", {plural(len(findings.foci), 'place')} to check" if findings.foci else ""
    for number, sheet in enumerate(summary_sheets(findings), start=1):
        write("summary", f"{places}{', SERIES MARKED' if findings.marks else ''}", _capture(sheet), number)
    if segments := [*wording.shown(findings), *findings.foci[: wording.MOST_SHOWN]]:
        outlines = write("segmentation", ": outlines", new_segmentation(findings, segments, result, study))
        write("measurements", ": measurements", new_report(findings, segments, outlines))


def _capture(sheet: Image.Image) -> Header:
    return new_header(
        SOPClassUID=uid.SecondaryCaptureImageStorage,
        Modality="OT",
        ImageType="DERIVED\\SECONDARY\\OTHER",
        ConversionType="WSD",
        PatientOrientation="L\\F",
        Laterality="",
        BurnedInAnnotation="NO",  # The sheets hold text, but none that names the patient.
        PhotometricInterpretation="RGB",
        SamplesPerPixel=3,
        PlanarConfiguration=0,
        Rows=sheet.height,
        Columns=sheet.width,
        BitsAllocated=8,
        BitsStored=8,
        HighBit=7,
        PixelRepresentation=0,
        PixelData=sheet.tobytes(),
    )
