"""A full-dose scan, with one of its low-dose scans and its other images."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from petdenoise.cohorts.matching import NamedScan
from petdenoise.scans.inventory import ScanFiles


@dataclass(frozen=True)
class PairedCase:
    """One row of a cohort.

    Attributes:
        name: Names the results that are made from it.
        patient: What it has in common with the same patient's other cases: a name, a DICOM ID, or both.
        images: By kind: `full`, and any of `low`, `lesions`, `ct`, `t1`, `t2` and `flair`.
        status: Amyloid status: 0, 0.5 or 1.
        scan: The name of the full-dose scan, which its other cases share.
        dose: That of the low-dose scan, as `names.Name` has it.
        split: `training`, `validation` or `test`, if the user fixed it.
        fold: The fold that the user put it in.
        listed_patient: Whether a table names the patient, so that nothing else need be asked.
        part: Such as `half1`, if `low` is one part of an examination and `full` is another with independent noise.
    """

    name: str
    patient: frozenset[str]
    images: dict[str, ScanFiles]
    status: float | None = None
    scan: str = ""
    dose: str = ""
    split: str | None = None
    fold: float | None = None
    listed_patient: bool = False
    part: str = ""

    @classmethod
    def of(cls, full: NamedScan, low: NamedScan | None, others: dict[str, ScanFiles]) -> Self:
        """With what the paths and headers tell. The low dose's name is kept if it adds to the full dose's."""
        name = low.name.text if low and low.extends(full) else full.name.text
        images = {"full": full.files} | others | ({"low": low.files} if low else {})
        dose = low.name.dose if low else ""
        return cls(name, full.marks, images, scan=full.name.text, dose=dose, split=full.name.split)

    @property
    def named_patient(self) -> str:
        """Empty unless a table names the patient."""
        return min(self.patient) if self.listed_patient else ""

    def as_part(self, part: str) -> Self:
        return replace(self, name=f"{self.scan}_{part}", part=part)


def numbered(names: Iterable[str]) -> list[str]:
    """The names, with `~2` and so on after each repeat."""
    seen: Counter[str] = Counter()
    result = []
    for name in names:
        seen[name] += 1
        result.append(name if seen[name] == 1 else f"{name}~{seen[name]}")
    return result
