"""From the intervals and the limits to the lowest dose."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import takewhile
from typing import NamedTuple

from petdenoise.measures.statistics import Estimate
from petdenoise.qualification.patients.limits import Limits
from petdenoise.qualification.patients.measures import MEASURES, WITHOUT_LIVER, Measure, MeasuredScan
from petdenoise.qualification.patients.scoring import DENOISED, FULL, IMAGES

# With fewer lesions found at full dose, nothing can be said of their loss.
FEWEST_LESIONS = 20
WEIGHT_GROUPS_KG = {"Under 65 kg": (0, 65), "65 to 90 kg": (65, 90), "90 kg or more": (90, math.inf)}


class Compliance(StrEnum):
    """A measure is open if its value is within the limit, and its interval is not."""

    MEETS = "meets"
    OPEN = "open"
    MISSES = "misses"


class Conclusion(StrEnum):
    REDUCTION = "reduction"
    NO_REDUCTION = "no reduction"
    NO_HARM = "no harm at today's dose"
    HARM = "harm at today's dose"
    TOO_FEW_PATIENTS = "too few patients"
    TOO_FEW_LESIONS = "too few lesions"


class Check(NamedTuple):
    measure: Measure
    estimate: Estimate
    allowed: tuple[float, float] | None

    @property
    def verdict(self) -> Compliance:
        least, most = self.allowed or (-math.inf, math.inf)
        if self.allowed is None or least <= self.estimate.low <= self.estimate.high <= most:
            return Compliance.MEETS
        return Compliance.MISSES if self.estimate.value < least or self.estimate.value > most else Compliance.OPEN

    @property
    def growth(self) -> float:
        """How many times the patients would bring an open interval within the limit, if the value stayed."""
        assert self.allowed
        value, _, high = self.estimate
        room = min(value - self.allowed[0], self.allowed[1] - value)
        return ((high - value) / room) ** 2 if room else math.inf


@dataclass(frozen=True)
class Step:
    """One image at one dose.

    Attributes:
        failures: By scan number, why the denoiser's result would be refused or marked. A refused one is in no check.
        enough: Whether as many patients have this dose as the limits ask for.
    """

    dose: float
    patients: int
    checks: list[Check]
    failures: dict[int, str]
    enough: bool

    def having(self, verdict: Compliance) -> list[Check]:
        return [check for check in self.checks if check.verdict == verdict]

    @property
    def verdict(self) -> Compliance:
        if self.failures or self.having(Compliance.MISSES):
            return Compliance.MISSES
        return Compliance.OPEN if self.having(Compliance.OPEN) or not self.enough else Compliance.MEETS


class Answer(NamedTuple):
    """For one image.

    Attributes:
        dose: The lowest that meets the limits, if any does.
        stop: The step at which the way down ended, if it did.
    """

    outcome: Conclusion
    dose: float | None = None
    stop: Step | None = None


class LeftOut(NamedTuple):
    """A scan that is in no figure, as its noise could not be inserted."""

    number: int
    name: str
    cause: str


class Sweep:
    """Some patients' results against the limits.

    Attributes:
        steps: For each image, from the highest dose down.
        found: How many of the `inserted` lesions full dose shows.
        measures: With the liver's, if enough patients show one to judge it. A part of a cohort is given the whole's.
    """

    def __init__(
        self,
        results: Sequence[MeasuredScan],
        limits: Limits,
        left_out: Sequence[LeftOut] = (),
        measures: Sequence[Measure] = (),
    ) -> None:
        self.results, self.limits, self.left_out = results, limits, left_out
        self.patients = len({result.patient for result in results})
        livers = len({result.patient for result in results if result.any_dose.has_liver})
        self.measures = measures or (
            MEASURES if livers >= min(limits.fewest_patients, self.patients) else WITHOUT_LIVER
        )
        found = [each for result in results for each in result.any_dose.scores[FULL].found]
        self.inserted, self.found = len(found), sum(found)
        self.doses = sorted({dose for result in results for dose in result.doses}, reverse=True)
        self.steps = {image: [self._step(dose, image) for dose in self.doses] for image in IMAGES}

    def answer(self, image: str) -> Answer:
        """The doses are tried from the top, up to the first that does not meet the limits.

        So a lower dose that passes by chance is never the answer, and trying many doses adds no risk of error.
        A dose that only a few patients have is passed over, unless it misses.
        """
        if self.patients < self.limits.fewest_patients:
            return Answer(Conclusion.TOO_FEW_PATIENTS)
        if self.found < FEWEST_LESIONS:
            return Answer(Conclusion.TOO_FEW_LESIONS)
        steps = [step for step in self.steps[image] if step.enough or step.verdict == Compliance.MISSES]
        met = list(takewhile(lambda step: step.verdict == Compliance.MEETS, steps))
        stop = next(iter(steps[len(met) :]), None)
        if met:
            return Answer(Conclusion.REDUCTION if met[-1].dose < 1 else Conclusion.NO_HARM, met[-1].dose, stop)
        if stop and stop.verdict == Compliance.MISSES:
            return Answer(Conclusion.NO_REDUCTION if stop.dose < 1 else Conclusion.HARM, None, stop)
        return Answer(Conclusion.TOO_FEW_PATIENTS, None, stop)

    @property
    def is_today_only(self) -> bool:
        """Whether no lower dose was tested. The images without denoising are then the reference itself."""
        return self.doses == [1]

    @property
    def images(self) -> Sequence[str]:
        return (DENOISED,) if self.is_today_only else IMAGES

    def step(self, image: str, dose: float) -> Step | None:
        return next((step for step in self.steps[image] if step.dose == dose), None)

    def by_weight(self) -> dict[str, "Sweep"]:
        """The groups that hold any patient."""
        weighed = [(weight, result) for result in self.results if (weight := result.protocol.weight_kg)]
        groups = {
            name: [result for weight, result in weighed if least <= weight < most]
            for name, (least, most) in WEIGHT_GROUPS_KG.items()
        }
        return {name: Sweep(results, self.limits, (), self.measures) for name, results in groups.items() if results}

    def _step(self, dose: float, image: str) -> Step:
        results = [result for result in self.results if dose in result.doses]
        patients = len({result.patient for result in results})
        passed = [result for result in results if result.doses[dose].has(image)]
        checks = [Check(each, each.estimate(passed, dose, image), each.allowed(self.limits)) for each in self.measures]
        failures = {each.number: why for each in results if image == DENOISED and (why := each.doses[dose].failure)}
        return Step(dose, patients, checks, failures, patients >= self.limits.fewest_patients)
