"""The patients that a model has seen, so that none is scored as if it were new.

The record lies in the run's folder and not in `models`, which is for sharing: even a hash tells whoever knows a patient
that the patient took part.
"""

import hashlib
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import msgspec

from petdenoise.cohorts.case import CaseFiles, group_by_patient
from petdenoise.cohorts.names import TRAINING, VALIDATION
from petdenoise.errors import InputError, plural
from petdenoise.scans.dicom.derived import MAKER
from petdenoise.tables import read_table
from petdenoise.validation import read_stored

FORMAT = 1
SEEN, SPLIT = "seen.json", "split.csv"
# IDs are short, so each guess at one must be slow.
_ROUNDS = 50_000


@dataclass(frozen=True)
class SeenPatients:
    """Salted hashes of the scans and patients that a run and its parents trained or validated on."""

    hashes: frozenset[str] = frozenset()
    salt: str = field(default_factory=lambda: secrets.token_hex(16))
    format: int = FORMAT

    @classmethod
    def by_model(cls, folder: Path | None) -> Self:
        """Empty unless the model's folder lies in its run's. A run of 0.3.0 or before knows only its cases' names."""
        if folder is None:
            return cls()
        run = folder.resolve().parent
        if (run / SEEN).is_file():
            return read_stored(run / SEEN, cls, FORMAT, "Repeat the run's command, which writes it again")
        has_split = (run / SPLIT).is_file() and (run / "run.json").is_file()
        rows, seen = read_table(run / SPLIT, ["case", "role"]) if has_split else [], cls()
        names = (row.text("case").partition("~")[0] for row in rows if row.text("role") in (TRAINING, VALIDATION))
        return replace(seen, hashes=frozenset(seen._hash(f"case {name}") for name in names))

    def with_cases(self, cases: Iterable[CaseFiles]) -> Self:
        traits = {trait for case in cases for trait in _traits(case)}
        return replace(self, hashes=self.hashes | set(map(self._hash, traits)))

    def save(self, run: Path) -> None:
        (run / SEEN).write_bytes(msgspec.json.encode(self, order="sorted"))

    def require_none(self, cases: Sequence[CaseFiles], tested: Iterable[CaseFiles], remedy: str) -> None:
        """Refuse to test on a patient of whom the model has seen any of `cases`."""
        if not self.hashes:
            return
        wanted, seen = {case.full.source.fingerprint for case in tested}, []
        for group in group_by_patient(cases):
            own = [cases[index] for index in group]
            if held_out := [case for case in own if case.full.source.fingerprint in wanted]:
                traits = {each for case in own for each in (*_traits(case), f"case {case.name}", f"case {case.scan}")}
                seen += held_out[:1] if self.hashes & set(map(self._hash, traits)) else []
        if seen:
            cause = f"is of a patient that the model has seen in training ({plural(len(seen), 'such patient')} in all)"
            raise InputError(seen[0].full.path, cause, remedy)

    def _hash(self, trait: str) -> str:
        rounds = _ROUNDS if trait.startswith("patient") else 1
        return hashlib.pbkdf2_hmac("sha256", trait.encode(), self.salt.encode(), rounds, 16).hex()


def _traits(case: CaseFiles) -> list[str]:
    """What finds the case again in another cohort. A name such as `p01` recurs, as do the simulator's IDs."""
    source = case.full.source
    patient = [source.dicom_text(key) for key in ("PatientID", "PatientName", "PatientBirthDate")]
    is_known = patient[0] and source.dicom_text("Manufacturer") != MAKER
    return [f"scan {source.fingerprint}", *([f"patient {patient}"] if is_known else [])]
