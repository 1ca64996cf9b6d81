"""Scans in words, for summaries and errors."""

from pathlib import Path

from petdenoise.scans.dicom.series import DicomSource
from petdenoise.scans.formats.image_file import ImageFile
from petdenoise.scans.inventory import ScanFiles
from petdenoise.scans.scan import Scan


def location(scan: Scan | ScanFiles) -> Path | str:
    """The file or folder that a scan came from."""
    return (scan.source and scan.source.location) or "the scan"


def describe_grid(files: ScanFiles) -> str:
    """For example `128 × 128 × 267 voxels of 4.69 × 4.69 × 3.27 mm`."""
    size = " × ".join(map(str, files.shape[:-4:-1]))
    spacing = " × ".join(f"{edge:.3g}" for edge in files.spacing[::-1])
    return f"{size} voxels of {spacing} mm" + (f", {files.shape[0]} frames" if len(files.shape) == 4 else "")


def describe_series(scan: Scan | ScanFiles) -> str:
    """For a report, such as `Series 3, PET AC, of 2024-05-17`. Any other format has its file's name."""
    source = scan.source
    if not isinstance(source, DicomSource):
        return source.location.name if source and source.location else ""
    day = next(filter(None, map(source.dicom_text, ("SeriesDate", "AcquisitionDate", "StudyDate"))), "")
    date = f"of {day[:4]}-{day[4:6]}-{day[6:]}" if len(day) == 8 else "with no date"
    parts = f"Series {source.dicom_text('SeriesNumber')}".strip(), source.dicom_text("SeriesDescription"), date
    return ", ".join(filter(None, parts))


def sides_known(scan: Scan | ScanFiles) -> bool:
    """Whether the headers tell the patient's left from the right."""
    return not isinstance(scan.source, ImageFile) or scan.source.sides_known


def notes_on(scan: Scan | ScanFiles) -> list[str]:
    """What is unusual about a series, but no reason to refuse it."""
    return list(scan.source.notes) if scan.source else []
