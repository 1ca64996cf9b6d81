"""The examinations under a path: each a full-dose scan, with its shorter reconstructions or its two halves."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path

from petdenoise.cohorts.case import CaseFiles, with_numbers
from petdenoise.cohorts.matching import NamedScan
from petdenoise.cohorts.names import read_dose, read_duration, share_of, without_duration
from petdenoise.cohorts.sources import find_paired_cases
from petdenoise.errors import InputError
from petdenoise.evaluation.request import FINEST_VOXEL_MM, require_volume
from petdenoise.qualification.pages import percent
from petdenoise.scans import ScanFiles, find_scans
from petdenoise.scans.geometry.resampling import require_same_grid
from petdenoise.scans.limits import require_geometry
from petdenoise.scans.protocol import Protocol, protocol_of

# Two durations this close are the same one, with other rounding.
_SAME_DURATION = 0.98


def find_examinations(path: Path, doses: Sequence[float] = (), one_object: bool = False) -> list[CaseFiles]:
    """One case for each visit, with its `shorter` scans. Of two halves, `full` is the first and `half2` the second.

    All files are paired and their grids checked, so that a mistake shows before any long work.

    Args:
        doses: If there is one, it is that of any low-dose scan whose name and headers give none.
        one_object: All scans show the same thing, as those of a phantom do.
    """
    visits: dict[Hashable, list[CaseFiles]] = defaultdict(list)
    for case in with_numbers(_cases(path)):
        visits[one_object or _visit(case)].append(case)
    found = [_examination(cases, path, doses) for cases in visits.values()]
    for index, case in enumerate(found):
        for scan in (*case.images.values(), *case.shorter.values()):
            require_geometry(scan.path, scan.affine, FINEST_VOXEL_MM)
            require_same_grid(case.full, scan)
            if scan.derivation and scan.derivation.denoised:
                raise InputError(scan.path, "has already been denoised", "Give only the scanner's own images")
        if twin := next((other for other in found[:index] if other.full.is_copy_of(case.full)), None):
            raise InputError(case.full.path, f"is a copy of {twin.full.path}", "Give each scan once")
        # Noise is not inserted where there are shorter reconstructions, so those must hold each dose.
        if case.shorter and (lacking := set(doses) - case.shorter.keys()):
            remedy = "Leave out --doses, or give only the full dose to have noise inserted"
            raise InputError(case.full.path, f"has no reconstruction at {percent(max(lacking))}", remedy)
    return [replace(case, number=number) for number, case in enumerate(found, start=1)]


def full_dose_protocol(case: CaseFiles) -> Protocol:
    seconds = _seconds(case.full, case.name)
    return protocol_of(case.full)._replace(seconds=seconds and seconds * (2 if case.part else 1))


def _cases(path: Path) -> list[CaseFiles]:
    problems: list[InputError] = []
    if path.is_file() and path.suffix.lower() not in (".csv", ".tsv", ".json"):
        return [CaseFiles.of(NamedScan.of(find_scans(path).only_scan(path), path), None, {})]
    cases = find_paired_cases(path, problems)
    if problems or not cases:
        raise problems[0] if problems else InputError(path, "lists no scan", "Give one that does")
    return cases


def _visit(case: CaseFiles) -> Hashable:
    """What reconstructions of one acquisition share: a patient, and a study or a name."""
    require_volume(case.full)
    if case.part:
        return case.scan
    return case.patient, case.full.source.dicom_text("StudyInstanceUID") or without_duration(case.scan)


def _examination(cases: Sequence[CaseFiles], root: Path, doses: Sequence[float]) -> CaseFiles:
    first = max(cases, key=lambda case: _seconds(case.full, case.scan) or 0)
    full = first.full
    name = NamedScan.of(full, root if root.is_dir() else root.parent).public_name
    found = replace(first, name=name, images={"full": full}, dose="", shorter={})
    if first.part:
        return _from_halves(found, cases)
    for case in cases:
        if (other := case.full).paths != full.paths:
            if not (share := _share_of_time(other, case.scan, full, first.scan)):
                cause = (
                    f"is of the same examination as {full.path}, and neither its name nor its header gives less time"
                )
                raise InputError(other.path, cause, "Keep one, or name the shorter one's dose, as in p01_50pct")
            if found.shorter.setdefault(share, other).paths != other.paths:
                raise InputError(other.path, f"is as long as {found.shorter[share].path}", "Keep one")
        elif low := case.images.get("low"):
            found.shorter.setdefault(_dose_of(low, case, doses), low)
    return found


def _from_halves(found: CaseFiles, cases: Sequence[CaseFiles]) -> CaseFiles:
    """The pairing gives two halves both ways round."""
    if len(cases) != 2 or not cases[0].part.startswith(("half", "split")):
        cause = "is one of several frames, gates or repeats, so the full dose is not known"
        raise InputError(found.full.path, cause, "Give static scans, or two halves as in p01_half1 and p01_half2")
    first = min(cases, key=lambda case: case.part)
    return replace(found, images={"full": first.images["low"], "half2": first.full})


def _dose_of(low: ScanFiles, case: CaseFiles, doses: Sequence[float]) -> float:
    simulated = low.derivation and low.derivation.simulated_dose
    shares = (
        _named_share(case.dose),
        _share_of_time(low, low.path.name, case.full, case.scan),
        rounded(simulated) if simulated else _named_share(read_dose(low.source.dicom_text("SeriesDescription")) or ""),
        doses[0] if len(doses) == 1 and not case.dose else None,
    )
    if not (share := next(filter(None, shares), None)):
        remedy = "Name it as in p01_25pct, or give the one dose of all such scans as in --doses 25%"
        raise InputError(low.path, "is a low dose of unknown size", remedy)
    return share


def _named_share(dose: str) -> float | None:
    return (share := share_of(dose)) and rounded(share)


def _share_of_time(short: ScanFiles, short_name: str, full: ScanFiles, full_name: str) -> float | None:
    part, whole = _seconds(short, short_name), _seconds(full, full_name)
    return rounded(part / whole) if part and whole and part < _SAME_DURATION * whole else None


def rounded(share: float) -> float:
    """To two digits, so that a third is the same dose in every patient."""
    return float(f"{share:.2g}")


def _seconds(scan: ScanFiles, name: str) -> float | None:
    """From the headers, or else from a name such as `p01_60s`."""
    return protocol_of(scan).seconds or read_duration(name)
