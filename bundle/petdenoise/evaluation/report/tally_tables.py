"""Counts of lesions and of amyloid status as tables and sentences, for evaluations and reader studies alike."""

from collections.abc import Hashable, Sequence

from petdenoise.errors import plural
from petdenoise.evaluation.detection.tallies import (
    Counts,
    Detection,
    cases_by_lesion_count,
    certainty_shift,
    patient_rates,
    rates_at,
)
from petdenoise.evaluation.metrics.amyloid import StatusAgreement
from petdenoise.measures.statistics import mcnemar
from petdenoise.reporting.page import Statement, Table, number

OVERALL = "Overall"
COUNT_COLUMNS = ("Kept (TP)", "Invented (FP)", "Lost (FN)", "Sensitivity", "False discovery rate")


def count_cells(counts: Counts) -> list[object]:
    """A value for each of `COUNT_COLUMNS`."""
    return [counts.tp, counts.fp, counts.fn, counts.sensitivity, counts.false_discovery_rate]


def lesion_statement(findings: Sequence[Detection], method: str, extent: str, unit: str = "lesion") -> Statement:
    """Whether lesions were lost or invented in `extent`, such as `5 scans`: an alarm if any was definite."""
    counts = Counts.of(findings)
    real = plural(counts.tp + counts.fn, unit)
    if not counts.fn and not counts.fp:
        if not counts.tp:
            return Statement("note", f"{method} invented no lesion in {extent}.", "The reference shows none to lose.")
        detail = f"With this many, the true sensitivity could still be as low as {counts.sensitivity.estimate.low:.0%}."
        return Statement("good", f"{method} lost none of {real} and invented none, in {extent}.", detail)
    sensitivity, false = rates_at(findings, "definite")
    lost = sensitivity.total - sensitivity.count
    return Statement(
        "alarm" if lost or false.count else "caution",
        f"{method} lost {counts.fn or 'none'} of {real} and invented {counts.fp or 'none'}, in {extent}.",
        f"Graded definite: {lost} of the lost and {false.count} of the invented. "
        f"Sensitivity {counts.sensitivity}; false discovery rate {counts.false_discovery_rate}.",
    )


def lesion_tables(findings: Sequence[Detection], cases: Sequence[Hashable], method: str) -> list[Table]:
    """Loft's tables for one method: by organ, by certainty, by lesion count and by patient."""
    organs = {organ: [f for f in findings if f.organ == organ] for organ in sorted({f.organ for f in findings} - {""})}
    organs[OVERALL] = list(findings)
    note = "A patient with lesions is found if at least one is kept; one without is clear if none is invented."
    if len({finding.reader for finding in findings}) > 1:
        note += " Each patient counts once, and as an error if any reader made it."
    if _repeated(findings):
        note += " Each patient counts once, and as an error if any of the patient's scans has it."
    return [
        Table(
            f"{method}: lesions by organ",
            ["Organ", *COUNT_COLUMNS],
            [[organ, *count_cells(Counts.of(group))] for organ, group in organs.items()],
        ),
        _by_certainty(findings, method),
        _by_lesion_count(findings, cases, method),
        Table(
            f"{method}: disease by patient",
            ["Organ", "Patients with lesions", "Sensitivity", "Patients without", "Specificity"],
            [
                [organ, sensitivity.total, sensitivity, specificity.total, specificity]
                for organ, group in organs.items()
                for sensitivity, specificity in [patient_rates(group, cases)]
            ],
            note,
        ),
    ]


def _by_certainty(findings: Sequence[Detection], method: str) -> Table:
    rows: list[list[object]] = []
    for certainty in ("definite", "suspicious", None):
        sensitivity, false = rates_at(findings, certainty)
        if certainty or sensitivity.total or false.count:
            lost = sensitivity.total - sensitivity.count
            rows.append(
                [certainty or "not graded", sensitivity.total, lost, sensitivity, false.total, false.count, false]
            )
    shift = (
        f"Kept lesions called definite, reference against test: McNemar's p = {number(certainty_shift(findings), 2)}."
    )
    return Table(
        f"{method}: lesions by certainty",
        ["Certainty", "In reference", "Lost", "Sensitivity", "In test", "Invented", "False discovery rate"],
        rows,
        "" if _repeated(findings) else shift,
    )


def _repeated(findings: Sequence[Detection]) -> bool:
    """McNemar's test does not hold if a lesion is counted in several scans."""
    return any(finding.repeats > 1 for finding in findings)


def _by_lesion_count(findings: Sequence[Detection], cases: Sequence[Hashable], method: str) -> Table:
    return Table(
        f"{method}: lesions by the patient's lesion count",
        ["Lesions in reference", "Patients", *COUNT_COLUMNS],
        [
            [name, len(group), *count_cells(Counts.of(f for f in findings if f.case in group))]
            for name, group in cases_by_lesion_count(findings, cases).items()
        ],
    )


def status_table(status: StatusAgreement, method: str) -> Table:
    """The confusion matrix, laid out as Ouyang's."""
    matrix = status.matrix
    rows = zip(("Negative", "Positive", "Total"), [*matrix.tolist(), matrix.sum(axis=0).tolist()], strict=True)
    test = f" McNemar's p = {number(mcnemar(status.reference, status.test), 3)}." if status.errors.repeats == 1 else ""
    return Table(
        f"{method}: amyloid status",
        ["Reference", "Negative", "Positive", "Total"],
        [[name, *counts, sum(counts)] for name, counts in rows],
        f"Errors: {status.errors.count} of {status.errors.total}, {status.errors}. Sensitivity {status.sensitivity}, "
        f"specificity {status.specificity}.{test}",
    )
