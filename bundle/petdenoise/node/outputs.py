"""All that the node makes of one source. The denoised series lies in a folder, and each further one in a subfolder."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from petdenoise.jobs.harmonised import NAME as HARMONISED
from petdenoise.jobs.harmonised import harmonised
from petdenoise.node.audit import without_values
from petdenoise.node.routing import Choice
from petdenoise.node.spool import sync
from petdenoise.scans import DicomSource, Scan, find_scans, read_scan, write_scan


class Written(NamedTuple):
    """The denoised series' UID; how many foci its evidence lists; and why evidence that was asked for is missing."""

    result: str
    foci: int | None = None
    fault: str = ""


def write_outputs(source: Scan, result: Scan, choice: Choice, folder: Path) -> Written:
    """Write the series and wait until they are on disk. `source` must still hold its values if evidence is wanted."""
    write_scan(result, folder)
    files = find_scans(folder).only_scan(folder)
    assert isinstance(files.source, DicomSource) and result.derivation
    written = Written(files.source.dicom_text("SeriesInstanceUID"))
    if choice.harmonise:
        write_scan(
            harmonised(read_scan(files), choice.harmonise, replace(result.derivation, edition=0)), folder / HARMONISED
        )
    if choice.evidence:
        from petdenoise.evidence.dicom import write_evidence
        from petdenoise.evidence.findings import find_evidence

        try:
            findings = find_evidence(source, result)
            write_evidence(findings, files.source, folder)
            written = written._replace(foci=len(findings.foci))
        except (OSError, MemoryError):
            raise
        except Exception as error:  # The series has passed its checks, so it is delivered all the same.
            written = written._replace(fault=without_values(error))
    for path in (*folder.rglob("*"), folder, folder.parent):
        sync(path)
    return written
