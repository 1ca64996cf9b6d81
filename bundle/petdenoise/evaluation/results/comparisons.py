"""Paired differences between every two methods, and between each method and the baselines."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, product

from petdenoise.evaluation.request import LOW, group_runs
from petdenoise.evaluation.results.per_case import CHALLENGE_COLUMNS, LESION_MEASURES, PSNR, range_of
from petdenoise.evaluation.results.pooled import CohortResult
from petdenoise.measures.pooling import Difference, pooled_difference

ALL_DOSES = "all"
MEASURES = (
    *LESION_MEASURES,
    PSNR,
    *("psnr_loft", "ssim_loft", "nrmse_loft", "psnr_ouyang", "ssim_ouyang", "rmse_ouyang"),
    *CHALLENGE_COLUMNS,
    *("liver_noise_percent", "suvr", "suvr_slice_error"),
)


@dataclass(frozen=True, kw_only=True)
class MethodComparison:
    """`method` less `against`.

    Attributes:
        dose: Such as `25%`, or `all`.
        runs: How many each of the two has.
        differences: For each measure that both have.
    """

    dose: str
    method: str
    against: str
    runs: tuple[int, int]
    differences: dict[str, Difference]


def compare_methods(cohort: CohortResult, measures: Sequence[str] = MEASURES) -> list[MethodComparison]:
    """Over all cases, and then at each dose. Empty for one method without baselines.

    Examples:
        >>> compare_methods(evaluate(request, "results"))[0].differences["psnr_independent"].estimate
        Estimate(value=0.41, low=0.12, high=0.70)
    """
    methods = list(group_runs(cohort.request.methods).items())
    baselines = [(name, [name]) for name in (*cohort.request.filters, LOW) if cohort.request.low]
    return [
        MethodComparison(
            dose=dose,
            method=method,
            against=against,
            runs=(len(ours), len(theirs)),
            differences={
                measure: _possible(difference, measure)
                for measure in measures
                if (difference := pooled_difference(part.rows([*ours, *theirs], measure), ours, theirs))
            },
        )
        for dose, part in ({ALL_DOSES: cohort} | cohort.by_dose()).items()
        for (method, ours), (against, theirs) in (*combinations(methods, 2), *product(methods, baselines))
    ]


def _possible(difference: Difference, measure: str) -> Difference:
    least, most = range_of(measure)
    return difference._replace(estimate=difference.estimate.within(least - most, most - least))
