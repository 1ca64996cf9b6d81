"""Paired differences between every two methods, and between each method and the baselines."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np

from petdenoise.evaluation.metrics.paired import Difference, Grid, Sums, paired_difference
from petdenoise.evaluation.request import GAUSSIAN, LOW
from petdenoise.evaluation.results.per_case import CHALLENGE_COLUMNS, Result
from petdenoise.evaluation.results.pooled import CohortResult
from petdenoise.evaluation.results.runs import group_runs
from petdenoise.measures.statistics import NAN

Runs = tuple[str, list[str]]
"""A method's name, and those of its runs."""

ALL_DOSES = "all"
# The columns of metrics.csv whose means are compared.
_METRICS = (
    *("psnr_loft", "ssim_loft", "nrmse_loft", "psnr_ouyang", "ssim_ouyang", "rmse_ouyang"),
    *CHALLENGE_COLUMNS,
    *("liver_noise_percent", "suvr", "suvr_slice_error"),
)
_UPTAKE = {f"suv_{measure}_bias_percent": measure for measure in ("peak", "max", "mean")}
MEASURES = ("sensitivity_percent", "invented_per_scan", *_UPTAKE, *_METRICS)


@dataclass(frozen=True, kw_only=True)
class MethodComparison:
    """`method` less `against`.

    Attributes:
        dose: Such as `25%`, or `all`.
        runs: How many each of the two has.
        differences: For each of `MEASURES` that both have.
    """

    dose: str
    method: str
    against: str
    runs: tuple[int, int]
    differences: dict[str, Difference]


def compare_methods(cohort: CohortResult) -> list[MethodComparison]:
    """Over all cases, and then at each dose. Empty for one method without baselines.

    Examples:
        >>> compare_methods(evaluate(request, "results"))[0].differences["psnr_loft"].estimate
        Estimate(value=0.41, low=0.12, high=0.70)
    """
    parts = {ALL_DOSES: cohort} | cohort.by_dose()
    return [comparison for dose, part in parts.items() for comparison in _compare(part, dose)]


def method_pairs(names: Iterable[str], baselines: bool) -> list[tuple[Runs, Runs]]:
    """Every two methods, and each method with each baseline."""
    methods = list(group_runs(names).items())
    return [*combinations(methods, 2), *product(methods, [(name, [name]) for name in (GAUSSIAN, LOW) if baselines])]


def _compare(cohort: CohortResult, dose: str) -> Iterator[MethodComparison]:
    tallies = {name: [_tally(result) for result in cohort.results(name)] for name in cohort.request.images}
    patients = cohort.by_patient([[index] for index in range(len(cohort.cases))])
    for (method, ours), (against, theirs) in method_pairs(cohort.request.methods, bool(cohort.request.low)):
        differences = {}
        for measure in MEASURES:
            grid = np.array([[case[measure] for case in tallies[run]] for run in (*ours, *theirs)], float)
            # A case that lacks the measure in one image is left out of all, or the two would not be paired.
            grid[:, np.isnan(grid).any(axis=(0, 2))] = 0
            first, second = (_by_patient(runs, patients) for runs in np.split(grid, [len(ours)]))
            if first.counts.any() and second.counts.any():
                differences[measure] = paired_difference(first, second)
        yield MethodComparison(
            dose=dose, method=method, against=against, runs=(len(ours), len(theirs)), differences=differences
        )


def _tally(result: Result) -> dict[str, tuple[float, float]]:
    """For each measure, one case's amount and count."""
    kept, lost, invented = (result.metrics[outcome] for outcome in ("tp", "fn", "fp"))
    changes = {name: result.biases(measure) for name, measure in _UPTAKE.items()}
    return {
        "sensitivity_percent": (100 * kept, kept + lost),
        "invented_per_scan": (invented, 1),
        **{name: (sum(values), len(values)) for name, values in changes.items()},
        **{name: (result.metrics.get(name, NAN), 1) for name in _METRICS},
    }


def _by_patient(grid: Grid, patients: Sequence[list[int]]) -> Sums:
    """From (runs, cases, amount and count)."""
    summed = np.stack([grid[:, cases].sum(axis=1) for cases in patients], axis=1)
    return Sums(summed[..., 0], summed[..., 1])
