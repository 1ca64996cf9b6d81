"""What `petdenoise denoise --report` writes for one scan."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from petdenoise.evidence.findings import Findings, find_evidence
from petdenoise.evidence.pictures import close_up, comparison
from petdenoise.evidence.wording import MOST_SHOWN, measurements, statements
from petdenoise.measures.noise import BEYOND_DOUBT, relative_noise
from petdenoise.reporting.page import Statement, write_page
from petdenoise.reporting.tiles import image_uri
from petdenoise.scans import Derivation, DicomSource, Scan, find_scans, write_scan
from petdenoise.scans.dicom.derived import is_denoised
from petdenoise.scans.formats.names import REPORT_NAME
from petdenoise.scans.geometry.coordinates import POSITION_COLUMNS
from petdenoise.scans.geometry.orientation import axial_affine
from petdenoise.tables import write_table

_COLUMNS = (
    *("focus", "verdict", "support", "kept", "diameter_mm", "max_before", "max_after"),
    *(*POSITION_COLUMNS, "coordinates", "slice"),
)
# In the map, a focus with no support at all must still differ from the background.
_LEAST_SUPPORT = 0.1


def write_report(source: Scan, denoised: Scan, folder: Path) -> None:
    """Write `report.html`, `comparison.png`, `foci.csv` and `support.nii.gz`, and for a DICOM result `dicom/`."""
    findings = find_evidence(source, denoised)
    folder.mkdir()
    with ThreadPoolExecutor(1) as background:
        mapping = background.submit(_write_support, findings, folder / "support.nii.gz")
        write_table(folder / "foci.csv", [finding.row for finding in findings.foci], _COLUMNS)
        _write_pages(findings, folder)
        if series := _result_series(source, denoised, folder):
            from petdenoise.evidence.dicom import write_evidence

            write_evidence(findings, series, folder / "dicom")
        mapping.result()


def _result_series(source: Scan, denoised: Scan, folder: Path) -> DicomSource | None:
    """The DICOM series that the result was read from, or has just been written to. That one holds its report."""
    series = denoised.source
    if not isinstance(series, DicomSource) or not isinstance(source.source, DicomSource):
        return None
    if series.fingerprint == source.source.fingerprint and folder.name == REPORT_NAME:
        series = next((scan.source for scan in find_scans(folder.parent).scans), None)
    if not isinstance(series, DicomSource) or series.fingerprint == source.source.fingerprint:
        return None
    return series if is_denoised(series.header) else None


def _write_support(findings: Findings, path: Path) -> None:
    supports = findings.painted([max(each.listed.support, _LEAST_SUPPORT) for each in findings.foci], np.float32)
    derivation = Derivation("Support for foci", "standard deviations of the raw image's noise", denoised=True)
    write_scan(Scan(supports, findings.denoised.affine, derivation=derivation), path)


def _write_pages(findings: Findings, folder: Path) -> None:
    picture = comparison(findings)
    picture.save(folder / "comparison.png", compress_level=1)
    cards = [
        (finding, measurements(finding, findings.units), image_uri(close_up(findings, finding)))
        for finding in findings.foci[:MOST_SHOWN]
    ]
    write_page(
        "evidence.html",
        folder / "report.html",
        statements=[*statements(findings), _noise_and_activity(findings)],
        picture=image_uri(picture),
        cards=cards,
        method=findings.method,
        threshold=BEYOND_DOUBT,
    )


def _noise_and_activity(findings: Findings) -> Statement:
    images = findings.raw, findings.result
    before, after = (relative_noise(image, axial_affine(findings.spacing)) for image in images)
    old, new = (float(image.sum(axis=(1, 2)).sum(dtype=np.float64)) for image in images)
    change = f"Activity in the body changed by {new / old - 1 if old else 0:+z.2%}."
    return Statement("note", f"Noise went from {before:.1%} to {after:.1%}.", change)
