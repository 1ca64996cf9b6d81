"""The examinations under a path: each a full-dose scan, with its shorter reconstructions or its two halves."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from petdenoise.cohorts.anatomy import AnatomyImages
from petdenoise.cohorts.case import CaseFiles, with_numbers
from petdenoise.cohorts.names import read_dose, read_duration, share_of, without_duration
from petdenoise.cohorts.pairing import NamedScan
from petdenoise.cohorts.sources import find_paired_cases
from petdenoise.denoising.runner import Runner
from petdenoise.denoising.volume import require_extras
from petdenoise.errors import InputError
from petdenoise.evaluation.request import FINEST_VOXEL_MM, require_volume
from petdenoise.qualification.pages import percent
from petdenoise.scans import ScanFiles, find_scans
from petdenoise.scans.geometry.resampling import require_same_grid
from petdenoise.scans.limits import require_geometry
from petdenoise.scans.protocol import Protocol, protocol_of

# Two durations this close are the same one, with other rounding.
_SAME_DURATION = 0.98

Extras = Mapping[str, Path | None]
"""By kind, such as `ct`: the image, a folder with each patient's, or None where they lie among the PET scans."""


def find_examinations(
    path: Path, doses: Sequence[float] = (), one_object: bool = False, extras: Extras | None = None
) -> list[CaseFiles]:
    """One case for each visit, with its `shorter` scans. Of two halves, `full` is the first and `half2` the second.

    All files are paired and their grids checked, so that a mistake shows before any long work.

    Args:
        doses: If there is one, it is that of any low-dose scan whose name and headers give none.
        one_object: All scans show the same thing, as those of a phantom do.
        extras: The further images that the model takes, which each case gets in its `images`.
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
    scans = [NamedScan.of(case.full, path) for case in found]
    for kind, place in (extras or {}).items():
        given = place and AnatomyImages(kind, place, scans)
        for case, named, cases in zip(found, scans, visits.values(), strict=True):
            case.images[kind] = given.of(named) if given else _paired(kind, cases)
    return [replace(case, number=number) for number, case in enumerate(found, start=1)]


def _paired(kind: str, cases: Sequence[CaseFiles]) -> ScanFiles:
    """The image of this kind that the names, the headers or the table give to a visit."""
    if not (images := [case.images[kind] for case in cases if kind in case.images]):
        remedy = f"Put it beside the scan, named as in p01_{kind}.nii.gz, or give --with {kind}=PATH"
        raise InputError(cases[0].full.path, f"has no {kind} image, which the model takes", remedy)
    return images[0]


def extras_of(runner: Runner, given: Extras | None) -> Extras:
    """All that the model takes, with the places that the user gave for any of them."""
    extras = {**dict.fromkeys(runner.model.description.channels[1:]), **(given or {})}
    require_extras(runner.model, extras)
    return extras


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
