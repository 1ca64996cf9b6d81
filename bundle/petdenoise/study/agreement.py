"""Krippendorff's alpha."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy import stats

from petdenoise.measures.statistics import NAN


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
