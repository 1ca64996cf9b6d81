"""All that the node makes of one source. The denoised series lies in a folder, and each further one in a subfolder."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from petdenoise import __version__
from petdenoise.denoising.series import Denoised
from petdenoise.errors import plural
from petdenoise.jobs.harmonised import NAME as HARMONISED
from petdenoise.jobs.harmonised import harmonised
from petdenoise.node.audit import without_values
from petdenoise.node.routing import Choice
from petdenoise.node.spool import sync
from petdenoise.scans import DicomSource, Mark, Scan, find_scans, read_scan, write_scan


class Written(NamedTuple):
    """The denoised series' UID; how many foci its evidence lists; and why evidence that was asked for is missing."""

    result: str
    foci: int | None = None
    fault: str = ""


def marked(denoised: Denoised, choice: Choice, unconfirmed: int | None) -> tuple[Scan, list[str]]:
    """The result with the node's own marks, and each of its marks as the status words it.

    Args:
        unconfirmed: Its count of images, if nothing says that these are all.
    """
    derivation, marks = denoised.scan.derivation, [f"out of the model's range: {it}" for it in denoised.out_of_range]
    assert derivation
    if choice.is_test:  # Nobody must take it for a denoised series.
        details = (
            f"A test of petdenoise {__version__} with the model identity, which changes no value. Not for reading."
        )
        derivation = replace(derivation, label="TEST-ONLY", details=details)
    if choice.objection:
        derivation = derivation.marked(Mark.NOT_QUALIFIED, choice.objection)
        marks.append(choice.unqualified)
    if unconfirmed:
        count = plural(unconfirmed, "image")
        reason = (
            f"{count} came, and the source does not confirm that count. "
            "A series from the same source with more images replaces this one"
        )
        derivation = derivation.marked(Mark.INCOMPLETE, reason, f" ({count})")
        marks.append("may be incomplete: nothing confirms its count of images")
    return replace(denoised.scan, derivation=derivation), marks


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
