"""What `petdenoise denoise --report` writes for one scan."""

from collections.abc import Callable
from operator import call
from pathlib import Path
from typing import Protocol

import numpy as np

from petdenoise.evidence import wording
from petdenoise.evidence.dicom import write_evidence
from petdenoise.evidence.findings import FOCUS_COLUMNS, MEASUREMENT_COLUMNS, Findings, find_evidence
from petdenoise.evidence.pictures import close_up, comparison, ring_label
from petdenoise.measures.noise import BEYOND_DOUBT, relative_noise
from petdenoise.reporting.page import Statement, write_page
from petdenoise.reporting.tiles import image_uri
from petdenoise.reporting.viewer import ViewerImages, viewer_script
from petdenoise.scans import Derivation, DicomSource, Scan, find_scans, write_scan
from petdenoise.scans.dicom.derived import is_denoised
from petdenoise.scans.formats.names import REPORT_NAME
from petdenoise.scans.geometry.boxes import affine_of
from petdenoise.scans.geometry.orientation import axial_affine, axial_geometry
from petdenoise.scans.notes import describe_series, sides_known
from petdenoise.tables import write_table
from petdenoise.threads import in_threads

# In the map, a focus with no support at all must still differ from the background.
_LEAST_SUPPORT = 0.1
_IMAGES = "images.js"


class Curves(Protocol):
    """The part of a report that only a scan with frames has. It writes `curves.html`."""

    @property
    def findings(self) -> list[Statement]: ...
    def write(self, folder: Path, series: DicomSource | None) -> None: ...


def write_report(
    source: Scan,
    denoised: Scan,
    folder: Path | str,
    *,
    ct: Scan | None = None,
    curves: Callable[[Findings], Curves] | None = None,
    **outlines: Path | str | None,
) -> None:
    """Write the page, the tables and the maps into a new folder, and for a DICOM result `dicom/`.

    Args:
        source: The scan before denoising.
        denoised: The result.
        ct: For the page's viewer to show beneath the PET.
        curves: For the command, which adds the curves of a scan with frames.
        **outlines: As for `find_evidence`.
    """
    findings, folder = find_evidence(source, denoised, **outlines), Path(folder)
    over_time = curves(findings) if curves else None
    folder.mkdir()
    write_table(folder / "measurements.csv", findings.rows(), MEASUREMENT_COLUMNS)
    write_table(folder / "foci.csv", [finding.row for finding in findings.foci], FOCUS_COLUMNS)

    def write_objects() -> None:
        if series := _result_series(source, denoised, folder):
            write_evidence(findings, series, folder / "dicom")
        if over_time:
            over_time.write(folder, series)

    # The first and the last hold Python's lock, so they should not meet.
    parts: list[Callable[[], None]] = [
        write_objects,
        lambda: _write_maps(findings, folder),
        lambda: _images(findings, source, ct).write(folder / _IMAGES),
        lambda: _write_page(findings, describe_series(source), folder, over_time),
    ]
    in_threads(call, parts)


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


def _write_maps(findings: Findings, folder: Path) -> None:
    """They count as denoised, so that no batch takes them for scans."""
    affine = findings.denoised.affine
    noise = Derivation("Noise of a 1 mL mean", "its standard deviation in the original", denoised=True)
    write_scan(Scan(findings.noise(), affine, derivation=noise), folder / "noise.nii.gz")
    supports = findings.painted([max(each.listed.support, _LEAST_SUPPORT) for each in findings.foci], np.float32)
    support = Derivation("Support for foci", "standard deviations of the raw image's noise", denoised=True)
    write_scan(Scan(supports, affine, derivation=support), folder / "support.nii.gz")


def _images(findings: Findings, source: Scan, ct: Scan | None) -> ViewerImages:
    affine = affine_of(findings.box, axial_geometry(source.frames.shape[1:], source.affine)[1])
    volumes, units = {"Original": findings.raw, "Denoised": findings.result}, findings.units.replace("BQML", "Bq/mL")
    return ViewerImages(volumes, affine, units, findings.factor, ct, sides_known(source))


def _write_page(findings: Findings, series: str, folder: Path, curves: Curves | None) -> None:
    measured = wording.shown(findings)
    picture = comparison(findings, measured)
    picture.save(folder / "comparison.png", compress_level=1)
    regions, places = (
        [
            (each, wording.title(each), wording.caption(findings, each), image_uri(close_up(findings, each)))
            for each in kind
        ]
        for kind in (measured, findings.foci[: wording.MOST_SHOWN])
    )
    write_page(
        "evidence.html",
        folder / "report.html",
        series=series,
        script=viewer_script(),
        images=_IMAGES,
        frames=len(findings.denoised.frames),
        ring=ring_label,
        scope=wording.SCOPE,
        statements=[*wording.statements(findings), *(curves.findings if curves else ())],
        has_curves=bool(curves),
        table=wording.table(findings, measured),
        notes=wording.notes(findings),
        left_out=len(findings.measurements) - len(measured),
        changes=list(wording.changes(findings, measured)),
        picture=image_uri(picture),
        regions=regions,
        places=places,
        method=f"{findings.method} {_noise_and_activity(findings)}",
        threshold=BEYOND_DOUBT,
    )


def _noise_and_activity(findings: Findings) -> str:
    images = findings.raw, findings.result
    before, after = (relative_noise(image, axial_affine(findings.spacing)) for image in images)
    old, new = (float(image.sum(axis=(1, 2)).sum(dtype=np.float64)) for image in images)
    change = f"Activity in the body changed by {new / old - 1 if old else 0:+z.2%}."
    return f"Noise went from {before:.1%} to {after:.1%}. {change}"
