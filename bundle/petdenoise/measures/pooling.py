"""Pooling a measure over patients: one image's mean, or the difference between two methods with their runs.

Every caller gives the measure as a long table of `Contribution`s. A patient's cases are not independent, so they
count together: each interval is a t interval, with the variance from leaving out one patient at a time.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from petdenoise.measures.statistics import NAN, Estimate

Grid = NDArray[np.float64]


class Contribution(NamedTuple):
    """One image's part of a measure in one case. The measure is the sum of all amounts over that of all weights.

    Attributes:
        amount: NaN if the image lacks the measure.
    """

    patient: int
    case: int
    image: str
    amount: float
    weight: float = 1.0


class Sums(NamedTuple):
    """One measure of one method, with a row for each run and a column for each patient.

    A run's score is the sum of its amounts over the sum of its counts, such as kept lesions over all lesions.
    """

    amounts: Grid
    counts: Grid


class Difference(NamedTuple):
    """The first method less the second.

    Attributes:
        scores: Each method's mean over its runs.
        spreads: Each method's standard deviation between runs; NaN with one run.
        patients: Those who have the measure.
    """

    estimate: Estimate
    scores: tuple[float, ...]
    spreads: tuple[float, ...]
    patients: int


def pooled_mean(rows: Sequence[Contribution]) -> Estimate:
    """The measure in the rows of one image. NaN if no case has it."""
    sums = _by_patient(rows, list({row.image for row in rows}))
    if not sums.counts.any():
        return Estimate(NAN)
    return paired_difference(sums, Sums(np.zeros_like(sums.amounts), sums.counts)).estimate


def pooled_difference(rows: Sequence[Contribution], first: Sequence[str], second: Sequence[str]) -> Difference | None:
    """Between two methods, each given as the images of its runs. None if either has the measure in no case."""
    amounts, counts = _by_patient(rows, [*first, *second])
    sides = [Sums(amounts[runs], counts[runs]) for runs in (slice(len(first)), slice(len(first), None))]
    return paired_difference(*sides) if all(side.counts.any() for side in sides) else None


def _by_patient(rows: Sequence[Contribution], images: Sequence[str]) -> Sums:
    """A case that lacks the measure in one image is left out of all, or they would not be paired."""
    lacking = {row.case for row in rows if np.isnan(row.amount)}
    columns = {patient: column for column, patient in enumerate(sorted({row.patient for row in rows}))}
    grid = np.zeros((2, len(images), len(columns)))
    for row in rows:
        if row.case not in lacking:
            grid[:, images.index(row.image), columns[row.patient]] += row.amount, row.weight
    return Sums(*grid)


def paired_difference(first: Sums, second: Sums) -> Difference:
    """A t interval from three variances: that over patients, by the jackknife, and that over each method's runs.

    With one run of each and one value for each patient, this is the paired t interval. If only the runs differ, it is
    Welch's. A bootstrap would not do: drawing from two or three runs gives far too narrow an interval.
    """
    used = first.counts.any(axis=0) | second.counts.any(axis=0)
    patients = int(used.sum())
    with np.errstate(divide="ignore", invalid="ignore"):
        runs = [each.amounts.sum(axis=1) / each.counts.sum(axis=1) for each in (first, second)]
        scores = tuple(float(each.mean()) for each in runs)
        spreads = tuple(float(each.std(ddof=1)) if len(each) > 1 else NAN for each in runs)
        value, reach = scores[0] - scores[1], NAN
        if patients > 1 and np.isfinite(value):
            without_each = (_without_each_patient(first) - _without_each_patient(second))[used]
            sources = [((patients - 1) * without_each.var(), patients - 1)]
            sources += [(each.var(ddof=1) / len(each), len(each) - 1) for each in runs if len(each) > 1]
            reach = _half_width(*np.transpose(sources))
    return Difference(Estimate(value, value - reach, value + reach), scores, spreads, patients)


def _without_each_patient(sums: Sums) -> Grid:
    amounts, counts = (each.sum(axis=1, keepdims=True) - each for each in sums)
    return np.asarray((amounts / counts).mean(axis=0))


def _half_width(variances: Grid, freedoms: Grid) -> float:
    """Of the 95% interval for a sum of variances, with Satterthwaite's degrees of freedom."""
    if not (total := variances.sum()):
        return 0.0
    return float(stats.t.ppf(0.975, 1 / np.sum((variances / total) ** 2 / freedoms)) * np.sqrt(total))
