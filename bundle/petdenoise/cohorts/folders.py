"""Pairing separate folders: references, low doses, any method's results, and further images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

from petdenoise.cohorts.anatomy import AnatomyImages
from petdenoise.cohorts.case import CaseFiles
from petdenoise.cohorts.names import Name
from petdenoise.cohorts.pairing import NamedScan, as_group, name_with_targets, partners, require_same_patient
from petdenoise.cohorts.parts import HALVES, part_of
from petdenoise.cohorts.sources import find_paired_cases
from petdenoise.errors import InputError
from petdenoise.scans.formats.names import named_as_not_pet
from petdenoise.scans.inventory import ScanFiles
from petdenoise.scans.search import find_scans

_SAME_NAME = "Give each folder one scan for each case and dose, with the same name or patient"


@dataclass(frozen=True)
class Listing:
    """The scans of one kind under a path that the user gave. In a folder that mixes kinds, names tell which."""

    root: Path
    scans: list[NamedScan]

    @classmethod
    def references(cls, path: Path, noisy: bool = False) -> Self:
        """With `noisy`, they may be halves of scans."""
        if _is_list(path):
            return cls(path, _listed(path, "full"))
        scans = name_with_targets(found_scans(path, pet_only=True), path)
        scans = [scan for scan in scans if scan.name.kind in ("full", None)] or scans
        if not noisy and all(part_of("/".join((path.name, *scan.path))) in HALVES for scan in scans):
            raise _no_reference(path)
        return cls(path, as_group(scans))

    @classmethod
    def beside(cls, references: "Listing", path: Path) -> Self:
        """Low-dose scans, or results that were made from them."""
        if _is_list(path):
            return cls(path, _listed(path, "low"))
        # Where the references' names hold no doses, as in `rec-osem3`, neither do the same names here.
        known = {scan.path: scan.name for scan in references.scans}
        scans = [NamedScan.of(files, path) for files in found_scans(path, pet_only=True)]
        scans = [replace(scan, name=known.get(scan.path, scan.name)) for scan in scans]
        if any(scan.name.kind == "low" for scan in scans):
            fulls = {scan.files.path for scan in references.scans if scan.name.kind != "low"}
            scans = [scan for scan in scans if scan.name.kind in ("low", None) and scan.files.path not in fulls]
        return cls(path, as_group(scans))

    @classmethod
    def images(cls, path: Path, kind: Literal["mask", "CT"]) -> Self:
        found, word = found_scans(path, pet_only=False), "mask" if kind == "mask" else "CT or MR"
        scans = [NamedScan.of(files, path) for files in found]
        meant = [scan for scan in scans if named_as_not_pet(scan.files.path) == word or scan.modality == kind]
        return cls(path, as_group(meant or scans))

    @property
    def is_one_scan(self) -> bool:
        """Whether the path is a scan's own file or folder, and not a folder of scans."""
        return len(self.scans) == 1 and self.scans[0].files.path == self.root


def pair_folders(
    references: Listing,
    low: Listing | None,
    methods: Mapping[str, Listing],
    images: Mapping[str, Listing | AnatomyImages],
    subset: bool = False,
) -> list[CaseFiles]:
    """One case for each reference and dose. A method may lack a result only where there is a low-dose scan.

    Args:
        images: By kind, the further images. Each case needs one of every kind.
        subset: Leave out the references that no method has a result for.
    """
    found = _pair_results(references, low, methods, subset)
    wanted = list(dict.fromkeys(reference for reference, _, _ in found))
    others = {kind: _pair_images(references, wanted, each) for kind, each in images.items()}
    return [
        replace(
            CaseFiles.of(reference, source if low else None, {kind: own[reference] for kind, own in others.items()}),
            name=reference.public_name,
            dose=next(filter(None, (scan.name.dose for scan in (source, *results.values()))), ""),
            results={name: scan.files for name, scan in results.items()},
        )
        for reference, source, results in found
    ]


def _pair_results(
    references: Listing, low: Listing | None, methods: Mapping[str, Listing], subset: bool
) -> list[tuple[NamedScan, NamedScan, dict[str, NamedScan]]]:
    """Each reference with each of its sources, and their results by method.

    The sources are the low-dose scans, or without those the first method's results.
    """
    sources = low or next(iter(methods.values()))
    sources_of = _by_reference(references, sources, complete=not subset)
    results: dict[NamedScan, dict[str, NamedScan]] = {
        source: {} for scans in sources_of.values() for source in _distinct(scans, references)
    }
    for name, listing in methods.items():
        for reference, scans in _by_reference(references, listing, complete=not (low or subset)).items():
            for result in scans:
                if results[_source_of(result, sources_of[reference], sources)].setdefault(name, result) is not result:
                    raise _unpaired(result, sources)
    for source in () if low else results:
        if lacking := methods.keys() - results[source].keys():
            raise _unpaired(source, methods[min(lacking)])
    doses = set() if subset else {source.name.dose for source in results if results[source]}
    return [
        (reference, source, results[source])
        for reference, scans in sources_of.items()
        for source in scans
        if results[source] or source.name.dose in doses or not methods
    ]


def _pair_images(
    references: Listing, wanted: Sequence[NamedScan], images: Listing | AnatomyImages
) -> dict[NamedScan, ScanFiles]:
    """The one image of each wanted reference. Further ones do no harm."""
    if isinstance(images, AnatomyImages):
        return {reference: images.of(reference) for reference in wanted}
    paired: dict[NamedScan, ScanFiles] = {}
    for reference in wanted:
        found = _partners(reference, references, images)
        if len(found) != 1 or found[0].files in paired.values():
            raise _unpaired(reference, images)
        paired[reference] = found[0].files
    return paired


def _by_reference(references: Listing, listing: Listing, complete: bool) -> dict[NamedScan, list[NamedScan]]:
    """Every scan needs one reference. With `complete`, every reference needs a scan too."""
    found = {scan: _partners(scan, listing, references) for scan in listing.scans}
    groups: dict[NamedScan, list[NamedScan]] = {reference: [] for reference in references.scans}
    for scan in (scan for scan in found if len(found[scan]) == 1):
        groups[found[scan][0]].append(scan)
    if complete and (alone := [reference for reference, scans in groups.items() if not scans]):
        raise _unpaired(alone[0], listing, len(alone), f"{_SAME_NAME}. If it is left out on purpose, add --subset")
    if alone := [scan for scan in found if len(found[scan]) != 1]:
        raise _unpaired(alone[0], references, len(alone))
    return groups


def _partners(scan: NamedScan, own: Listing, other: Listing) -> list[NamedScan]:
    alone = len(own.scans) == len(other.scans) == 1 and (own.is_one_scan or other.is_one_scan)
    found = other.scans if alone else partners(scan, other.scans)
    if len(found) == 1:
        require_same_patient(scan, found[0])
    return found


def _distinct(scans: list[NamedScan], references: Listing) -> list[NamedScan]:
    """A reference's scans must differ in their dose, or in a number that counts draws of the noise."""
    for index, scan in enumerate(scans):
        for other in scans[:index]:
            difference = set(scan.words) ^ set(other.words)
            if scan.name.dose == other.name.dose and (scan.words == other.words or not "".join(difference).isdigit()):
                cause = f"matches the same scan in {references.root} as {other.files.path}"
                raise InputError(scan.files.path, cause, "Keep one, or name their doses, as in p01_25pct")
    return scans


def _source_of(result: NamedScan, scans: list[NamedScan], sources: Listing) -> NamedScan:
    dose = result.name.dose
    fitting = [scan for scan in scans if scan.name.dose == dose] or [
        scan for scan in scans if not (dose and scan.name.dose)
    ]
    if len(fitting) > 1:
        fitting = [scan for scan in fitting if dose == scan.name.dose and result.words == scan.words]
    if len(fitting) != 1:
        raise _unpaired(result, sources)
    return fitting[0]


def _unpaired(scan: NamedScan, listing: Listing, count: int = 1, remedy: str = _SAME_NAME) -> InputError:
    others = f" ({count} unpaired in all)" if count > 1 else ""
    return InputError(scan.files.path, f"has no single partner in {listing.root}{others}", remedy)


def _no_reference(path: Path) -> InputError:
    return InputError(path, "holds halves of scans, which are too noisy to be references", "Add --independent")


def found_scans(path: Path, pet_only: bool) -> list[ScanFiles]:
    found = find_scans(path, pet_only=pet_only)
    found.require_any(path)
    if found.refused:
        raise found.refused[0]
    return found.scans


def _is_list(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv", ".json") and path.is_file()


def _listed(path: Path, kind: str) -> list[NamedScan]:
    """A table's full-dose or low-dose scans, under the names that training gives their results."""
    problems: list[InputError] = []
    cases = [case for case in find_paired_cases(path, problems) if kind in case.images]
    if problems or not cases:
        raise problems[0] if problems else InputError(path, f"lists no {kind}-dose scan", "Give one that does")
    if any(case.part for case in cases):
        raise _no_reference(path)
    scans: dict[Path, NamedScan] = {}
    for case in cases:
        name, dose = (case.scan, "") if kind == "full" else (case.name, case.dose)
        stem = name.replace(f"_{dose}", "") if dose else name
        scan = NamedScan(
            case.images[kind], (name,), Name((stem,), kind, dose), known_as=case.identifiers, status=case.status
        )
        scans.setdefault(case.images[kind].path, scan)
    return as_group(scans.values())
