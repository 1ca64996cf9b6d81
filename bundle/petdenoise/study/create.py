"""Making a study: blinded series and sheets for the readers, and a key that they must not see."""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from petdenoise.cohorts.case import CaseFiles
from petdenoise.cohorts.names import dose_in_words
from petdenoise.errors import InputError
from petdenoise.evaluation.case_images import read_images
from petdenoise.evaluation.request import REFERENCE, Request, axial_affine_of, compared_files, find_cases
from petdenoise.reporting.page import write_page
from petdenoise.scans import DicomSource, ScanFiles, read_scan
from petdenoise.scans.geometry.orientation import as_axial
from petdenoise.scans.notes import sides_known
from petdenoise.staging import require_free, staged
from petdenoise.study.blinding import write_ct, write_pet
from petdenoise.study.key import Entry, plan, write_key
from petdenoise.study.layout import KEY_NAME, READERS_FOLDER, ROUNDS, SIDES_IN_DOUBT, round_folder, series_folder
from petdenoise.study.sheets import EXAMPLE, QUALITY_WORDS, write_sheet

MOST_READERS = 100


class _Image(NamedTuple):
    case: CaseFiles
    name: str


def create_study(
    request: Request,
    out: Path,
    *,
    readers: int = 2,
    repeats: float = 0.25,
    dicom: bool | None = None,
    seed: int | None = None,
) -> list[Entry]:
    """Write `out/readers` and `out/key.csv`. The arms are the reference, each method and any low-dose input.

    Args:
        repeats: The share of the first round that is read again, for agreement within a reader.
        dicom: Whether to write DICOM or NIfTI; by default DICOM if every reference is.
        seed: Makes the plan repeatable, also by a reader who knows it.
    """
    if not 1 <= readers <= MOST_READERS:
        raise InputError("--readers", f"cannot be {readers}", f"Give a number from 1 to {MOST_READERS}")
    if not 0 <= repeats <= 1:
        raise InputError("--repeats", f"cannot be {repeats}", "Give a share from 0 to 1")
    require_free(out)
    cases = find_cases(request)
    patients = _arms_by_patient(cases, request)
    if dicom is None:
        dicom = all(isinstance(case.full.source, DicomSource) for case in cases)
    names, owners = zip(*((arms[REFERENCE].case.name, arms[REFERENCE].case.patient) for arms in patients), strict=True)
    entries = plan(names, list(patients[0]), repeats, random.Random(seed), owners)
    with staged(out) as folder:
        # In reading order, so that the files' times say nothing of the arm either.
        for entry in entries:
            place = series_folder(folder, entry)
            _write_series(*patients[entry.case - 1][entry.arm], entry, place, request.match_scale, dicom)
        _write_papers(entries, readers, folder)
        write_key(entries, folder / KEY_NAME)
    return entries


def _arms_by_patient(cases: Sequence[CaseFiles], request: Request) -> list[dict[str, _Image]]:
    """Each patient is read once in every arm. Where patients have several doses, each is an arm of its own."""
    several = len({case.full for case in cases}) < len(cases)
    patients: dict[ScanFiles, dict[str, _Image]] = {}
    for case in cases:
        arms = patients.setdefault(case.full, {REFERENCE: _Image(case, REFERENCE)})
        for name in compared_files(case):
            arm = f"{name} at {dose_in_words(case.dose)}" if several and case.dose else name
            if arms.setdefault(arm, _Image(case, name)).case is not case:
                raise InputError(case.full.path, f"has several results of {arm}", "Keep one for each dose")
    every_arm = {arm for arms in patients.values() for arm in arms} | (set() if several else set(request.methods))
    for reference, arms in patients.items():
        if lacking := every_arm - arms.keys():
            remedy = "Add it, or take the scan out of the study"
            raise InputError(reference.path, f"has no result of {min(lacking)}", remedy)
    return list(patients.values())


def _write_series(case: CaseFiles, name: str, entry: Entry, folder: Path, match_scale: bool, dicom: bool) -> None:
    images, units, _ = read_images(case, match_scale, only=name)
    write_pet(images[name], axial_affine_of(case.full), units == "SUV", entry.series, folder, dicom)
    if not sides_known(case.full):
        (folder / SIDES_IN_DOUBT).write_text("The scan's file does not tell the patient's left from the right.\n")
    if ct := case.images.get("ct"):
        voxels, _ = as_axial(read_scan(ct, pet_only=False).voxels, ct.affine)
        write_ct(voxels, axial_affine_of(ct), entry.series, folder, dicom)


def _write_papers(entries: Sequence[Entry], readers: int, study: Path) -> None:
    for number in ROUNDS:
        for reader in range(1, readers + 1):
            sheet = round_folder(study, number) / f"reader-{reader}-round-{number}.csv"
            write_sheet(f"reader_{reader}", (entry for entry in entries if entry.round == number), sheet)
    write_page(
        "instructions.html", study / READERS_FOLDER / "instructions.html", quality=QUALITY_WORDS, example=EXAMPLE
    )
