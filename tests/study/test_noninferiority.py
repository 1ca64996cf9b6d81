"""Obuchowski and Rockette's test, Krippendorff's alpha, and studies with several doses."""

import random

import numpy as np
import pytest
from scipy import stats

from evaluation.scenes import PLACES, rows, save, torso
from petdenoise.cli import main
from petdenoise.measures.statistics import krippendorff_alpha
from petdenoise.scans import read_scan
from petdenoise.study.key import plan, read_key, write_key
from petdenoise.study.obuchowski_rockette import compare_arms, from_components, roc_area, share


def test_alpha_of_krippendorff_s_own_example():
    """Four observers and twelve units, with gaps, in "Computing Krippendorff's alpha-reliability" (2011)."""
    units = ["111", "2232", "3333", "3333", "2222", "1234", "4444", "1121", "2222", "555", "11", "3"]
    assert krippendorff_alpha([list(map(int, unit)) for unit in units]) == pytest.approx(0.815, abs=5e-4)
    assert krippendorff_alpha([(0, 0), (0, 1), (1, 1), (1, 1)]) == pytest.approx(8 / 15)
    assert np.isnan(krippendorff_alpha([(3, 3), (3, 3)]))


def test_the_van_dyke_study_gives_the_published_interval():
    """The five readers' ROC areas, Cov2, Cov3 and the result, as Hillis's and Smith's MRMCaov reports them."""
    areas = [
        [0.9196457, 0.8587762, 0.9038647, 0.9731079, 0.8297907],
        [0.9478261, 0.9053140, 0.9217391, 0.9993559, 0.9299517],
    ]
    difference = from_components(np.array(areas), 2 * (0.0003440748 - 0.0002390284), 114)
    assert difference.estimate == pytest.approx((0.04380032, -0.0003588544, 0.0879594986), abs=2e-7)
    assert (difference.freedom, 2 * difference.p_inferior(0)) == pytest.approx((15.25967, 0.05166569), rel=1e-4)


def test_readers_who_all_agree_give_the_paired_t_test():
    scores = np.random.default_rng(0).normal(size=(2, 1, 12)).repeat(3, axis=1)
    expected = stats.ttest_rel(scores[1, 0], scores[0, 0]).confidence_interval()
    assert compare_arms(share(scores, np.ones_like(scores)), 12).estimate[1:] == pytest.approx(expected)


def test_the_roc_area_is_mann_and_whitney_s():
    ratings, diseased = np.random.default_rng(0).integers(5, size=(2, 3, 20)), np.arange(20) < 8
    expected = stats.mannwhitneyu(ratings[..., :8], ratings[..., 8:], axis=-1).statistic / (8 * 12)
    assert roc_area(ratings, diseased)(np.arange(20)) == pytest.approx(expected)


def test_the_interval_covers_the_truth_when_readers_and_patients_both_vary():
    rng, covered = np.random.default_rng(1), 0
    for _ in range(300):
        scores = rng.normal(0, 0.2, (2, 5, 1)) + rng.normal(0, 1, (2, 1, 25)) + rng.normal(0, 1, (2, 5, 25))
        _, low, high = compare_arms(share(scores, np.ones_like(scores)), 25).estimate
        covered += low < 0 < high
    assert 0.92 < covered / 300 < 0.98


def verdicts(folder, cases, cells, readers="ABC", options=()):
    """Every second patient is diseased. `cells(case, in_arm)` gives a row from its quality on."""
    key = plan([f"scan{case + 1}" for case in range(cases)], ["Reference", "AI"], 0, random.Random(0))
    write_key(key, folder / "key.csv")
    lines = [f"{who},{entry.series},{cells(entry.case, entry.arm == 'AI')}" for who in readers for entry in key]
    (folder / "sheet.csv").write_text("\n".join(["reader,series,quality,x,y,z,certainty,confidence", *lines]))
    answers = [f"Scan{case};{'Yes' if case % 2 else 'no'}" for case in range(1, cases + 1)]
    (folder / "truth.csv").write_text("\n".join(["Scan;Disease", *answers]))
    words = [folder, folder, "--truth", folder / "truth.csv", "--out", folder / "out", *options]
    assert main(["study", "analyse", *map(str, words)]) == 0
    return {row["Measure"]: row["Result"] for path in folder.glob("out/tables/*inferiority*") for row in rows(path)}


def correct(case, in_arm):
    return "4,1,2,3,definite,90" if case % 2 else "4,,,,none,10"


@pytest.mark.parametrize(("cases", "verdict"), [(72, "Non-inferior"), (4, "Too few patients")])
def test_equal_readings_are_non_inferior_only_with_enough_patients(cases, verdict, tmp_path):
    assert list(verdicts(tmp_path, cases, correct).values()) == [verdict] * 7


def test_an_arm_that_looks_good_and_hides_lesions_is_inferior(tmp_path, capsys):
    found = verdicts(
        tmp_path, 72, lambda case, in_arm: "5,,,,none,10" if in_arm and case % 4 == 1 else correct(case, 0)
    )
    worse = {measure for measure, verdict in found.items() if verdict == "Inferior"}
    assert worse == {"ROC area", "Sensitivity", "Share of the others' foci found"}
    assert "AI is inferior to the reference in 3 of 7 measures." in capsys.readouterr().out


@pytest.mark.parametrize(("margin", "verdict"), [(0.5, "Non-inferior"), (0.25, "Not shown"), (0.05, "Inferior")])
def test_the_margin_decides(margin, verdict, tmp_path):
    found = verdicts(
        tmp_path, 40, lambda case, in_arm: 5 - (in_arm and case % 4 == 0), options=["--quality-margin", margin]
    )
    assert found["Mean quality score"] == verdict


def test_one_reader_is_not_tested(tmp_path, capsys):
    assert verdicts(tmp_path, 8, correct, readers="A") == {}
    assert "AI was not tested for non-inferiority." in capsys.readouterr().out


def test_each_dose_is_an_arm(tmp_path, capsys):
    factors = {
        "Reference": ("full/{}", 1),
        "Denoised at 25%": ("ai/{}_25pct", 1.1),
        "Denoised at 50%": ("ai/{}_50pct", 1.2),
    }
    voxels = torso(PLACES, 0.1)[:8].clip(0)
    for patient in ("p1", "p2"):
        for name, factor in factors.values():
            save(tmp_path / f"{name.format(patient)}.nii", factor * voxels)
    words = ["study", "create", str(tmp_path / "full"), str(tmp_path / "ai"), "--repeats", "0", "--out"]
    assert main([*words, str(tmp_path / "study")]) == 0
    key = read_key(tmp_path / "study" / "key.csv")
    assert sorted((entry.case, entry.arm) for entry in key) == sorted((c, arm) for c in (1, 2) for arm in factors)
    for entry in key:
        shown = read_scan(next(tmp_path.rglob(f"{entry.series}_pet.nii")))
        assert shown.voxels.sum() / voxels.sum() == pytest.approx(factors[entry.arm][1], rel=1e-4)
    (tmp_path / "ai" / "p2_50pct.nii").unlink()
    assert main([*words, str(tmp_path / "other")]) == 1
    assert "has no result of Denoised at 50%" in capsys.readouterr().err
