"""The scores of all cases, and the files that show them."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np

from petdenoise.cohorts.names import dose_in_words, sorted_doses
from petdenoise.evaluation.metrics.paired import Sums, mean_over_patients, paired_difference
from petdenoise.evaluation.report.exports import write_comparisons
from petdenoise.evaluation.request import GAUSSIAN, LOW, CaseFiles
from petdenoise.evaluation.results.comparisons import ALL_DOSES, MethodComparison, method_pairs
from petdenoise.measures.statistics import Estimate
from petdenoise.reporting.page import Statement, Table, interval, write_page
from petdenoise.tables import write_table
from petdenoise.words import plural

# Each measure's heading and decimals.
_SHOWN = {
    "gain_db": ("Gain over the input (dB)", 2),
    "psnr": ("PSNR (dB)", 2),
    "mean_bias_percent": ("Body's uptake (%)", 1),
    "lesion_bias_percent": ("Lesions' uptake (%)", 1),
}


@dataclass(frozen=True)
class ScoredCase:
    """One scan, and what was made of it.

    Attributes:
        scores: By image, and then by measure.
        failures: For each method whose result `petdenoise denoise` would refuse or is missing, the reason.
        changed_share: Of the body. There the pair differs by more than noise, so it is left out.
    """

    files: CaseFiles
    units: str
    scores: dict[str, dict[str, float]]
    failures: dict[str, str]
    changed_share: float


@dataclass(frozen=True)
class Scores:
    """What `evaluate_independent` returns."""

    methods: list[str]
    cases: list[ScoredCase]

    @property
    def patients(self) -> list[list[ScoredCase]]:
        groups = defaultdict(list)
        for case in self.cases:
            groups[case.files.patient].append(case)
        return list(groups.values())

    def by_dose(self) -> dict[str, "Scores"]:
        """All cases, and then those of each dose if there are several."""
        doses = sorted_doses(case.files.dose for case in self.cases)
        return {ALL_DOSES: self} | {
            dose_in_words(dose): Scores(self.methods, [case for case in self.cases if case.files.dose == dose])
            for dose in (doses if len(doses) > 1 else ())
        }

    def mean(self, name: str, measure: str) -> Estimate:
        """Over cases, with a t interval over patients."""
        return mean_over_patients(*self._sums(measure, [name]))

    def comparisons(self) -> list[MethodComparison]:
        return [
            MethodComparison(
                dose=dose,
                method=method,
                against=against,
                runs=(len(ours), len(theirs)),
                differences={each: paired_difference(*part._sums(each, ours, theirs)) for each in self.measures[1:]},
            )
            for dose, part in self.by_dose().items()
            for (method, ours), (against, theirs) in method_pairs(self.methods, baselines=True)
        ]

    @property
    def measures(self) -> list[str]:
        return [each for each in _SHOWN if any(np.isfinite(case.scores[LOW][each]) for case in self.cases)]

    def _sums(self, measure: str, *sides: list[str]) -> list[Sums]:
        """For each side's runs. A case that lacks the measure in one image is left out of all."""
        names = [name for side in sides for name in side]
        grids = [np.array([[case.scores[name][measure] for name in names] for case in own]) for own in self.patients]
        grids = [grid[np.isfinite(grid).all(axis=1)] for grid in grids]
        amounts = np.transpose([grid.sum(axis=0) for grid in grids])
        counts = np.broadcast_to(np.array([len(grid) for grid in grids], float), amounts.shape)
        ends = np.cumsum([len(side) for side in sides])[:-1]
        return list(map(Sums, np.split(amounts, ends), np.split(counts, ends)))


def write_report(scores: Scores, folder: Path) -> None:
    rows = [
        {"case": case.files.number, "scan": case.files.name, "part": case.files.part, "method": name}
        | {"units": case.units, "dose": case.files.dose and dose_in_words(case.files.dose), **measures}
        | {"left_out_percent": 100 * case.changed_share, "failed_checks": case.failures.get(name)}
        for case in scores.cases
        for name, measures in case.scores.items()
    ]
    write_table(folder / "metrics.csv", rows, list(rows[0]))
    write_comparisons(comparisons := scores.comparisons(), folder / "comparisons.csv")
    headings, images = [_SHOWN[each][0] for each in scores.measures], (*scores.methods, GAUSSIAN, LOW)
    means = [
        (dose, name, *(_cell(part.mean(name, each), each) for each in scores.measures))
        for dose, part in scores.by_dose().items()
        for name in images
    ]
    differences = [
        (
            each.dose,
            f"{each.method} − {each.against}",
            *(_cell(d.estimate, key, True) for key, d in each.differences.items()),
        )
        for each in comparisons
    ]
    tables = [
        Table("Estimated against the truth", ["Dose", "Image", *headings], means),
        Table("Paired differences", ["Dose", "Images", *headings[1:]], differences),
    ]
    context = {"today": date.today().isoformat(), "scope": _scope(scores), "statements": _statements(scores)}
    write_page("independent.html", folder / "report.html", tables=tables, **context)


def in_words(scores: Scores) -> str:
    return "\n".join([f"Paired {_scope(scores)}.", *(f"{each.claim} {each.detail}" for each in _statements(scores))])


def _cell(estimate: Estimate, measure: str, is_difference: bool = False) -> str:
    return interval(estimate, _SHOWN[measure][1], signed=is_difference or measure != "psnr")


def _scope(scores: Scores) -> str:
    return f"{plural(len(scores.cases), 'scan')} of {plural(len(scores.patients), 'patient')} with independent partners"


def _statements(scores: Scores) -> list[Statement]:
    found, filtered = [], _cell(scores.mean(GAUSSIAN, "gain_db"), "gain_db")
    for name in scores.methods:
        if failed := [f"case {c.files.number}: {c.failures[name]}" for c in scores.cases if name in c.failures]:
            claim = f"{name} fails the denoiser's checks in {plural(len(failed), 'case')}, which count all the same."
            found.append(Statement("alarm", claim, "; ".join(failed) + "."))
        if unknown := sum(case.scores[name]["mse"] <= 0 for case in scores.cases):
            claim = f"The error of {name} is too small to measure in {plural(unknown, 'case')}."
            found.append(Statement("caution", claim, "They have no PSNR. Check that it has not seen the partner."))
        claim = f"{name} gains {_cell(scores.mean(name, 'gain_db'), 'gain_db')} dB over its input."
        detail = f"The best Gaussian filter gains {filtered} dB."
        if "lesion_bias_percent" in scores.measures:
            change = interval(scores.mean(name, "lesion_bias_percent"), 1, True, "%")
            detail += f" The lesions' mean uptake changes by {change} with {name}."
        found.append(Statement("note", claim, detail))
    if most := max(case.changed_share for case in scores.cases):
        detail = "There the pair differs by more than noise, as after motion."
        found.append(Statement("caution", f"Up to {most:.1%} of a scan's body is left out.", detail))
    detail = "Counting them takes a reference, or inserted lesions."
    return [*found, Statement("caution", "These figures do not show lost or invented lesions.", detail)]
