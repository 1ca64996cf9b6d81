"""From made-up scores to the answer, and the file of limits."""

import numpy as np
import pytest
from scipy import stats

from petdenoise.errors import InputError
from petdenoise.qualification.patients.answer import Conclusion, Sweep
from petdenoise.qualification.patients.limits import Limits, read_limits
from petdenoise.qualification.patients.measures import MEASURES, MeasuredScan
from petdenoise.qualification.patients.scoring import DENOISED, FULL, IMAGES, RAW, MeasuredDose, Score
from petdenoise.resources import BUNDLE_ROOT
from petdenoise.scans.protocol import Protocol

LESIONS = 40


def score(found=LESIONS, uptake=1.0, false=0, noise=10.0):
    return Score(
        found=[index < found for index in range(LESIONS)],
        uptake=dict.fromkeys(("max", "peak", "mean"), [uptake] * LESIONS),
        false_foci=[(0, 0, 0)] * false,
        own_foci=0,
        own_lost=[],
        liver_mean=2.0,
        liver_noise=noise,
    )


def result(patient, scores, full=None, failure="", weight=None):
    """`scores` is by dose, and holds for every image."""
    common = {"lesions": [], "has_liver": True, "gaussian_mm": 0, "failure": failure, "spacing": (), "views": {}}
    doses = {
        dose: MeasuredDose(scores=dict.fromkeys(IMAGES, each) | {FULL: full or score()}, **common)
        for dose, each in scores.items()
    }
    return MeasuredScan(patient, "", patient, Protocol(weight_kg=weight), doses)


def answer(results, image=DENOISED):
    return Sweep(results, Limits()).answer(image)[:2]


@pytest.mark.parametrize(
    "harm", [{"found": 30}, {"false": 2}, {"uptake": 0.85}, {"uptake": 1.12}, {"noise": 13}], ids=str
)
def test_each_harm_ends_the_way_down_even_if_a_lower_dose_passes(harm):
    scores = {0.75: score(), 0.5: score(), 0.35: score(**harm), 0.25: score()}
    assert answer([result(each, scores) for each in range(8)]) == (Conclusion.REDUCTION, 0.5)
    assert answer([result(each, {0.5: score(**harm)}) for each in range(8)]) == (Conclusion.NO_REDUCTION, None)


def test_the_whole_interval_must_meet_the_limit():
    def cohort(count):
        return [result(each, {0.5: score(uptake=(0.88, 0.98)[each % 2])}) for each in range(count)]

    assert answer(cohort(6)) == (Conclusion.TOO_FEW_PATIENTS, None)
    assert answer(cohort(30)) == (Conclusion.REDUCTION, 0.5)
    expected = stats.ttest_1samp([-12, -2] * 3, 0).confidence_interval()
    assert MEASURES[2].estimate(cohort(6), 0.5, RAW)[1:] == pytest.approx(expected)


def test_no_event_in_few_scans_is_no_proof():
    results = [result(each, {0.5: score(found=5)}, full=score(found=5)) for each in range(5)]
    loss, false = (measure.estimate(results, 0.5, RAW) for measure in MEASURES[:2])
    assert loss.high == pytest.approx(100 * stats.binomtest(0, 25).proportion_ci().high, rel=0.15)
    assert false.high == pytest.approx(stats.chi2.ppf(0.975, 2) / 2 / 5, rel=0.05)
    assert answer(results) == (Conclusion.TOO_FEW_PATIENTS, None)


def test_the_interval_of_detection_covers_the_truth():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(200):
        found = LESIONS - rng.binomial(LESIONS, rng.beta(2, 18, 10))
        results = [result(patient, {0.5: score(found=count)}) for patient, count in enumerate(found)]
        _, low, high = MEASURES[0].estimate(results, 0.5, RAW)
        covered += low < 10 < high
    assert covered >= 186


def test_answers_that_are_no_dose():
    perfect = {0.5: score()}
    assert answer([result(each, perfect) for each in range(4)]) == (Conclusion.TOO_FEW_PATIENTS, None)
    assert answer([result(1, perfect) for _ in range(20)]) == (Conclusion.TOO_FEW_PATIENTS, None)
    blind = [result(each, {0.5: score(found=0)}, full=score(found=0)) for each in range(20)]
    assert answer(blind) == (Conclusion.TOO_FEW_LESIONS, None)
    refused = [result(each, perfect, failure="it failed" * (each == 3)) for each in range(20)]
    assert (answer(refused), answer(refused, RAW)) == ((Conclusion.NO_REDUCTION, None), (Conclusion.REDUCTION, 0.5))


def test_a_dose_that_one_patient_has_is_no_answer():
    results = [result(each, {0.5: score()}) for each in range(8)] + [result(8, {0.6: score(), 0.1: score()})]
    assert answer(results) == (Conclusion.REDUCTION, 0.5)


def test_groups_by_weight():
    weights = [60, 95, None] * 6
    results = [result(i, {0.5: score(false=2 * (kg == 95))}, weight=kg) for i, kg in enumerate(weights)]
    groups = Sweep(results, Limits()).by_weight()
    assert {name: group.answer(RAW).dose for name, group in groups.items()} == {
        "Under 65 kg": 0.5,
        "90 kg or more": None,
    }


@pytest.mark.parametrize(
    "content",
    [
        b"detection_loss_percent: 5\nfalse_foci_per_scan: 0.5\nsuv_max_bias_percent: none\n",
        "# Für uns\r\n\r\n Detection loss (%) =\t5 %  # agreed\r\nFalse-foci per scan:0,5\r\nSUV max bias: OFF".encode(
            "cp1252"
        ),
        "---\ndetection_loss_percent: '5%'\nfalse_foci_per_scan: ≤ .5\nsuv_max_bias: null\nliver_bias: ±10".encode(
            "utf-16"
        ),
    ],
)
def test_limits_as_users_type_them(content, tmp_path):
    (path := tmp_path / "limits").write_bytes(content)
    expected = Limits(detection_loss_percent=5, false_foci_per_scan=0.5, suv_max_bias_percent=None)
    assert read_limits(path) == expected
    path.write_text(expected.as_text())
    assert read_limits(path) == expected


def test_the_manual_gives_the_defaults(tmp_path):
    page = (BUNDLE_ROOT / "docs" / "qualification.md").read_text(encoding="utf-8")
    (tmp_path / "limits").write_text(page.split("```yaml")[1].split("```")[0])
    assert read_limits(tmp_path / "limits") == Limits()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("detection_los: 5", "Use detection_loss_percent"),
        ("detection_loss_percent: 0.1", "Write 10% or 0.1%"),
        ("liver_bias: 5\nliver_bias_percent: 6", "line 2: gives liver_bias_percent a second time"),
        ("liver_bias: -5", "is not a number above 0"),
        ("liver_bias:", "is not a number above 0"),
        ("liver_bias: nan", "is not a number above 0"),
        ("false_foci_per_scan: 5%", "is not a number above 0"),
        ("false_foci_per_scan: none", "false_foci_per_scan 'none' is not a number"),
        ("fewest_patients: 2", "from 3 up"),
        ("liver_bias 5", "is not `name: value`"),
        ("# nothing", "holds no limits"),
    ],
)
def test_doubtful_limits_are_refused(text, message, tmp_path):
    (tmp_path / "limits").write_text(text)
    with pytest.raises(InputError, match=message):
        read_limits(tmp_path / "limits")
