"""Whether a denoiser can be trusted on a cohort: its lesions, uptake and fidelity."""

from petdenoise.evaluation.dynamic.evaluate import evaluate_series
from petdenoise.evaluation.evaluate import evaluate
from petdenoise.evaluation.independent.evaluate import evaluate_independent
from petdenoise.evaluation.request import Request
from petdenoise.evaluation.results.comparisons import MethodComparison, compare_methods
from petdenoise.evaluation.results.pooled import CohortResult

__all__ = [
    "CohortResult",
    "MethodComparison",
    "Request",
    "compare_methods",
    "evaluate",
    "evaluate_independent",
    "evaluate_series",
]
