"""The files of each case. Its `full` is the partner of the scan that was denoised."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from petdenoise.cohorts.case import CaseFiles, with_numbers
from petdenoise.cohorts.folders import Listing, found_scans
from petdenoise.cohorts.names import Name
from petdenoise.cohorts.pairing import NamedScan, as_group
from petdenoise.cohorts.parts import Parts, by_part, without_part
from petdenoise.cohorts.sources import find_paired_cases
from petdenoise.errors import InputError
from petdenoise.evaluation.request import Request, paired_cases


def find_independent_cases(request: Request, frames: Sequence[int]) -> list[CaseFiles]:
    """`reference` is the cohort that training takes; or, with `low`, just the partners of those scans."""
    paths = {name: at for name, at in request.methods.items() if isinstance(at, Path)}
    if request.low and request.low != request.reference:
        partners = _unmarked(Listing.references(request.reference, noisy=True))
        low, *methods = (_unmarked(_listing(path)) for path in (request.low, *paths.values()))
        return with_numbers(paired_cases(request, partners, low, dict(zip(paths, methods, strict=True))))

    cohort = _cohort(request.reference, frames)
    results = {name: _results(path, frames, list(cohort)) for name, path in paths.items()}
    cases: list[CaseFiles] = []
    for part, own in cohort.items():
        listings = {name: Listing(paths[name], parts.get(part, [])) for name, parts in results.items()}
        if not listings or any(listing.scans for listing in listings.values()):
            partners, low = (Listing(request.reference, _named(own, kind)) for kind in ("full", "low"))
            cases += [replace(case, part=part) for case in paired_cases(request, partners, low, listings)]
    return with_numbers(cases)


def _cohort(path: Path, frames: Sequence[int]) -> dict[str, list[CaseFiles]]:
    problems: list[InputError] = []
    cases = [case for case in find_paired_cases(path, problems, frames) if case.part]
    if problems or not cases:
        remedy = "Name them as in p01_half1 and p01_half2; or give the partners here, and what was denoised as --low"
        raise problems[0] if problems else InputError(path, "holds no halves, frames or gates", remedy)
    return {part: [case for case in cases if case.part == part] for part in dict.fromkeys(c.part for c in cases)}


def _results(path: Path, frames: Sequence[int], parts: Sequence[str]) -> Parts:
    """Results whose names tell no part are those of the first."""
    scans = _listing(path).scans
    for files in (scan.files for scan in scans):
        if len(files.shape) > 3 and files.derivation and files.derivation.denoised:
            cause = "may have had its frames denoised together, so that each holds noise of the one that is to judge it"
            raise InputError(files.path, cause, "Save each frame alone, as in p01_frame1, and denoise those")
    results = by_part(scans, frames)
    if "" in results:
        results[parts[0]] = [*results.pop(""), *results.get(parts[0], [])]
    if unknown := results.keys() - set(parts):
        cause = f"is named as a result for {min(unknown)}, but the cohort has {', '.join(parts)}"
        raise InputError(results[min(unknown)][0].files.path, cause, "Give it the name of the scan that was denoised")
    return results


def _listing(path: Path) -> Listing:
    return Listing(path, [NamedScan.of(files, path) for files in found_scans(path, pet_only=True)])


def _unmarked(listing: Listing) -> Listing:
    return Listing(listing.root, as_group(map(without_part, listing.scans)))


def _named(cases: Sequence[CaseFiles], kind: str) -> list[NamedScan]:
    """The cases' inputs or partners, under the examination's name."""
    return as_group(
        NamedScan(case.images[kind], (case.scan,), Name((case.scan,), kind, case.dose), known_as=case.identifiers)
        for case in cases
    )
