"""Intervals for paired differences and for repeated lesions, and the challenge's measures."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats
from skimage import metrics
from statsmodels.stats.proportion import proportion_confint

from petdenoise.evaluation import CohortResult
from petdenoise.evaluation.metrics.amyloid import StatusAgreement
from petdenoise.evaluation.metrics.challenge import global_metrics, local_errors
from petdenoise.evaluation.results.per_case import ImageResult
from petdenoise.measures.pooling import Contribution, Sums, paired_difference, pooled_difference, pooled_mean
from petdenoise.measures.statistics import Proportion


def difference(first, second):
    grids = (np.atleast_2d(np.asarray(values, float)) for values in (first, second))
    return paired_difference(*(Sums(grid, np.ones_like(grid)) for grid in grids))


def test_one_run_each_gives_the_paired_t_interval():
    first, second = np.random.default_rng(0).normal(30, 3, (2, 9))
    expected = stats.ttest_rel(first, second).confidence_interval()
    assert difference(first, second).estimate == pytest.approx((np.mean(first - second), *expected))


def test_runs_that_shift_every_patient_give_welch_s_interval():
    patients, first, second = np.arange(6), np.array([0.1, 0.9, 0.4]), np.array([0.0, 0.2, -0.3, 0.1])
    found = difference(first[:, None] + patients, second[:, None] + patients)
    assert found.estimate[1:] == pytest.approx(stats.ttest_ind(first, second, equal_var=False).confidence_interval())
    assert found.spreads == pytest.approx((first.std(ddof=1), second.std(ddof=1)))


@pytest.mark.parametrize(("between_runs", "within_runs"), [(1.0, 0.3), (0.3, 0.3), (0.0, 0.3)])
def test_the_interval_covers_the_truth(between_runs, within_runs):
    rng = np.random.default_rng(0)
    scores = rng.normal(0, between_runs, (1000, 2, 3, 1)) + rng.normal(0, 1, (1000, 2, 1, 12))
    intervals = [difference(*pair).estimate for pair in scores + rng.normal(0, within_runs, scores.shape)]
    assert 0.93 < np.mean([low < 0 < high for _, low, high in intervals]) < 0.98


def test_lesions_are_pooled_and_patients_without_any_add_nothing():
    lesions = np.array([[4.0, 1.0, 0.0]])
    found = paired_difference(Sums(lesions, lesions), Sums(np.array([[2.0, 1.0, 0.0]]), lesions))
    # Without the first patient the difference is 0, and without the second 0.5: a standard error of 0.25.
    reach = 0.25 * stats.t.ppf(0.975, 1)
    assert (found.patients, found.estimate) == (2, pytest.approx((0.4, 0.4 - reach, 0.4 + reach)))


def test_identical_methods_one_patient_and_perfect_images():
    assert difference([1, 2, 3], [1, 2, 3]).estimate == (0, 0, 0)
    np.testing.assert_equal(tuple(difference([[3], [5]], [1]).estimate), (3, np.nan, np.nan))
    np.testing.assert_equal(tuple(difference([np.inf, 2], [1, 2]).estimate), (np.inf, np.nan, np.nan))


@pytest.mark.parametrize("count", [0, 7, 10])
def test_repeats_do_not_narrow_a_proportion(count):
    expected = (count / 10, *proportion_confint(count, 10, method="beta"))
    assert Proportion(count, 10).estimate == pytest.approx(expected)
    status = StatusAgreement([True] * 30, [index < count for index in range(10)] * 3, [3] * 30)
    assert status.sensitivity.estimate == pytest.approx(expected)


@pytest.mark.parametrize("slices", [7, 54, 55, 110])
def test_the_challenge_s_global_measures(slices):
    rng = np.random.default_rng(0)
    reference = 1 + rng.gamma(2, np.linspace(1, 9, slices)[:, None, None], (slices, 10, 12))
    test = reference + rng.normal(1, 4, reference.shape)
    expected = {
        "nrmse": metrics.normalized_root_mse(reference, test, normalization="min-max"),
        "psnr": metrics.peak_signal_noise_ratio(reference, test, data_range=reference.max()),
        "ssim": metrics.structural_similarity(reference / reference.max(), test / test.max(), data_range=2),
    }
    assert global_metrics(np.float32(reference), np.float32(test)) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("measure", "values", "expected"),
    [("liver_noise_percent", (8, 12), (10, 0, 35.41)), ("ssim_loft", (0.9, 0.96), (0.93, 0.549, 1))],
)
def test_the_interval_of_two_patients_stays_within_what_the_measure_can_be(measure, values, expected):
    cases = [
        SimpleNamespace(patient=number, number=number, images={"A": ImageResult({measure: value})})
        for number, value in enumerate(values)
    ]
    assert CohortResult(None, cases).mean("A", measure) == pytest.approx(expected, abs=0.01)


def test_the_challenge_s_local_errors():
    errors = local_errors(np.array([2.0, 8.0]), np.array([5.0, 6.0]))
    assert errors == pytest.approx({"suv_mean_error": 10, "suv_max_error": 25, "tlm_error": 10})
    assert np.isnan(list(local_errors(np.zeros(2), np.ones(2)).values())).all()


def test_a_long_table_counts_each_patient_once_and_only_the_cases_that_every_image_has():
    values = {"A": [1, 3, 5, 9, 100], "B": [0, 0, 1, 2, np.nan]}
    table = {
        image: [Contribution(patient, case, image, own[case]) for case, patient in enumerate([1, 1, 2, 3, 4])]
        for image, own in values.items()
    }
    found = pooled_difference(table["A"] + table["B"], ["A"], ["B"])
    assert (found.patients, found.scores) == (3, (4.5, 0.75))
    expected = stats.ttest_1samp([5, 9, 100], 0).confidence_interval()
    assert pooled_mean(table["A"][2:]) == pytest.approx((38, *expected))
    assert pooled_difference(table["A"][4:] + table["B"][4:], ["A"], ["B"]) is None
    assert np.isnan(pooled_mean([]).value)
