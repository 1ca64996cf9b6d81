"""A whole cohort as cases: from its folders, or from a table or list."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from petdenoise.cohorts.case import CaseFiles, numbered
from petdenoise.cohorts.lists import listed_cases, with_listed_split
from petdenoise.cohorts.names import ANATOMY
from petdenoise.cohorts.pairing import NamedScan, as_group, name_with_targets, partners
from petdenoise.cohorts.parts import LAST_TWO, by_part, pair_parts
from petdenoise.errors import InputError, plural
from petdenoise.scans.inventory import ScanFiles
from petdenoise.scans.search import find_scans

logger = logging.getLogger(__name__)


def find_paired_cases(
    source: Path, problems: list[InputError], frames: Sequence[int] | None = LAST_TWO
) -> list[CaseFiles]:
    """The cases in a folder, a table or a list. What is wrong with any of them is added to `problems`.

    Args:
        frames: In a folder with no low dose that has a full dose, halves, frames and gates pair with each other.
            These are the frames of a dynamic or gated scan that do. With None, all such scans are full doses.
    """
    if not source.exists():
        raise InputError(source, "does not exist", "Give a folder of scans, a CSV table or a JSON list")
    listed = _list_in(source) or source
    cases = list(_pair_by_name(source, problems, frames)) if listed.is_dir() else listed_cases(listed, problems)
    # A scan with one low dose keeps its own name.
    uses = Counter(case.scan for case in cases)
    names = numbered(case.scan if uses[case.scan] == 1 else f"{case.name}_{case.dose}".rstrip("_") for case in cases)
    cases = [replace(case, name=name) for case, name in zip(cases, names, strict=True)]
    if (source / "split.csv").is_file() and not problems:
        return with_listed_split(cases, source / "split.csv")
    return cases


def with_split_of(cases: Sequence[CaseFiles], folder: Path) -> list[CaseFiles]:
    """Cases that were paired by their folders, with the patients and the split that training would read in `folder`."""
    if listed := _list_in(folder):
        problems: list[InputError] = []
        rows = {row.full.source.fingerprint: row for row in listed_cases(listed, problems)}
        if problems:
            raise problems[0]
        cases = [
            replace(case, split=row.split, identifiers=row.identifiers, listed_patient=row.listed_patient)
            for case in cases
            for row in [rows.get(case.full.source.fingerprint, case)]
        ]
    return with_listed_split(cases, folder / "split.csv") if (folder / "split.csv").is_file() else list(cases)


def _list_in(folder: Path) -> Path | None:
    return next((path for path in (folder / "cohort.csv", folder / "dataset.json") if path.is_file()), None)


def _pair_by_name(folder: Path, problems: list[InputError], frames: Sequence[int] | None) -> Iterator[CaseFiles]:
    pet = find_scans(folder)
    pet.require_any(folder)
    problems += pet.refused
    named = name_with_targets(pet.scans, folder)
    fulls = as_group(scan for scan in named if scan.name.kind in ("full", None))
    fulls_of = {low: partners(low, fulls, loose=True) for low in as_group(s for s in named if s.name.kind == "low")}
    everything = [NamedScan.of(scan, folder) for scan in find_scans(folder, pet_only=False).scans]
    extras = {kind: [scan for scan in everything if scan.kind == kind] for kind in ("lesions", *ANATOMY)}

    parts = {} if frames is None or any(fulls_of.values()) else by_part([*fulls, *fulls_of], frames)
    if any(parts):
        if "" in parts:
            logger.info("Left out: %s that no name marks as a half, frame or gate", plural(len(parts[""]), "scan"))
        for part, scan, partner in pair_parts(parts, problems):
            yield CaseFiles.of(partner, scan, _images_of(scan, extras, problems)).as_part(part)
        return

    for low, found in fulls_of.items():
        if len(found) != 1:
            cause = f"is named as a low dose, and matches {len(found) or 'no'} full-dose scans"
            remedy = "Give both the same name, or list the pairs in a CSV table"
            problems.append(InputError(low.files.path, cause, remedy))
    for full in fulls:
        images, lows = _images_of(full, extras, problems), [low for low in fulls_of if fulls_of[low] == [full]]
        yield from [CaseFiles.of(full, low, images) for low in lows] or [CaseFiles.of(full, None, images)]


def _images_of(scan: NamedScan, extras: dict[str, list[NamedScan]], problems: list[InputError]) -> dict[str, ScanFiles]:
    images = {}
    for kind, scans in extras.items():
        if len(found := partners(scan, scans, loose=True)) == 1:
            images[kind] = found[0].files
        elif found:
            cause = f"matches {len(found)} {kind} images"
            problems.append(InputError(scan.files.path, cause, "Keep one, or list the scans in a CSV table"))
    return images
