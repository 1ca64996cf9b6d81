"""Curves and slopes with known answers, through `evaluate` and `denoise --report`."""

import csv
import json

import numpy as np
import pytest

from evaluation.scenes import PLACES, SPACING, torso
from petdenoise.cli import main
from petdenoise.evaluation.dynamic.graphical import InputFunction, integrals, logan_slope, patlak_slope
from petdenoise.evaluation.dynamic.times import FrameTimes
from petdenoise.scans import Scan, write_labels, write_scan
from petdenoise.scans.geometry.orientation import axial_affine
from petdenoise.simulation.dynamic.kinetics import BLOOD, Kinetics, Rates, parse_schedule

SECONDS = parse_schedule("12x10,6x60,11x300")
STARTS = np.cumsum(SECONDS) - SECONDS
TIMES = FrameTimes(STARTS / 60, SECONDS / 60)
KINETICS = Kinetics(np.random.default_rng(0), SECONDS)
CURVES = np.array(
    [KINETICS.curve(each) for each in (BLOOD, Rates(0.2, 0.6, 0.2, 0, 0, 0), Rates(0.6, 0.3, 0, 0, 0, 0))]
)
INFLUX, VOLUME = 0.2 * 0.2 / (0.6 + 0.2), 0.6 / 0.3
AFFINE, LABELS = axial_affine((5.0, 5.0, 5.0)), np.arange(4).repeat(4).reshape(1, 1, -1) * np.ones((10, 12, 1), int)


def rows(path):
    with path.open() as file:
        return {(row["image"], row["region"]): row for row in csv.DictReader(file)}


def save(path, curves=CURVES, timed=True, **fields):
    frames = np.vstack([np.zeros(curves.shape[1]), curves]).T[:, LABELS]
    write_scan(Scan(frames.astype(np.float32), AFFINE), path)
    if timed:
        times = {"FrameTimesStart": STARTS.tolist(), "FrameDuration": SECONDS.tolist()}
        path.with_suffix(".json").write_text(json.dumps(times | fields))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_labels(LABELS, AFFINE, tmp_path / "map.nii")
    (tmp_path / "regions.json").write_text(json.dumps({"1": "Aorta", "2": "<b>$\\x$", "3": "=liver"}))
    return tmp_path


def test_slopes_are_those_of_the_rate_constants():
    blood, late = InputFunction.of_region(CURVES[0], TIMES), TIMES.middles > 15
    assert patlak_slope(CURVES[1], blood, late) == pytest.approx(INFLUX, rel=0.01)
    assert logan_slope(CURVES[1:].T, blood, TIMES, late)[1] == pytest.approx(VOLUME, rel=0.01)


def test_a_pause_between_frames_counts_in_the_integral():
    times = FrameTimes(np.array([0.0, 1, 5]), np.ones(3))
    np.testing.assert_allclose(integrals(times.middles, times)[1:], times.middles[1:] ** 2 / 2, atol=0.13)


def test_evaluate_measures_a_known_change(folder):
    save(folder / "full.nii")
    save(folder / "test.nii", CURVES * [[1], [0.9], [1]])
    assert main(["evaluate", "full.nii", "test.nii", "--regions", "map.nii", "--out", "out"]) == 0
    table = rows(folder / "out/kinetics.csv")
    assert float(table["Reference", "<b>$\\x$"]["patlak_per_min"]) == pytest.approx(INFLUX, rel=0.02)
    for column in ("area", "peak", "patlak"):
        assert float(table["Denoised", "<b>$\\x$"][f"{column}_change_percent"]) == pytest.approx(-10, abs=0.01)
    assert float(table["Denoised", "'=liver"]["logan"]) == pytest.approx(VOLUME, rel=0.02)
    assert "<b>" not in (folder / "out/report.html").read_text()


def test_evaluate_refuses_other_frames_and_other_units(folder, capsys):
    save(folder / "full.nii")
    save(folder / "fewer.nii", CURVES[:, 1:], timed=False)
    save(folder / "kilo.nii", 1000 * CURVES)
    for name, cause in (("fewer.nii", "has 28 frames"), ("kilo.nii", "units differ")):
        assert main(["evaluate", "full.nii", name, "--out", "out"]) == 1
        assert cause in capsys.readouterr().err
    assert not (folder / "out").exists()


@pytest.mark.parametrize("timed", [True, False])
def test_the_report_corrects_decay_and_needs_no_times(folder, timed):
    decayed = CURVES * 2 ** (-TIMES.middles / 20.364)
    save(folder / "scan.nii", decayed, timed, ImageDecayCorrected=False, TracerRadionuclide="C11")
    assert main(["denoise", "scan.nii", "out.nii", "--model", "identity", "--report", "--regions", "map.nii"]) == 0
    report = next(folder.glob("*petdenoise-report"))
    slope = rows(report / "kinetics.csv")["After", "<b>$\\x$"]["patlak_per_min"]
    assert float(slope) == pytest.approx(INFLUX, rel=0.02) if timed else not slope
    assert ("No slopes" in (report / "curves.html").read_text()) != timed


@pytest.mark.parametrize("factor", [1, 1e-3, 1e3])
def test_blood_samples_in_other_units_give_no_slopes(folder, factor, capsys):
    save(folder / "scan.nii")
    lines = (f"{60 * time:.1f},{factor * value:.6f}" for time, value in zip(TIMES.middles, CURVES[0], strict=True))
    (folder / "blood.csv").write_text("\n".join(["Time (s),activity", *lines]))
    options = ["--regions", "map.nii", "--input-function", "blood.csv", "--out", "out"]
    assert main(["evaluate", "scan.nii", "scan.nii", *options]) == 0
    slope = rows(folder / "out/kinetics.csv")["Reference", "<b>$\\x$"]["patlak_per_min"]
    assert float(slope) == pytest.approx(INFLUX, rel=0.02) if factor == 1 else not slope
    assert ("not in the scan's units" in capsys.readouterr().out) == (factor != 1)


def test_curves_and_slopes_of_a_static_scan_are_refused(folder, capsys):
    write_scan(Scan(LABELS.astype(np.float32), AFFINE), folder / "scan.nii")
    assert main(["evaluate", "scan.nii", "scan.nii", "--input-function", "aorta", "--out", "out"]) == 1
    for option in ("--input-function=aorta", "--fit-from=5"):
        assert main(["denoise", "scan.nii", "out.nii", "--report", option]) == 1
    assert capsys.readouterr().err.count("is for dynamic") == 3


@pytest.mark.parametrize(
    "options",
    [
        "--regions map.nii",
        "--fit-from 5",
        "--report --region-names regions.json",
        "--report --regions map.nii --input-function heart",
    ],
)
def test_a_mistake_in_the_options_shows_before_the_work(folder, options):
    save(folder / "scan.nii")
    assert main(["denoise", "scan.nii", "out.nii", *options.split()]) == 1
    assert not (folder / "out.nii").exists()


def test_evaluate_and_the_report_give_curves_to_the_same_hot_spots(folder):
    write_scan(Scan(np.stack([torso(PLACES[:2], seed=seed) for seed in range(2)]), axial_affine(SPACING)), "in.nii")
    assert main(["denoise", "in.nii", "out.nii", "--model", "identity", "--frames", "alone", "--report"]) == 0
    assert main(["evaluate", "in.nii", "out.nii", "--out", "results"]) == 0
    means = []
    for table, image in (
        (next(folder.glob("out*/curves.csv")), "Before"),
        (folder / "results/curves.csv", "Reference"),
    ):
        means.append({region: row["mean"] for (name, region), row in rows(table).items() if name == image})
    assert means[0] == means[1] and "hot spot 1" in means[0]


def test_a_label_map_that_has_lost_its_place_is_refused(folder, capsys):
    save(folder / "full.nii")
    moved = AFFINE.copy()
    moved[:3, 3] += 15
    write_labels(LABELS, moved, folder / "moved.nii")
    assert main(["evaluate", "full.nii", "full.nii", "--regions", "moved.nii", "--out", "results"]) == 1
    assert "lies elsewhere" in capsys.readouterr().err
