import numpy as np
import pytest
from statsmodels.stats import contingency_tables

from evaluation.published import LOFT_TABLE_2, OUYANG_TABLES, loft_lesions, ouyang_readings
from petdenoise.evaluation.detection.tallies import Detection, patient_rates, rates_at
from petdenoise.evaluation.metrics.amyloid import StatusAgreement
from petdenoise.evaluation.report.tally_tables import lesion_tables, status_table
from petdenoise.measures import statistics
from petdenoise.reporting.page import number

LOFT = [
    Detection(
        case=1, outcome="TP" if a and b else "FN" if a else "FP", organ=organ, certainty_reference=a, certainty_test=b
    )
    for organ, a, b in loft_lesions()
]


def test_loft_s_table_2():
    by_organ = lesion_tables(LOFT, [1], "AI")[0]
    assert {row[0]: list(map(str, row[1:])) for row in by_organ.rows} == LOFT_TABLE_2


def test_loft_s_definite_only_rates():
    assert [str(rate)[:3] for rate in rates_at(LOFT, "definite")] == ["71%", "23%"]


@pytest.mark.parametrize(("table", "error_rate"), OUYANG_TABLES)
def test_ouyang_s_confusion_matrices(table, error_rate):
    agreement = StatusAgreement(*zip(*ouyang_readings(table), strict=True))
    assert [row[1:] for row in status_table(agreement, "Method").rows] == table
    assert agreement.errors.estimate.value == error_rate
    exact = contingency_tables.mcnemar(agreement.matrix).pvalue
    assert statistics.mcnemar(agreement.reference, agreement.test) == pytest.approx(exact)


def test_patients_are_grouped_and_judged_by_matched_lesions():
    outcomes = {"kept": ["TP", "FN"], "swapped": ["FN", "FP"], "accused": ["FP"], "clear": [], "many": ["TP"] * 11}
    findings = [Detection(case=case, outcome=outcome) for case, group in outcomes.items() for outcome in group]
    assert [(rate.count, rate.total) for rate in patient_rates(findings, outcomes)] == [(2, 3), (1, 2)]
    by_count = lesion_tables(findings, list(outcomes), "AI")[2]
    assert [row[:5] for row in by_count.rows] == [
        ["None", 2, 0, 1, 0],
        ["1", 1, 0, 1, 1],
        ["2–5", 1, 1, 0, 1],
        ["More than 10", 1, 11, 0, 0],
    ]


def test_the_bootstrap_resamples_patients_and_not_lesions():
    patients = [[1] * 50, [0] * 50] * 8
    estimate = statistics.bootstrap(patients, np.mean, 500)
    assert estimate == pytest.approx((0.5, 0.25, 0.75), abs=0.07)
    assert np.isnan(statistics.bootstrap(patients[:1], np.mean).low)


def test_agreement_statistics():
    first, second = np.random.default_rng(0).integers(1, 4, (2, 60)).tolist()
    bowker = contingency_tables.SquareTable(statistics.confusion(first, second, [1, 2, 3])).symmetry()
    assert statistics.symmetry(first, second) == pytest.approx(bowker.pvalue)
    # Five concordant pairs and one tie in one ranking; and alpha = 1 − (2/8) / (30/56).
    assert statistics.kendall_tau_b([1, 2, 3, 4], [1, 1, 2, 3]) == pytest.approx(5 / np.sqrt(6 * 5))
    assert statistics.mann_whitney([1, 2, 3], [4, 5, 6]) == pytest.approx(2 / 20)
    assert statistics.limits_of_agreement([1, 2, 3]) == pytest.approx((2, 0.04, 3.96))


def test_numbers_are_printed_plainly():
    printed = [number(0.012345), number(12345.6), number(-0.01, 1, signed=True), number(-2.0, 1), number(np.nan)]
    assert printed == ["0.0123", "12,346", "0.0", "−2.0", "–"]
