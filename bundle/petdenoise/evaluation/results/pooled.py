"""The results of all cases, pooled by image."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from petdenoise.cohorts.names import dose_in_words, sorted_doses
from petdenoise.evaluation.case_images import Case
from petdenoise.evaluation.detection.froc import Marks
from petdenoise.evaluation.detection.lesions import Lesion
from petdenoise.evaluation.detection.tallies import Counts
from petdenoise.evaluation.metrics.amyloid import StatusAgreement
from petdenoise.evaluation.metrics.fidelity import joint_histogram
from petdenoise.evaluation.request import REFERENCE, Request
from petdenoise.evaluation.results.per_case import CaseResult, ImageResult, range_of
from petdenoise.measures.pooling import Contribution, pooled_mean
from petdenoise.measures.statistics import Estimate

Item = TypeVar("Item")

HISTOGRAM_TISSUE_LEVELS = 10.0
SIZE_GROUPS_MM = {"Under 10 mm": (0, 10), "10–16 mm": (10, 16), "16–25 mm": (16, 25), "25 mm and over": (25, np.inf)}


@dataclass
class CohortResult:
    """What `evaluate` and `evaluate_independent` return. A `name` is that of a method, a baseline or the reference.

    Attributes:
        histograms: Joint histograms against the reference, summed over cases.
    """

    request: Request
    cases: list[CaseResult] = field(default_factory=list)
    histograms: dict[str, NDArray[np.int_]] = field(default_factory=dict)

    def add(self, case: Case, result: CaseResult) -> None:
        self.cases.append(result)
        expected, top = case.images[REFERENCE][case.body], HISTOGRAM_TISSUE_LEVELS * result.tissue
        for name in self.request.images:
            counts = joint_histogram(expected, case.images[name][case.body], top)
            self.histograms[name] = self.histograms.get(name, 0) + counts

    @property
    def names(self) -> list[str]:
        """Of the images: the reference first, if there is one."""
        return list(self.cases[0].images)

    @property
    def patients(self) -> dict[int, list[CaseResult]]:
        """Each patient's cases, under the number of the first."""
        return {cases[0].number: cases for cases in self.by_patient([case] for case in self.cases)}

    def by_patient(self, items: Iterable[Iterable[Item]]) -> list[list[Item]]:
        """Join each case's items into one list for each patient who has any. These are what an interval resamples."""
        groups: dict[int, list[Item]] = defaultdict(list)
        for case, own in zip(self.cases, items, strict=True):
            groups[case.patient].extend(own)
        return [group for group in groups.values() if group]

    @property
    def units(self) -> str:
        units = {case.units for case in self.cases}
        return units.pop() if len(units) == 1 else "each case's own units"

    def by_dose(self) -> dict[str, "CohortResult"]:
        """The cases of each dose, from the lowest, under names such as `25%`. Empty unless there are several."""
        doses = sorted_doses(case.dose for case in self.cases)
        return {
            dose_in_words(dose): CohortResult(self.request, [case for case in self.cases if case.dose == dose])
            for dose in (doses if len(doses) > 1 else ())
        }

    def results(self, name: str) -> list[ImageResult]:
        return [case.images[name] for case in self.cases]

    def lesions(self, name: str) -> list[Lesion]:
        return [lesion for result in self.results(name) for lesion in result.lesions]

    def lesions_of_patients(self, name: str) -> list[Lesion]:
        """The same for counting: `case` is a key of `patients`, and each knows how many scans the patient has."""
        return [
            replace(lesion, case=patient, repeat=repeat, repeats=len(cases))
            for patient, cases in self.patients.items()
            for repeat, case in enumerate(cases)
            for lesion in case.images[name].lesions
        ]

    def real_lesions(self, name: str) -> list[Lesion]:
        """Kept and lost alike: leaving out the lost would flatter a method's uptake."""
        return [lesion for lesion in self.lesions(name) if lesion.outcome != "FP"]

    def unseen(self, name: str) -> list[Lesion]:
        """The masks' lesions that the reference does not show. They are in no other count."""
        return [lesion for result in self.results(name) for lesion in result.unseen]

    def counts(self, name: str) -> Counts:
        """The lesions kept (`tp`), invented (`fp`) and lost (`fn`), with `sensitivity` and `false_discovery_rate`."""
        return Counts.of(self.lesions_of_patients(name))

    def marks(self, name: str) -> list[Marks]:
        return [result.marks for result in self.results(name) if result.marks]

    def values(self, name: str, metric: str, region: str | None = None) -> list[float]:
        """A metric in each case that has it."""
        return [row.amount for row in self.rows([name], metric, region) if not np.isnan(row.amount)]

    def rows(self, names: Sequence[str], measure: str, region: str | None = None) -> list[Contribution]:
        """A measure as a long table, with a row for each case and each of these images."""
        return [
            Contribution(case.patient, case.number, name, *case.images[name].tally(measure, region))
            for case in self.cases
            for name in names
        ]

    def mean(self, name: str, metric: str, region: str | None = None) -> Estimate:
        """A column of metrics.csv over cases: its `value`, and the interval from `low` to `high` over patients."""
        return pooled_mean(self.rows([name], metric, region)).within(*range_of(metric))

    def bias(self, name: str, measure: str, sizes_mm: tuple[float, float] = (0, np.inf)) -> Estimate:
        """The mean change of `max`, `peak` or `mean` over real lesions, in percent, with an interval over patients."""
        changes = ((case, each) for case in self.cases for each in case.images[name].biases(measure, sizes_mm))
        rows = [Contribution(case.patient, case.number, name, change) for case, change in changes]
        return pooled_mean(rows).within(*range_of("bias"))

    def amyloid(self, name: str) -> StatusAgreement:
        """By the uptake ratio if there are regions, and else by the classifier."""
        metric = "amyloid_positive" if self.request.regions else "classifier_positive"
        reference, test = ([bool(v) for v in self.values(each, metric)] for each in (REFERENCE, name))
        scans = Counter(case.patient for case in self.cases)
        return StatusAgreement(reference, test, [scans[case.patient] for case in self.cases])
