"""Kinetics against an independent solver, motion, and the command."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.ndimage import center_of_mass

from petdenoise.cli import main
from petdenoise.errors import InputError
from petdenoise.evaluation.dynamic.times import FrameTimes
from petdenoise.scans import read_scan, to_suv
from petdenoise.simulation.cohort import Phantoms
from petdenoise.simulation.dynamic.cohort import Series
from petdenoise.simulation.dynamic.kinetics import BLOOD, Kinetics, Rates, parse_schedule

COARSE = Phantoms(anatomy="body", count=1, dose=1, spacing=(8.0, 8.0, 8.0), lesions=3)


@pytest.mark.parametrize("constants", [(0.1, 0.15, 0.08, 0.01), (0.6, 0.8, 0.0, 0.0), (0.06, 0.0, 0.0, 0.0)])
def test_a_tissue_follows_the_compartments_equations(constants):
    kinetics, minutes = Kinetics(np.random.default_rng(0), np.ones(600)), (np.arange(600) + 0.5) / 60
    (k1, k2, k3, k4), blood = constants, kinetics.curve(BLOOD)

    def change(time, state):
        free, bound = state
        return k1 * np.interp(time, minutes, blood) - (k2 + k3) * free + k4 * bound, k3 * free - k4 * bound

    solved = solve_ivp(change, (0, 10), (0, 0), t_eval=minutes, max_step=0.05).y.sum(axis=0)
    curve = kinetics.curve(Rates(*constants, blood=0.1, delay_s=0))
    np.testing.assert_allclose(curve[60:], (0.9 * solved + 0.1 * blood)[60:], rtol=0.015)


def test_schedules():
    assert parse_schedule(" 2 X 10s; 1×30, 60").tolist() == [10, 10, 30, 60]
    for text in ("", "60", "3x0", "2x10,x", "2x1.5", "500x1", "9x3600"):
        with pytest.raises(InputError, match="6x10"):
            parse_schedule(text)


def test_one_lesion_comes_and_goes_counts_decay_and_the_patient_moves_once():
    still, moving = (Series(COARSE, schedule="12x300", moves=moves).draw(0)[0] for moves in (False, True))
    uptake = np.array([frame.activity[frame.lesions == 3].mean() for frame in still.frames])
    assert np.flatnonzero(uptake[4:] > 1.3 * np.median(uptake[4:])).tolist() == [each - 4 for each in still.brief]
    assert still.counts[11] / still.counts[0] == pytest.approx(2 ** (-55 / 109.77))
    places = np.array([center_of_mass(frame.regions > 0) for frame in moving.frames])
    assert np.count_nonzero(np.diff(places, axis=0).any(axis=1)) == 1


def test_the_liver_sinks_with_each_breath_and_the_heart_contracts():
    breathing, beating = (Series(COARSE, kind, gates=5).draw(0)[0] for kind in ("respiratory", "cardiac"))
    liver = [frame.mask("liver").sum() for frame in breathing.frames]
    assert liver[2] < 0.95 * liver[0]  # It leaves the field at the lower end.
    heart = [frame.mask("myocardium").sum() for frame in beating.frames]
    assert np.argmin(heart) == 2
    assert breathing.counts.sum() == pytest.approx(1)


def test_the_command_writes_the_same_series_as_nifti_and_as_dicom(tmp_path):
    options = ["--series", "dynamic", "--schedule", "10,2x60", "--count", "1", "--voxel", "8"]
    assert main(["simulate", str(tmp_path / "n"), *options]) == 0
    assert main(["simulate", str(tmp_path / "d"), *options, "--dicom"]) == 0
    nifti, dicom = read_scan(tmp_path / "n/low/subject001.nii.gz"), read_scan(tmp_path / "d/low/subject001")
    np.testing.assert_allclose(to_suv(dicom).voxels, nifti.voxels, atol=0.01)
    for scan in (nifti, dicom):
        np.testing.assert_allclose(60 * FrameTimes.of(scan).middles, [5, 40, 100])


@pytest.mark.parametrize(
    "options",
    ["--gates 4", "--series cardiac --moves", "--series cardiac --gates 1", "--series dynamic --anatomy nema"],
)
def test_options_that_do_not_go_together(tmp_path, options):
    assert main(["simulate", str(tmp_path / "out"), *options.split()]) == 1
    assert not (tmp_path / "out").exists()
