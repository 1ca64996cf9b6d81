"""The files and the words that show the scores of all cases."""

from datetime import date
from pathlib import Path

from petdenoise.cohorts.names import dose_in_words
from petdenoise.errors import plural
from petdenoise.evaluation.report.exports import write_comparisons
from petdenoise.evaluation.report.statements import verdicts
from petdenoise.evaluation.request import GAUSSIAN, LOW
from petdenoise.evaluation.results.comparisons import ALL_DOSES, compare_methods
from petdenoise.evaluation.results.pooled import CohortResult
from petdenoise.measures.statistics import Estimate
from petdenoise.reporting.page import Statement, Table, interval, write_page
from petdenoise.tables import write_table

# Each measure's heading and decimals.
_SHOWN = {
    "gain_db": ("Gain over the input (dB)", 2),
    "psnr": ("PSNR (dB)", 2),
    "mean_bias_percent": ("Body's uptake (%)", 1),
    "lesion_bias_percent": ("Lesions' uptake (%)", 1),
}


def write_report(cohort: CohortResult, folder: Path) -> None:
    rows = [
        {"case": case.number, "scan": case.name, "part": case.part, "method": name, "units": case.units}
        | {"dose": case.dose and dose_in_words(case.dose), **result.metrics}
        for case in cohort.cases
        for name, result in case.images.items()
    ]
    write_table(folder / "metrics.csv", rows, list(rows[0]))
    measures = [each for each in _SHOWN if cohort.values(LOW, each)]
    write_comparisons(comparisons := compare_methods(cohort, measures[1:]), folder / "comparisons.csv")
    headings = [_SHOWN[each][0] for each in measures]
    means = [
        (dose, name, *(_cell(part.mean(name, each), each) for each in measures))
        for dose, part in ({ALL_DOSES: cohort} | cohort.by_dose()).items()
        for name in (*cohort.request.methods, GAUSSIAN, LOW)
    ]
    differences = [
        (
            each.dose,
            f"{each.method} − {each.against}",
            *(
                _cell(each.differences[key].estimate, key, True) if key in each.differences else "–"
                for key in measures[1:]
            ),
        )
        for each in comparisons
    ]
    tables = [
        Table("Estimated against the truth", ["Dose", "Image", *headings], means),
        Table("Paired differences", ["Dose", "Images", *headings[1:]], differences),
    ]
    context = {"today": date.today().isoformat(), "scope": _scope(cohort), "statements": _statements(cohort)}
    write_page("independent.html", folder / "report.html", tables=tables, **context)


def in_words(cohort: CohortResult) -> str:
    return "\n".join([f"Paired {_scope(cohort)}.", *(f"{each.claim} {each.detail}" for each in _statements(cohort))])


def _cell(estimate: Estimate, measure: str, is_difference: bool = False) -> str:
    return interval(estimate, _SHOWN[measure][1], signed=is_difference or measure != "psnr")


def _scope(cohort: CohortResult) -> str:
    return f"{plural(len(cohort.cases), 'scan')} of {plural(len(cohort.patients), 'patient')} with independent partners"


def _statements(cohort: CohortResult) -> list[Statement]:
    found: list[Statement] = []
    filtered = _cell(cohort.mean(GAUSSIAN, "gain_db"), "gain_db")
    for name in cohort.request.methods:
        found += verdicts(cohort, name)
        if unknown := sum(error <= 0 for error in cohort.values(name, "mse")):
            claim = f"The error of {name} is too small to measure in {plural(unknown, 'case')}."
            found.append(Statement("caution", claim, "They have no PSNR. Check that it has not seen the partner."))
        claim = f"{name} gains {_cell(cohort.mean(name, 'gain_db'), 'gain_db')} dB over its input."
        detail = f"The best Gaussian filter gains {filtered} dB."
        if cohort.values(LOW, "lesion_bias_percent"):
            change = interval(cohort.mean(name, "lesion_bias_percent"), 1, True, "%")
            detail += f" The lesions' mean uptake changes by {change} with {name}."
        found.append(Statement("note", claim, detail))
    if most := max(cohort.values(LOW, "left_out_percent")):
        detail = "There the pair differs by more than noise, as after motion."
        found.append(Statement("caution", f"Up to {most:.1f}% of a scan's body is left out.", detail))
    detail = "Counting them takes a reference, or inserted lesions."
    return [*found, Statement("caution", "These figures do not show lost or invented lesions.", detail)]
