"""Intervals and tests. The distributions are SciPy's."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

from petdenoise.measures.noise import Z_95

Patient = TypeVar("Patient")

NAN = float("nan")


class Estimate(NamedTuple):
    """A value and its 95% interval; NaN where there is too little data."""

    value: float
    low: float = NAN
    high: float = NAN

    def within(self, least: float, most: float) -> "Estimate":
        """Cut to the values that the measure can have. With few patients a t interval reaches far beyond them."""
        low, high = np.clip((self.low, self.high), min(least, self.value), max(most, self.value)).tolist()
        return Estimate(self.value, low, high)


@dataclass(frozen=True)
class Proportion:
    """`count` of `total`, printed as the papers do: `66% (57–75)`.

    Attributes:
        repeats: How often, on average, the same thing is among `total`, as a lesion is once for each dose.
            The interval is that of so many times fewer, since a repeat is no new evidence.
    """

    count: int
    total: int
    repeats: float = field(default=1.0, repr=False)

    @classmethod
    def of(cls, outcomes: Sequence[tuple[bool, int]]) -> "Proportion":
        """From each thing's yes or no, and the number of scans that its patient has."""
        repeats = sum(scans for _, scans in outcomes) / len(outcomes) if outcomes else 1.0
        return cls(sum(yes for yes, _ in outcomes), len(outcomes), repeats)

    @property
    def estimate(self) -> Estimate:
        """The share with its Clopper-Pearson interval."""
        if not self.total:
            return Estimate(NAN)
        yes, no = self.count / self.repeats, (self.total - self.count) / self.repeats
        low = stats.beta.ppf(0.025, yes, no + 1) if yes else 0.0
        high = stats.beta.ppf(0.975, yes + 1, no) if no else 1.0
        return Estimate(self.count / self.total, float(low), float(high))

    def __str__(self) -> str:
        value, low, high = self.estimate
        return f"{value:.0%} ({100 * low:.0f}–{100 * high:.0f})" if self.total else "–"


def bootstrap(
    patients: Sequence[Patient], statistic: Callable[[list[Patient]], float], resamples: int = 2000, seed: int = 0
) -> Estimate:
    """A percentile interval from resampling whole patients, since one patient's lesions are not independent."""
    value = float(statistic(list(patients)))
    if len(patients) < 2 or not np.isfinite(value):
        return Estimate(value)
    draws = np.random.default_rng(seed).integers(len(patients), size=(resamples, len(patients)))
    low, high = np.nanpercentile([statistic([patients[index] for index in draw]) for draw in draws], [2.5, 97.5])
    return Estimate(value, float(low), float(high))


def limits_of_agreement(differences: ArrayLike) -> Estimate:
    """Bland and Altman's mean difference, and the limits 1.96 standard deviations to either side."""
    values = np.asarray(differences, float)
    if values.size < 2:
        return Estimate(float(values[0]) if values.size else NAN)
    mean, spread = float(values.mean()), Z_95 * float(values.std(ddof=1))
    return Estimate(mean, mean - spread, mean + spread)


def confusion(first: ArrayLike, second: ArrayLike, levels: Sequence[object]) -> NDArray[np.int_]:
    """Counts of paired ratings: a row for each level of `first`, a column for each of `second`."""
    pairs = Counter(zip(np.asarray(first).tolist(), np.asarray(second).tolist(), strict=True))
    return np.array([[pairs[row, column] for column in levels] for row in levels])


def mcnemar(first: ArrayLike, second: ArrayLike) -> float:
    """The exact two-sided p-value that two paired yes-or-no ratings say yes equally often."""
    table = confusion(first, second, [False, True])
    discordant = int(table[0, 1] + table[1, 0])
    return float(stats.binomtest(int(table[0, 1]), discordant).pvalue) if discordant else 1.0


def mann_whitney(first: Sequence[float], second: Sequence[float]) -> float:
    """The two-sided p-value that two groups of patients share one distribution."""
    return float(stats.mannwhitneyu(first, second).pvalue) if len(first) and len(second) else NAN


def kendall_tau_b(first: Sequence[float], second: Sequence[float]) -> float:
    return float(stats.kendalltau(first, second).statistic) if min(len({*first}), len({*second})) > 1 else NAN


def symmetry(first: ArrayLike, second: ArrayLike) -> float:
    """Bowker's p-value that disagreements go both ways equally. Pairs of levels never confused add no freedom."""
    table = confusion(first, second, np.union1d(first, second).tolist())
    above, below = table[np.triu_indices(len(table), 1)], table.T[np.triu_indices(len(table), 1)]
    used = above + below > 0
    if not used.any():
        return 1.0
    return float(stats.chi2.sf(np.sum((above - below)[used] ** 2 / (above + below)[used]), used.sum()))


def krippendorff_alpha(units: Iterable[Sequence[float]]) -> float:
    """Agreement beyond chance, on an ordinal scale; for two levels that is also the nominal one.

    Alpha is 1 less the disagreement within units over that among all scores. The ordinal distance of two scores
    is the difference of their mean ranks, and the mean squared difference of pairs is twice a variance.

    Args:
        units: For each thing that was scored, its scores. One score alone can be compared with nothing.
    """
    compared = [unit for unit in units if len(unit) > 1]
    scores = [score for unit in compared for score in unit]
    if len(set(scores)) < 2:
        return NAN
    ranks = stats.rankdata(scores)
    by_unit = np.split(ranks, np.cumsum([len(unit) for unit in compared[:-1]], dtype=int))
    within = sum(len(unit) * unit.var(ddof=1) for unit in by_unit)
    return float(1 - within / (len(ranks) * ranks.var(ddof=1)))
