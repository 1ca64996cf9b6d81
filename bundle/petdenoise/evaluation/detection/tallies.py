"""Counting true, invented and lost lesions as Loft 2023 does, for the model observer and for people alike."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from petdenoise.evaluation.detection.matching import Outcome
from petdenoise.evidence.observer import Certainty
from petdenoise.measures.statistics import Proportion, mcnemar

# Each group's name and its largest number of lesions in the reference.
LESION_COUNT_GROUPS = {"None": 0, "1": 1, "2–5": 5, "6–10": 10, "More than 10": float("inf")}


@dataclass(frozen=True, kw_only=True)
class Detection:
    """A lesion in the reference, the test image or both. A certainty is None where it was not graded.

    Attributes:
        reader: Who marked it, in a study.
        repeat: Where `case` is a patient with several scans, such as one for each dose, which of them this is in.
        repeats: How many scans that patient has.
    """

    case: Hashable
    reader: str = ""
    outcome: Outcome
    organ: str = ""
    certainty_reference: Certainty | None = None
    certainty_test: Certainty | None = None
    repeat: int = 0
    repeats: int = 1


@dataclass(frozen=True)
class Counts:
    """`repeats` is as in `Proportion`: for the real lesions, and for those that the test image shows."""

    tp: int
    fp: int
    fn: int
    repeats: tuple[float, float] = field(default=(1.0, 1.0), repr=False, compare=False)

    @classmethod
    def of(cls, findings: Iterable[Detection]) -> "Counts":
        outcomes = [(finding.outcome, finding.repeats) for finding in findings]
        kept = Proportion.of([(outcome == "TP", scans) for outcome, scans in outcomes if outcome != "FP"])
        false = Proportion.of([(outcome == "FP", scans) for outcome, scans in outcomes if outcome != "FN"])
        return cls(kept.count, false.count, kept.total - kept.count, (kept.repeats, false.repeats))

    @property
    def sensitivity(self) -> Proportion:
        return Proportion(self.tp, self.tp + self.fn, self.repeats[0])

    @property
    def false_discovery_rate(self) -> Proportion:
        return Proportion(self.fp, self.tp + self.fp, self.repeats[1])


def rates_at(findings: Sequence[Detection], certainty: Certainty | None) -> tuple[Proportion, Proportion]:
    """Sensitivity for the reference's lesions of this certainty, and false discovery rate among the test's."""
    expected = Counts.of(finding for finding in findings if finding.certainty_reference == certainty)
    found = Counts.of(finding for finding in findings if finding.certainty_test == certainty)
    return expected.sensitivity, found.false_discovery_rate


def counts_by_case(findings: Iterable[Detection], cases: Iterable[Hashable]) -> dict[Hashable, Counts]:
    groups = defaultdict(list)
    for finding in findings:
        groups[finding.case].append(finding)
    return {case: Counts.of(groups[case]) for case in cases}


def counts_by_reading(findings: Iterable[Detection], cases: Iterable[Hashable]) -> dict[Hashable, list[Counts]]:
    """For each patient, the counts of each reader and scan with any finding."""
    groups: dict[Hashable, dict[Hashable, list[Detection]]] = defaultdict(lambda: defaultdict(list))
    for finding in findings:
        groups[finding.case][finding.reader, finding.repeat].append(finding)
    return {case: [Counts.of(marked) for marked in groups[case].values()] for case in cases}


def patient_rates(findings: Iterable[Detection], cases: Iterable[Hashable]) -> tuple[Proportion, Proportion]:
    """Sensitivity (patients with lesions who keep one) and specificity (patients without who gain none).

    A patient counts once however many scans and readers there are, and is an error if any of them has it.
    """
    found, clear = [], []
    for readings in counts_by_reading(findings, cases).values():
        if with_lesions := [counts for counts in readings if counts.tp + counts.fn]:
            found.append(all(counts.tp for counts in with_lesions))
        else:
            clear.append(not any(counts.fp for counts in readings))
    return Proportion(sum(found), len(found)), Proportion(sum(clear), len(clear))


def cases_by_lesion_count(findings: Iterable[Detection], cases: Iterable[Hashable]) -> dict[str, set[Hashable]]:
    """The patients in each of `LESION_COUNT_GROUPS` that has any."""
    groups = defaultdict(set)
    for case, readings in counts_by_reading(findings, cases).items():
        marked = max((counts.tp + counts.fn for counts in readings), default=0)
        groups[next(name for name, most in LESION_COUNT_GROUPS.items() if marked <= most)].add(case)
    return {name: groups[name] for name in LESION_COUNT_GROUPS if name in groups}


def certainty_shift(findings: Iterable[Detection]) -> float:
    """McNemar's p that kept lesions are called definite as often in the test image as in the reference."""
    kept = [finding for finding in findings if finding.outcome == "TP"]
    return mcnemar([f.certainty_reference == "definite" for f in kept], [f.certainty_test == "definite" for f in kept])
