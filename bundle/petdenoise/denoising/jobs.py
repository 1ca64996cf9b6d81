"""Which scans under an input path are denoised, and where each result goes."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from petdenoise.denoising.series import already_denoised
from petdenoise.errors import InputError
from petdenoise.scans import DicomSource, Inventory, ScanFiles, find_scans
from petdenoise.scans.inventory import Skipped
from petdenoise.scans.names import image_suffix
from petdenoise.staging import is_replaceable, require_free


@dataclass(frozen=True)
class Job:
    """A scan, and the file or the series' folder that its result is written to."""

    files: ScanFiles
    output: Path


@dataclass(frozen=True)
class Plan:
    """The jobs, and in `found` the files that are skipped or refused.

    Attributes:
        is_batch: The output is a folder of results, to which a later run may add.
    """

    jobs: list[Job]
    found: Inventory
    is_batch: bool


def plan_jobs(source: Path | str, output: Path | str, *, again: bool = False) -> Plan:
    """Find the scans and name their outputs. Nothing is written.

    One series, or one file, goes to `output` itself. Otherwise `output` mirrors the input's folders and names.
    """
    source, output = Path(source), Path(output)
    if source.resolve() == output.resolve():
        raise InputError(output, "is the input, which is never changed", "Choose another output path")
    found = find_scans(source, ignore=output)
    found.require_any(source)
    if not again:
        _skip_denoised(found, source)
    if not found.scans and len(found.refused) == 1:
        raise found.refused[0]

    if image_suffix(output):
        return _single(found.only_scan(source), output, found)
    if output.exists() and not output.is_dir():
        require_free(output)
    if len(found.scans) == 1 and not found.refused:
        files = found.scans[0]
        if isinstance(files.source, DicomSource):
            folder = output if is_replaceable(output) else output / _series_name(files.source)
            return _single(files, folder, found)
        if source.is_file():
            return _single(files, output / source.name, found)
    return Plan(_mirror(found, source, output), found, is_batch=True)


def _single(files: ScanFiles, output: Path, found: Inventory) -> Plan:
    require_free(output)
    return Plan([Job(files, output)], found, is_batch=False)


def _skip_denoised(found: Inventory, source: Path) -> None:
    ours = [scan for scan in found.scans if scan.derivation and scan.derivation.denoised]
    if len(ours) == len(found.scans) and not found.refused:
        raise already_denoised(source)
    found.scans = [scan for scan in found.scans if scan not in ours]
    found.skipped += [Skipped(path, "already denoised") for scan in ours for path in scan.paths]


def _mirror(found: Inventory, source: Path, output: Path) -> list[Job]:
    """A series takes its folder's place if it has the folder to itself, and otherwise gets a subfolder there."""
    places = [scan.path for scan in found.scans] + [Path(error.subject) for error in found.refused]
    scans_under = Counter(folder for place in places for folder in (place, *place.parents))
    jobs = []
    for files in found.scans:
        place = files.path
        if isinstance(files.source, DicomSource):
            place = place if place.is_dir() else place.parent
            if scans_under[place] > 1:
                place /= _series_name(files.source)
        jobs.append(Job(files, output / place.relative_to(source)))
    return jobs


def _series_name(source: DicomSource) -> str:
    return f"series-{source.header.number('SeriesNumber') or 0:.0f}-{source.fingerprint[:8]}"
