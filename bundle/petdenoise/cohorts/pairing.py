"""Finding a scan's partner among others."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Self

from petdenoise.cohorts.names import Name, identifying_words
from petdenoise.errors import InputError
from petdenoise.scans.formats.names import image_stem
from petdenoise.scans.inventory import ScanFiles
from petdenoise.tables import words


@dataclass(frozen=True, eq=False)
class NamedScan:
    """A scan, with what its path says.

    Attributes:
        path: Under the folder that the user gave, without the suffix.
        common: The words that all names beside it hold.
        known_as, status: Its case's `identifiers` and amyloid status, where a cohort has been read as cases already.
    """

    files: ScanFiles
    path: tuple[str, ...]
    name: Name
    common: frozenset[str] = frozenset()
    known_as: frozenset[str] = frozenset()
    status: float | None = None

    @classmethod
    def of(cls, files: ScanFiles, root: Path, numbered_doses: bool = True) -> Self:
        relative = Path(files.path.name if files.path == root else os.path.relpath(files.path, root))
        path = (*relative.parts[:-1], image_stem(relative))
        return cls(files, path, Name.of(path, numbered_doses))

    @cached_property
    def words(self) -> tuple[str, ...]:
        return identifying_words(self.name.text)

    @cached_property
    def own_words(self) -> tuple[str, ...]:
        return tuple(word for word in self.words if word not in self.common)

    @cached_property
    def patient_id(self) -> str:
        return self.files.source.dicom_text("PatientID")

    @cached_property
    def identity(self) -> tuple[str, ...]:
        """The patient ID, for which a file without one may be named."""
        return words(self.patient_id or "/".join(self.path))

    @cached_property
    def study(self) -> str:
        return self.files.source.dicom_text("StudyInstanceUID")

    @property
    def modality(self) -> str:
        return self.files.source.dicom_text("Modality")

    @property
    def kind(self) -> str | None:
        """What its header or its name says that it is."""
        return "ct" if self.modality == "CT" else self.name.kind

    @property
    def identifiers(self) -> frozenset[str]:
        """Another scan that shares one of these is the same patient's."""
        return self.known_as or frozenset({f"name {self.name.patient}", f"ID {self.patient_id}"} - {"ID "})

    @property
    def public_name(self) -> str:
        """The path, or the series' UID if the path repeats the patient's name or ID from the headers."""
        text, path = self.files.source.dicom_text, "/".join(self.path)
        private = words(f"{text('PatientName')} {self.patient_id}")
        return text("SeriesInstanceUID") if any(word in " ".join(words(path)) for word in private) else path

    def extends(self, other: "NamedScan") -> bool:
        """Whether its name begins with the other's, as `p01_2` does with `p01`."""
        return bool(other.words) and self.words[: len(other.words)] == other.words


def name_with_targets(scans: Sequence[ScanFiles], root: Path) -> list[NamedScan]:
    """Scans among which the full doses are. BIDS's `rec-acstat2` is a dose only if there is a `rec-acstat` too."""
    numbered, plain = ([NamedScan.of(scan, root, choice) for scan in scans] for choice in (True, False))
    targets = {scan.name.text for scan in numbered if scan.name.kind != "low"}
    changed = [one for one, other in zip(numbered, plain, strict=True) if one.name != other.name]
    return numbered if any(scan.name.kind == "low" and scan.name.text in targets for scan in changed) else plain


def as_group(scans: Iterable[NamedScan]) -> list[NamedScan]:
    """Scans of one kind. The words that they all share do not tell them apart."""
    group = list(scans)
    common = frozenset.intersection(*(frozenset(scan.words) for scan in group)) if len(group) > 1 else frozenset()
    return [replace(scan, common=common) for scan in group]


def partners(scan: NamedScan, others: Sequence[NamedScan], *, loose: bool = False) -> list[NamedScan]:
    """The best matches: by DICOM study, then by patient ID, then by name. More than one means that it is ambiguous.

    Args:
        loose: The same patient's folder is enough. This is for callers that go on to compare the images.
    """
    related = [other for other in others if "" != scan.study == other.study] or [
        other for other in others if (scan.patient_id or other.patient_id) and scan.identity == other.identity
    ]
    rules: list[Callable[[NamedScan], bool]] = [
        lambda other: scan.name.parts == other.name.parts,
        lambda other: scan.words == other.words,
        lambda other: scan.extends(other) or other.extends(scan),
        lambda other: scan.own_words == other.own_words,
        lambda other: bool(related) or (loose and _same_patient(scan.name, other.name)),
    ]
    for rule in rules:
        if matches := list(filter(rule, related or others)):
            most = max(_shared_words(scan, other) for other in matches)
            return [other for other in matches if _shared_words(scan, other) == most]
    return []


def require_same_patient(scan: NamedScan, partner: NamedScan) -> None:
    if len({scan.patient_id, partner.patient_id} - {""}) > 1:
        cause = f"has another patient ID than {partner.files.path}"
        raise InputError(scan.files.path, cause, "Give scans of the same patient")


def _same_patient(one: Name, other: Name) -> bool:
    short, long = sorted((f"{one.owner}_", f"{other.owner}_"), key=len)
    return long.startswith(short)


def _shared_words(one: NamedScan, other: NamedScan) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(one.words, other.words, strict=False))))
