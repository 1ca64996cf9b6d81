"""What the reports share."""

from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path

from petdenoise.qualification.approval import EQUIPMENT, named
from petdenoise.reporting.page import Statement, write_page
from petdenoise.scans import DicomSource, ScanFiles
from petdenoise.scans.dicom.kinds import series_description
from petdenoise.scans.dicom.times import series_time

COLOURS = {"raw": "#777777", "filtered": "#e69f00", "denoised": "#0072b2", "allowed": "#1b7f4b"}


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def equipment(scans: Sequence[ScanFiles]) -> dict[str, list[str]]:
    """The scanners, reconstructions, tracers and voxel sizes, as far as the headers name them."""
    found = {name.capitalize(): [named(scan, keys) for scan in scans] for name, keys in EQUIPMENT.items()}
    found["Tracer"] = [scan.source.tracer for scan in scans]
    found["Voxels"] = [" × ".join(f"{edge:.2g}" for edge in scan.spacing[::-1]) + " mm" for scan in scans]
    return {name: kinds for name, texts in found.items() if (kinds := sorted({text.strip() for text in texts} - {""}))}


def series_named(scan: ScanFiles) -> str:
    """Its number, description, date and UID. A file's name may be a patient's, so a file is known by its hash."""
    if not isinstance(source := scan.source, DicomSource):
        return f"An image file with the SHA-256 {source.fingerprint[:16]}"
    number, time = source.dicom_text("SeriesNumber"), series_time(source.header)
    parts = (
        number and f"No. {number}",
        series_description(source.header),
        f"{time:%Y-%m-%d %H:%M}" if time else "no date",
    )
    return ", ".join(filter(None, (*parts, f"UID {source.dicom_text('SeriesInstanceUID')}")))


def write_signed_page(
    template: str,
    path: Path,
    statements: Sequence[Statement],
    settings: Mapping[str, object],
    scans: Sequence[ScanFiles],
    **context: object,
) -> None:
    """A page that starts with the answer, and ends with what was tested and a place to sign."""
    tested = {name[0].upper() + name[1:]: value for name, value in settings.items()}
    tested |= {name: "; ".join(kinds) for name, kinds in equipment(scans).items()}
    write_page(template, path, statements=statements, tested=tested, today=date.today(), **context)
