"""A case's files, and which cases are of one patient. Training, evaluation, studies and qualification share both."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from scipy.cluster.hierarchy import DisjointSet

from petdenoise.cohorts.pairing import NamedScan
from petdenoise.scans.inventory import ScanFiles


@dataclass(frozen=True)
class CaseFiles:
    """A full-dose scan, with the images that belong to it.

    Attributes:
        name: Names its results, or its rows in a table.
        identifiers: What it has in common with the same patient's other cases: a name, a DICOM ID, or both. They are
            never written.
        images: By kind: `full`, and any of `low`, `lesions`, `regions`, `ct`, `t1`, `t2` and `flair`.
        status: Amyloid status: 0, 0.5 or 1.
        scan: The name of the full-dose scan, which its other cases share.
        dose: That of the low-dose scan, as `names.Name` has it; empty if no name gives it.
        split: `training`, `validation` or `test`, if the user fixed it.
        fold: The fold that the user put it in.
        listed_patient: Whether a table names the patient, so that nothing else need be asked.
        part: Such as `half1`, if `low` is one part of an examination and `full` is another with independent noise.
        results: What each method made of `low`. A method may lack its result, if `low` is there.
        shorter: In place of `low`, where one case holds all doses of a visit: its scans by their share of the counts.
        number, patient: From 1, once `with_numbers` has given them. A report calls a case by nothing else, since file
            names can hold patients' names.
    """

    name: str
    identifiers: frozenset[str] = field(repr=False)
    images: dict[str, ScanFiles]
    status: float | None = None
    scan: str = ""
    dose: str = ""
    split: str | None = None
    fold: float | None = None
    listed_patient: bool = False
    part: str = ""
    results: dict[str, ScanFiles] = field(default_factory=dict)
    shorter: dict[float, ScanFiles] = field(default_factory=dict)
    number: int = 0
    patient: int = 0

    @classmethod
    def of(cls, full: NamedScan, low: NamedScan | None, others: dict[str, ScanFiles]) -> Self:
        """With what the paths and headers tell. The low dose's name is kept if it adds to the full dose's."""
        name = low.name.text if low and low.extends(full) else full.name.text
        images = {"full": full.files} | others | ({"low": low.files} if low else {})
        dose = low.name.dose if low else ""
        return cls(name, full.identifiers, images, full.status, full.name.text, dose, full.name.split)

    @property
    def full(self) -> ScanFiles:
        return self.images["full"]

    def as_part(self, part: str) -> Self:
        return replace(self, name=f"{self.scan}_{part}", part=part)


def group_by_patient(cases: Sequence[CaseFiles]) -> list[list[int]]:
    """Indices of the cases that are linked by a patient's name or ID, or by a copy of the same full-dose scan.

    One link is enough, as it does more harm to take one patient for two: both would count as evidence, or one would
    be trained on and the other tested. But a folder that holds every scan, of several IDs, names no patient.
    """
    ids = {case.full.source.dicom_text("PatientID") for case in cases if not case.listed_patient} - {""}
    shared = frozenset.intersection(*(case.identifiers for case in cases)) if len(ids) > 1 else frozenset()
    groups = DisjointSet(range(len(cases)))
    first: dict[str, int] = {}
    for index, case in enumerate(cases):
        for link in (*(case.identifiers - shared), case.full.source.fingerprint):
            groups.merge(index, first.setdefault(link, index))
    return sorted(map(sorted, groups.subsets()), key=lambda group: min(cases[i].scan or cases[i].name for i in group))


def with_numbers(cases: Sequence[CaseFiles]) -> list[CaseFiles]:
    """The cases and their patients, numbered in this order."""
    patients = {index: n for n, group in enumerate(sorted(group_by_patient(cases)), start=1) for index in group}
    return [replace(case, number=index + 1, patient=patients[index]) for index, case in enumerate(cases)]


def numbered(names: Iterable[str]) -> list[str]:
    """The names, with `~2` and so on after each repeat."""
    seen: Counter[str] = Counter()
    result = []
    for name in names:
        seen[name] += 1
        result.append(name if seen[name] == 1 else f"{name}~{seen[name]}")
    return result
