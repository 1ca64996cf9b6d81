"""The files and the words that show the scores of all cases."""

from datetime import date
from pathlib import Path

from petdenoise.errors import plural
from petdenoise.evaluation.report.exports import write_comparisons, write_metrics
from petdenoise.evaluation.report.statements import verdicts
from petdenoise.evaluation.report.tables import Columns, differences, means
from petdenoise.evaluation.request import LOW
from petdenoise.evaluation.results.comparisons import compare_methods
from petdenoise.evaluation.results.pooled import CohortResult
from petdenoise.reporting.page import Statement, interval, write_page

_COMPARED: Columns = {
    "psnr": ("PSNR (dB)", 2),
    "mean_bias_percent": ("Body's uptake (%)", 1),
    "lesion_bias_percent": ("Lesions' uptake (%)", 1),
}


def write_report(cohort: CohortResult, folder: Path) -> None:
    compared = {measure: column for measure, column in _COMPARED.items() if cohort.values(LOW, measure)}
    write_metrics(cohort, folder / "metrics.csv")
    write_comparisons(comparisons := compare_methods(cohort, list(compared)), folder / "comparisons.csv")
    shown: Columns = {"gain_db": ("Gain over the input (dB)", 2), **compared}
    parts = {"": cohort} | {f" at {dose}": part for dose, part in cohort.by_dose().items()}
    tables = [table for at, part in parts.items() for table in means(part, f"Estimated against the truth{at}", shown)]
    tables += differences(comparisons, compared)
    context = {"today": date.today().isoformat(), "scope": _scope(cohort), "statements": _statements(cohort)}
    write_page("independent.html", folder / "report.html", tables=tables, **context)


def in_words(cohort: CohortResult) -> str:
    return "\n".join([f"Paired {_scope(cohort)}.", *(f"{each.claim} {each.detail}" for each in _statements(cohort))])


def _scope(cohort: CohortResult) -> str:
    return f"{plural(len(cohort.cases), 'scan')} of {plural(len(cohort.patients), 'patient')} with independent partners"


def _statements(cohort: CohortResult) -> list[Statement]:
    found: list[Statement] = []
    gains = {name: interval(cohort.mean(name, "gain_db"), 2, True) for name in cohort.request.images}
    for name in cohort.request.methods:
        found += verdicts(cohort, name)
        if unknown := sum(error <= 0 for error in cohort.values(name, "mse")):
            claim = f"The error of {name} is too small to measure in {plural(unknown, 'case')}."
            found.append(Statement("caution", claim, "They have no PSNR. Check that it has not seen the partner."))
        claim = f"{name} gains {gains[name]} dB over its input."
        detail = " ".join(f"{each} gains {gains[each]} dB." for each in cohort.request.filters)
        if cohort.values(LOW, "lesion_bias_percent"):
            change = interval(cohort.mean(name, "lesion_bias_percent"), 1, True, "%")
            detail += f" The lesions' mean uptake changes by {change} with {name}."
        found.append(Statement("note", claim, detail))
    if most := max(cohort.values(LOW, "left_out_percent")):
        detail = "There the pair differs by more than noise, as after motion."
        found.append(Statement("caution", f"Up to {most:.1f}% of a scan's body is left out.", detail))
    detail = "Counting them takes a reference, or inserted lesions."
    return [*found, Statement("caution", "These figures do not show lost or invented lesions.", detail)]
