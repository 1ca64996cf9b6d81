"""Obuchowski and Rockette's test of two arms that the same readers read on the same patients.

Readers and patients are both random, so the result holds for other readers and other patients. The degrees of
freedom are Hillis's, and the covariances come from leaving out one patient at a time.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from petdenoise.measures.statistics import NAN, Estimate

Values = NDArray[np.float64]
Merit = Callable[[NDArray[np.intp]], Values]
"""From the indices of some patients to a figure of merit: a row for each arm, and a column for each reader."""


class ArmDifference(NamedTuple):
    """The second arm less the first.

    Attributes:
        means: Each arm's figure of merit, averaged over the readers.
        freedom: The degrees of freedom of the difference over its standard error.
    """

    means: tuple[float, float]
    error: float
    freedom: float

    @property
    def estimate(self) -> Estimate:
        value, reach = self.means[1] - self.means[0], float(stats.t.ppf(0.975, self.freedom)) * self.error
        return Estimate(value, value - reach, value + reach)

    def p_inferior(self, margin: float) -> float:
        """The one-sided p-value of the hypothesis that the second arm is worse by `margin` or more."""
        return float(stats.t.sf((self.estimate.value + margin) / self.error, self.freedom)) if self.error else NAN


def compare_arms(merit: Merit, patients: int) -> ArmDifference:
    """Needs two readers and two patients or more."""
    everyone = np.arange(patients)
    without_each = np.array([np.diff(merit(np.delete(everyone, one)), axis=0)[0] for one in everyone])
    covariances = (patients - 1) * np.cov(without_each, rowvar=False, ddof=0)
    between_readers = float(covariances[np.triu_indices_from(covariances, 1)].mean())
    return from_components(merit(everyone), between_readers, patients)


def from_components(merits: Values, covariance: float, patients: int) -> ArmDifference:
    """The test from each arm's and reader's figure of merit.

    Args:
        covariance: Of two readers' differences between the arms. In the usual notation it is 2 (Cov2 − Cov3).
    """
    readers = merits.shape[1]
    of_readers = float(np.var(merits[1] - merits[0], ddof=1)) / readers
    variance = of_readers + float(np.maximum(covariance, 0))
    freedom = (readers - 1) * (variance / of_readers) ** 2 if of_readers else np.inf
    # Where the readers agree exactly, Hillis's formula has no bound. The patients still set one.
    return ArmDifference((float(merits[0].mean()), float(merits[1].mean())), variance**0.5, min(freedom, patients - 1))


def share(amounts: Values, counts: Values) -> Merit:
    """The sum of `amounts` over that of `counts`. The axes of both are arm, reader and patient."""

    def merit(patients: NDArray[np.intp]) -> Values:
        with np.errstate(invalid="ignore"):
            return np.asarray(amounts[..., patients].sum(axis=-1) / counts[..., patients].sum(axis=-1))

    return merit


def roc_area(ratings: Values, diseased: NDArray[np.bool_]) -> Merit:
    """The empirical area: how often a diseased patient is rated above a healthy one. A tie counts half."""
    wins = (np.sign(ratings[..., :, None] - ratings[..., None, :]) + 1) / 2

    def merit(patients: NDArray[np.intp]) -> Values:
        ill, healthy = patients[diseased[patients]], patients[~diseased[patients]]
        with np.errstate(invalid="ignore"):
            return np.asarray(wins[..., ill[:, None], healthy].sum(axis=(-2, -1)) / (len(ill) * len(healthy)))

    return merit
