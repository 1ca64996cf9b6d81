"""Scores without a reference, against the truth that they estimate."""

import numpy as np
import pytest
from scipy import ndimage

from petdenoise.cli import main
from petdenoise.denoising.model import IDENTITY
from petdenoise.errors import InputError
from petdenoise.evaluation.independent.evaluate import evaluate_independent
from petdenoise.evaluation.independent.scores import PartnerScorer
from petdenoise.evaluation.request import Request
from petdenoise.measures.pairs import NoisyPair
from petdenoise.tables import read_table
from training.toys import halves, write


def smooth(voxels):
    return ndimage.gaussian_filter(voxels, 1.0)


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """The second halves have decayed."""
    folder = tmp_path_factory.mktemp("halves")
    for number in range(2):
        truth, one, other = halves(number)
        for part, voxels in {"half1": one, "half2": 0.8 * other}.items():
            write(folder / "scans" / part / f"p{number}.nii", voxels)
            write(folder / "smooth" / part / f"p{number}.nii", smooth(voxels))
        write(folder / "both" / f"p{number}.nii", smooth(one + other) / 2)
        write(folder / "truth" / f"p{number}.nii", truth)
    return folder


@pytest.mark.parametrize("partner_noise", [1.0, 0.5])
def test_the_estimate_is_the_error_against_the_truth(partner_noise):
    truth, one, other = halves(0)
    judge = PartnerScorer.of(NoisyPair.of(one, truth + partner_noise * (other - truth), (3.0, 4.0, 4.0)))
    for image in (one, smooth(one), ndimage.gaussian_filter(one, 3), 1.1 * one):
        assert judge.error(image) == pytest.approx(np.mean((image - truth)[judge.mask] ** 2), rel=0.08)


def test_the_command_scores_both_halves_and_counts_each_patient_once(cohort, tmp_path, fits):
    command = ["evaluate", str(cohort / "scans"), str(cohort / "smooth"), "--out", str(tmp_path / "out")]
    assert main([*command, "--independent"]) == 0
    rows = [row for row in read_table(tmp_path / "out" / "metrics.csv", ["method"]) if row.text("scan") == "p0"]
    truth, one, _ = halves(0)
    gain = 10 * np.log10(np.mean((one - truth) ** 2) / np.mean((smooth(one) - truth) ** 2))
    gains = [row.number("gain_db") for row in rows if row.text("method") == "Denoised"]
    assert gains == pytest.approx([gain] * 2, abs=0.5)
    assert {row.number("patients") for row in read_table(tmp_path / "out" / "comparisons.csv", ["patients"])} == {2}
    fits(tmp_path / "out" / "report.html")


def test_two_folders_and_a_model_are_scored_too(cohort, tmp_path):
    methods = {"Smooth": cohort / "smooth" / "half1", "Nothing": IDENTITY}
    low = cohort / "scans" / "half1"
    request = Request(reference=cohort / "scans" / "half2", low=low, methods=methods, baselines=["tv"])
    scores = evaluate_independent(request, tmp_path / "out")
    assert scores.mean("Nothing", "gain_db").value == pytest.approx(0, abs=1e-3)
    assert scores.mean("Total variation", "gain_db").value > 3
    assert scores.mean("Smooth", "gain_db").value > 3


@pytest.mark.parametrize("results", ["both", "smooth/half2"])
def test_a_result_that_has_seen_the_partner_is_refused(results, cohort, tmp_path):
    with pytest.raises(InputError, match="which is to judge it"):
        evaluate_independent(Request(reference=cohort / "scans", methods={"A": cohort / results}), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("reference", ["scans", "scans/half2"])
def test_halves_are_no_ordinary_reference(reference, cohort, tmp_path, capsys):
    assert main(["evaluate", str(cohort / reference), str(cohort / "smooth/half1"), "--out", str(tmp_path / "o")]) == 1
    assert "Add --independent" in capsys.readouterr().err


def test_frames_that_were_denoised_together_are_refused(tmp_path, monkeypatch, capsys):
    """Their leak is too slight for the scores to show, and would add several decibels."""
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "scans" / "p0.nii", np.stack(halves(0)[1:]))
    assert main(["denoise", "scans", "joint", "--model", "identity", "--harmonise", "6"]) == 0
    for results in ("joint", "joint-harmonised"):
        assert main(["evaluate", "scans", results, "--independent", "--out", "out"]) == 1
        assert "denoised together" in capsys.readouterr().err


@pytest.mark.parametrize("option", ["--amyloid", "--input-function=aorta", "--fit-from=5"])
def test_an_option_that_would_do_nothing_is_refused(option, cohort, tmp_path, capsys):
    command = ["evaluate", str(cohort / "scans"), str(cohort / "smooth"), "--out", str(tmp_path / "out")]
    assert main([*command, "--independent", option]) == 1
    assert option.partition("=")[0] in capsys.readouterr().err
