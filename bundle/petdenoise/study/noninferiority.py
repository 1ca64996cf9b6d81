"""Whether an arm is read no worse than the reference, by each figure of merit that the sheets allow."""

import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from petdenoise.errors import InputError, plural
from petdenoise.evaluation.detection.matching import match_points
from petdenoise.evaluation.request import REFERENCE
from petdenoise.reporting.page import Statement, Table, interval, number
from petdenoise.study.obuchowski_rockette import ArmDifference, Merit, Values, compare_arms, roc_area, share
from petdenoise.study.readings import DIAGNOSTIC, Study
from petdenoise.study.sheets import Reading

SHOWN, WORSE, NOT_SHOWN, TOO_FEW = "Non-inferior", "Inferior", "Not shown", "Too few patients"
UNREAD, NOTHING_TO_LOSE = "Too many unread", "Reference too low"
_ONE_SIDED_ALPHA = 0.025
_RATINGS = {"suspicious": 1, "definite": 2}

# From a reading, and the other readers' of the same patient's reference, to an amount and what it is a share of.
_Score = Callable[[Reading, Sequence[Reading]], tuple[float, float]]


@dataclass(frozen=True)
class Margins:
    """How much worse an arm may be.

    Attributes:
        share: For sensitivity and other shares. The ROC area gets half, which is what such a loss costs it.
        quality: For the mean score, in points.
    """

    share: float = 0.1
    quality: float = 0.5

    def __post_init__(self) -> None:
        if not 0 < self.share < 1:
            raise InputError("--margin", f"cannot be {self.share:g}", "Give a share such as 0.1")
        if not 0 < self.quality <= 1:
            raise InputError("--quality-margin", f"cannot be {self.quality:g}", "Give up to 1 point, such as 0.5")


class MarginTest(NamedTuple):
    """One figure of merit of one arm.

    Attributes:
        enough: Whether the study had enough patients to meet a harm of the margin's size at all.
        unread: The share of the patients that were left out, as a reading of theirs is blank.
        scale: What a useless arm would score, and a perfect one.
    """

    arm: str
    measure: str
    readers: int
    patients: int
    difference: ArmDifference
    margin: float
    enough: bool
    unread: float = 0.0
    scale: tuple[float, float] = (0, 1)

    @property
    def verdict(self) -> str:
        _, low, high = self.difference.estimate
        worst, best = self.scale
        if high < -self.margin:
            return WORSE
        if self.difference.means[0] - worst <= self.margin:
            return NOTHING_TO_LOSE
        if math.isnan(low) or not self.enough:
            return TOO_FEW
        if low <= -self.margin:
            return NOT_SHOWN
        # A reader may leave blank just the series that fail, so those could have lost everything.
        return SHOWN if (1 - self.unread) * low - self.unread * (best - worst) > -self.margin else UNREAD


class _Crossed:
    """The readers who did a task, and the cases for which they all did it in both the arm and the reference.

    Args:
        among: The cases that count, if not all do.
    """

    def __init__(
        self, study: Study, arm: str, did: Callable[[Reading], bool], among: Container[int] | None = None
    ) -> None:
        patients = {entry.case: entry.patient for entry in study.key if among is None or entry.case in among}
        pairs = {
            (pair[0].reader, pair[0].entry.case): pair
            for pair in study.pairs(arm)
            if pair[0].entry.case in patients and all(map(did, pair))
        }
        self.arm, self.readers, self._pairs = arm, sorted({reader for reader, _ in pairs}), pairs
        self.cases = [case for case in sorted(patients) if all((reader, case) in pairs for reader in self.readers)]
        self._patients = np.array([patients[case] for case in self.cases], int)
        self._unread = len({patient for case, patient in patients.items() if case not in self.cases})

    def __bool__(self) -> bool:
        return len(self.readers) > 1 and len(set(self._patients)) > 1

    def patients(self, cases: NDArray[np.bool_]) -> int:
        return len(set(self._patients[cases]))

    def scores(self, score: _Score) -> Values:
        """The amounts and the counts, each by arm, reader and case."""

        def of(side: int, reader: str, case: int) -> tuple[float, float]:
            others = [self._pairs[other, case][0] for other in self.readers if other != reader]
            return score(self._pairs[reader, case][side], others)

        rows = [[[of(side, reader, case) for case in self.cases] for reader in self.readers] for side in (0, 1)]
        return np.moveaxis(np.array(rows, float), -1, 0)

    def test_share(self, measure: str, score: _Score, margin: float, scale: tuple[float, float] = (0, 1)) -> MarginTest:
        amounts, counts = self.scores(score)
        patients = self.patients(np.asarray(counts.any(axis=(0, 1))))
        return self.test(measure, share(amounts, counts), margin, patients, _is_enough(patients, margin), scale)

    def test(
        self, measure: str, merit: Merit, margin: float, patients: int, enough: bool, scale: tuple[float, float]
    ) -> MarginTest:
        """A patient's cases are left out together, as they are not independent."""
        everyone = np.unique(self._patients)
        difference = compare_arms(
            lambda kept: merit(np.flatnonzero(np.isin(self._patients, everyone[kept]))), len(everyone)
        )
        unread = self._unread / max(self._unread + patients, 1)
        return MarginTest(self.arm, measure, len(self.readers), patients, difference, margin, enough, unread, scale)


def _is_enough(patients: int, margin: float) -> bool:
    """A harm that strikes this share of patients must be unlikely to miss them all. The test cannot know of it."""
    return bool((1 - margin) ** patients <= _ONE_SIDED_ALPHA)


def outcomes(study: Study, margins: Margins, truth: Mapping[int, bool]) -> Iterator[MarginTest]:
    for arm in study.arms:
        yield from _accuracy(study, arm, margins.share, truth)
        if study.has_foci and (read := _Crossed(study, arm, lambda reading: reading.searched)):
            yield from _foci(read, study.match_mm, margins.share)
        if read := _Crossed(study, arm, lambda reading: reading.amyloid is not None):
            yield read.test_share(
                "Agreement on amyloid status",
                lambda one, others: (sum(one.amyloid == other.amyloid for other in others), len(others)),
                margins.share,
            )
        if read := _Crossed(study, arm, lambda reading: reading.quality is not None):
            yield read.test_share("Mean quality score", lambda one, _: (one.quality or 0, 1), margins.quality, (1, 5))
            yield read.test_share(
                "Share of diagnostic quality", lambda one, _: ((one.quality or 0) >= DIAGNOSTIC, 1), margins.share
            )


def _foci(read: _Crossed, match_mm: float, margin: float) -> Iterator[MarginTest]:
    """With no true lesions known, each reader is held to what the others marked in the reference."""

    def shared(one: Reading, others: Sequence[Reading]) -> int:
        own = [focus.position_mm for focus in one.foci]
        return sum(len(match_points(own, [focus.position_mm for focus in each.foci], match_mm)) for each in others)

    yield read.test_share(
        "Share of the others' foci found",
        lambda one, others: (shared(one, others), sum(len(other.foci) for other in others)),
        margin,
    )
    yield read.test_share(
        "Share of own foci confirmed", lambda one, others: (shared(one, others), len(one.foci) * len(others)), margin
    )


def _accuracy(study: Study, arm: str, margin: float, truth: Mapping[int, bool]) -> Iterator[MarginTest]:
    """Against each patient's true state. A reader's call is the amyloid status, or else whether a focus was marked."""
    by_amyloid = any(reading.amyloid is not None for reading in study.readings)
    by_confidence = any(reading.confidence is not None for reading in study.readings)

    def call(reading: Reading) -> int | None:
        if by_amyloid or not study.has_foci:
            return reading.amyloid
        return max((_RATINGS[focus.certainty] for focus in reading.foci), default=0 if reading.searched else None)

    def rating(reading: Reading) -> float | None:
        return reading.confidence if by_confidence else call(reading)

    def correct(state: bool) -> _Score:
        return lambda one, _: (bool(call(one)) == state, 1) if truth[one.entry.case] == state else (0, 0)

    if read := _Crossed(study, arm, lambda reading: rating(reading) is not None, truth):
        ratings, _ = read.scores(lambda one, _: (rating(one) or 0, 1))
        diseased = np.array([truth[case] for case in read.cases])
        enough = _is_enough(min(read.patients(diseased), read.patients(~diseased)), margin)
        patients = read.patients(np.ones_like(diseased))
        yield read.test("ROC area", roc_area(ratings, diseased), margin / 2, patients, enough, (0.5, 1))
    if read := _Crossed(study, arm, lambda reading: call(reading) is not None, truth):
        yield read.test_share("Sensitivity", correct(True), margin)
        yield read.test_share("Specificity", correct(False), margin)


def tables(found: Sequence[MarginTest]) -> Iterator[Table]:
    columns = [
        "Measure",
        "Readers",
        "Patients",
        REFERENCE,
        "This arm",
        "Difference",
        "Margin",
        "Degrees of freedom",
        "p",
        "Result",
    ]
    note = (
        "Obuchowski and Rockette's test, with random readers and patients. An arm is non-inferior if the whole 95% "
        "interval lies above minus the margin; p is one-sided. Foci and amyloid status are compared with the other "
        "readers' readings of the reference."
    )
    for arm in dict.fromkeys(each.arm for each in found):
        yield Table(f"{arm}: non-inferiority", columns, [_cells(each) for each in found if each.arm == arm], note)


def _cells(outcome: MarginTest) -> list[object]:
    difference = outcome.difference
    return [
        outcome.measure,
        outcome.readers,
        outcome.patients,
        *(number(mean, 3) for mean in difference.means),
        interval(difference.estimate, 3, True),
        f"{outcome.margin:g}",
        number(difference.freedom, 1),
        number(difference.p_inferior(outcome.margin), 4),
        outcome.verdict,
    ]


def statement(arm: str, found: Sequence[MarginTest]) -> Statement:
    if not (own := [each for each in found if each.arm == arm]):
        detail = "It needs two readers or more, who scored the same patients in both arms."
        return Statement("note", f"{arm} was not tested for non-inferiority.", detail)
    verdicts = [each.verdict for each in own]
    detail = " ".join(f"{each.measure}: {each.verdict.lower()}." for each in own)
    if WORSE in verdicts:
        count = f"{verdicts.count(WORSE)} of {plural(len(own), 'measure')}"
        return Statement("alarm", f"{arm} is inferior to the reference in {count}.", detail)
    claim = f"{arm} is shown to be non-inferior in {verdicts.count(SHOWN)} of {plural(len(own), 'measure')}."
    return Statement("good" if set(verdicts) == {SHOWN} else "caution", claim, detail)
