"""Which scans under an input path are denoised, and where each result goes."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from petdenoise.denoising.series import already_denoised
from petdenoise.errors import InputError
from petdenoise.jobs.resume import EarlierResult
from petdenoise.scans import DicomSource, Inventory, ScanFiles, find_scans
from petdenoise.scans.dicom.identity import headers_identity
from petdenoise.scans.formats.names import image_suffix
from petdenoise.scans.inventory import Skipped
from petdenoise.staging import is_replaceable, real_path, require_free


@dataclass(frozen=True)
class Job:
    """A scan, and the file or the series' folder that its result is written to.

    Attributes:
        extras: By name, the further images that the model takes with it.
    """

    files: ScanFiles
    output: Path
    extras: dict[str, ScanFiles] = field(default_factory=dict, hash=False)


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
    if real_path(source) == real_path(output):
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
        if not source.is_dir():
            return _single(files, output / files.place.name, found)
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
    places = [scan.place for scan in found.scans] + [Path(error.subject) for error in found.refused]
    scans_under = Counter(folder for place in places for folder in (place, *place.parents))
    outputs: dict[ScanFiles, Path] = {}
    sharing: dict[Path, dict[ScanFiles, DicomSource]] = defaultdict(dict)
    for files in found.scans:
        outputs[files] = output / files.place.relative_to(source)
        if isinstance(files.source, DicomSource) and scans_under[files.place] > 1:
            sharing[outputs[files]][files] = files.source
    for folder, series in sharing.items():
        outputs |= zip(series, _subfolders(folder, list(series.values())), strict=True)
    return [Job(files, outputs[files]) for files in found.scans]


def _subfolders(parent: Path, sources: list[DicomSource]) -> list[Path]:
    """A folder for each series. One that was corrected keeps its folder, so that its outdated result does not stay."""
    names = [_series_name(source) for source in sources]
    # Series can have all their UIDs in common, and still be filed under different patients.
    uses = Counter(names)
    folders = [
        parent / (name if uses[name] == 1 else f"{name}-{headers_identity(source)[:8]}")
        for name, source in zip(names, sources, strict=True)
    ]
    unclaimed = list(filter(None, map(EarlierResult.at, sorted(set(parent.glob("series-*")) - set(folders)))))
    for any_patient in (False, True):
        for index, source in enumerate(sources):
            for earlier in () if folders[index].exists() else unclaimed:
                if earlier.is_from_version_of(source) and (any_patient or _same_patient(earlier, source)):
                    folders[index] = earlier.output
                    unclaimed.remove(earlier)
                    break
    return folders


def _same_patient(earlier: EarlierResult, source: DicomSource) -> bool:
    return earlier.series is not None and earlier.series.header.raw("PatientID") == source.header.raw("PatientID")


def _series_name(source: DicomSource) -> str:
    return f"series-{source.header.number('SeriesNumber') or 0:.0f}-{source.fingerprint[:8]}"
