"""Total variation, non-local means and BM4D."""

import sys
from dataclasses import replace
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import ndimage

from evaluation.scenes import AFFINE, PLACES, SPACING, organs, rows, save, torso, with_noise
from petdenoise.cli import main
from petdenoise.evaluation import baselines
from petdenoise.evaluation.baselines import BASELINES, installed_baselines
from petdenoise.evaluation.metrics.fidelity import psnr
from petdenoise.scans import Scan

TV, BODY = BASELINES["tv"], organs() > 0
TRUTH, LOW = torso(PLACES, 0.0), torso(PLACES, 0.3).clip(0)


def test_a_filter_is_given_noise_of_about_one_and_keeps_the_activity():
    seen = []

    def smooth(root, strength, _):
        seen.append(root)
        return ndimage.gaussian_filter(root, strength)

    noisy = np.random.default_rng(0).poisson(4, (24, 40, 40)).astype(np.float32) + 0.5
    result, _ = replace(TV, filter=smooth, strength=2.0)(Scan(noisy, AFFINE))
    assert seen[0].std() == pytest.approx(1, abs=0.25)
    assert result.mean() == pytest.approx(noisy.mean(), rel=0.005)  # The smooth root's square is 6% low.


def test_a_filter_of_no_strength_changes_nothing_and_masks_stay():
    scan = np.where(BODY, LOW + 0.01, np.float32(np.nan))
    scan[:3] = 0
    result, _ = replace(TV, filter=lambda root, *_: root)(Scan(scan, AFFINE))
    np.testing.assert_allclose(result, scan, rtol=1e-5)
    result, _ = TV(Scan(scan, AFFINE))
    assert not result[:3].any() and np.isnan(result[3:][~BODY[3:]]).all()
    assert not TV(Scan(0 * LOW, AFFINE))[0].any()


def test_units_and_the_order_of_axes_do_not_matter():
    turned, _ = TV(Scan(5000 * LOW.transpose(2, 1, 0), AFFINE[:, [2, 1, 0, 3]]))
    np.testing.assert_allclose(turned.transpose(2, 1, 0) / 5000, TV(Scan(LOW, AFFINE))[0], atol=0.01)


def test_no_strength_beats_the_best_even_if_a_sample_chooses_it(monkeypatch):
    rivals = [psnr(TRUTH, replace(TV, strength=each)(Scan(LOW, AFFINE))[0], BODY) for each in (0.5, 0.8, 1.2, 2)]
    assert psnr(TRUTH, TV.best(Scan(LOW, AFFINE), TRUTH, BODY)[0], BODY) > max(rivals) - 0.02
    monkeypatch.setattr(baselines, "_CUBE", 16)
    monkeypatch.setattr(baselines, "_CUBES", 6)
    assert psnr(TRUTH, TV.best(Scan(LOW, AFFINE), TRUTH, BODY)[0], BODY) > max(rivals) - 0.3


def test_the_command_measures_each_installed_filter_beside_the_method(tmp_path, monkeypatch, capsys):
    def bm4d(root, spectrum, profile):
        assert spectrum.shape == root.shape and spectrum[0, 0, 0] > 1.5 * spectrum.mean()  # The noise is coarse.
        return ndimage.gaussian_filter(root, np.sqrt(spectrum.mean() / root.size))

    module = SimpleNamespace(bm4d=bm4d, BM4DProfile=SimpleNamespace, __spec__=ModuleSpec("bm4d", None))
    monkeypatch.setitem(sys.modules, "bm4d", module)
    scans = {"full": with_noise(TRUTH, SPACING, 0.05, 1), "low": LOW, "smooth": ndimage.gaussian_filter(LOW, 0.8)}
    full, low, smooth = (str(save(tmp_path / name / "p1.nii", voxels)) for name, voxels in scans.items())
    assert main(["evaluate", full, smooth, "--low", low, "--baselines", "--out", str(tmp_path / "out")]) == 0
    metrics = {row["method"]: row for row in rows(tmp_path / "out" / "metrics.csv")}
    printed = capsys.readouterr().out
    for name in ("Total variation", "Non-local means", "BM4D"):
        assert float(metrics[name]["psnr_independent"]) > float(metrics["Low dose"]["psnr_independent"]) + 3
        assert float(metrics[name]["baseline_strength"]) > 0 and f"Against {name}, it loses" in printed
        assert name in {row["against"] for row in rows(tmp_path / "out" / "comparisons.csv")}
        assert name in {row["method"] for row in rows(tmp_path / "out" / "baselines.csv")}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--baselines"], "Give the low-dose scans"),
        (["--low", "low", "--baselines", "median"], "Give one of tv, nlm, bm4d"),
        (["--low", "low", "--baselines", "BM4D"], "non-commercial"),
        (["--low", "low", "--baselines", "--name", "Total variation"], "the report uses itself"),
    ],
)
def test_a_mistake_gets_a_message_and_bm4d_is_never_required(options, message, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(baselines, "find_spec", lambda _: None)
    assert installed_baselines() == ["tv", "nlm"]
    assert main(["evaluate", "full", "denoised", "--out", str(tmp_path / "out"), *options]) == 1
    assert message in capsys.readouterr().err
