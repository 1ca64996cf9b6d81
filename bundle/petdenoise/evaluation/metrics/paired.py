"""The difference between two methods on the same patients, where each method may have several runs."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from petdenoise.measures.statistics import NAN, Estimate

Grid = NDArray[np.float64]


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


def mean_over_patients(sums: Sums) -> Estimate:
    """One method's score, with the same kind of interval."""
    return paired_difference(sums, Sums(0 * sums.amounts, sums.counts)).estimate


def _without_each_patient(sums: Sums) -> Grid:
    amounts, counts = (each.sum(axis=1, keepdims=True) - each for each in sums)
    return np.asarray((amounts / counts).mean(axis=0))


def _half_width(variances: Grid, freedoms: Grid) -> float:
    """Of the 95% interval for a sum of variances, with Satterthwaite's degrees of freedom."""
    if not (total := variances.sum()):
        return 0.0
    return float(stats.t.ppf(0.975, 1 / np.sum((variances / total) ** 2 / freedoms)) * np.sqrt(total))
