"""The quick part of the safety battery, and that its measures notice what they are for."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from petdenoise import load_model
from petdenoise.denoising.model import IDENTITY
from petdenoise.evaluation.safety import extremes, real, uptake
from petdenoise.evaluation.safety.battery import quick_battery
from petdenoise.evaluation.safety.criteria import Row, table
from petdenoise.evaluation.safety.false_positives import count_false_foci
from petdenoise.evaluation.safety.subjects import Group, torso
from petdenoise.simulation.lesions import interior

BLUR = replace(IDENTITY, predict=lambda tile, _: ndimage.gaussian_filter(tile[0], 1.5), bare=True)


@pytest.fixture(scope="module")
def healthy():
    return torso(Group(9, 80.0, 0, (0.25,)), 1)


def test_the_default_model_misses_no_row_of_the_quick_battery_but_the_known_one():
    """docs/validation.md names it."""
    known = {"False foci in 11 cm of drawn abdomen, 25% dose": 1.0}
    rows = quick_battery(load_model(device="cpu"))
    missed = [row for row in rows if not row.met]
    assert all(not row.is_worse_than(replace(row, value=known.get(row.name), faults="")) for row in missed), table(rows)


def test_a_planted_focus_is_false_and_honest_noise_is_not(healthy):
    scan, truth = healthy.scans[0.25], healthy.truth
    centre = np.argwhere(interior(healthy.phantom.mask("liver"), healthy.spacing, 20.0))[0]
    smooth = truth + 0.1 * (scan - truth)
    assert count_false_foci(scan, healthy) == count_false_foci(smooth, healthy) == 0
    assert count_false_foci(smooth * (1 + 0.6 * extremes.spot(scan.shape, healthy.spacing, centre, 9)), healthy) == 1


def test_a_bare_filter_fails_on_intense_foci_and_a_guarded_one_passes(healthy):
    assert extremes.intense_foci(BLUR, [healthy])[0].value < 25
    assert extremes.intense_foci(replace(BLUR, bare=False), [healthy])[0].met


def test_planted_foci_have_the_roc_area_of_their_height():
    voxels = np.random.default_rng(0).normal(10, 1, (64, 64, 64)).astype(np.float32)
    area, loss, uptake = (row.value for row in real.planted_foci(IDENTITY, [real.RealScan(voxels, (4.0, 4.0, 4.0))]))
    assert area == pytest.approx(0.961, abs=0.025)  # The normal distribution at 2.5 / √2.
    assert (loss, uptake) == (0, 100)


def test_no_change_repeats_and_keeps_everything_and_a_filter_repeats_better_and_keeps_less():
    subject = torso(uptake.rescanned(9, scans=3)._replace(length_mm=80.0, doses=(0.25,)), 1)
    assert [row.value for row in uptake.repeatability(IDENTITY, [subject])[1::2]] == pytest.approx([1, 1])
    assert uptake.repeatability(BLUR, [subject])[1].value < 0.7
    assert uptake.crowds(IDENTITY, [subject], 20)[0].value == pytest.approx(100)
    assert uptake.crowds(BLUR, [subject], 20)[0].value < 50


def test_a_switch_that_keeps_a_lesion_whole_or_not_at_all_repeats_worse():
    def switch(tile, _):
        smooth = ndimage.gaussian_filter(tile[0], 3)
        return np.where(tile[0] > 1.9 * smooth, tile[0], smooth)

    subject = torso(uptake.rescanned(9, scans=4)._replace(length_mm=80.0, doses=(0.25,)), 1)
    assert not uptake.repeatability(replace(BLUR, predict=switch), [subject])[1].met


def test_a_filter_is_no_better_than_the_filter_that_leaves_as_much_noise():
    voxels = np.random.default_rng(0).normal(10, 2, (40, 40, 40)).astype(np.float32)
    mild = replace(BLUR, predict=lambda tile, _: ndimage.gaussian_filter(tile[0], 0.7))
    change, _, closer = real.inserted_lesions(mild, [real.RealScan(voxels, (4.0, 4.0, 4.0))])
    assert not change.met and closer.value == pytest.approx(0, abs=0.5)


def test_real_anatomy_has_a_liver_and_its_lesions(shared_data):
    subject = torso(Group(9, 80.0, 5, (), shared_data / "torso_labels"), 1)
    assert subject.phantom.lesions.max() == 5
    assert subject.phantom.mask("liver").sum() * np.prod(subject.spacing) > 300_000


def test_a_measure_that_could_not_be_taken_is_missed():
    assert not Row("uptake", float("nan"), least=-8, most=8).met


@pytest.mark.parametrize(
    ("before", "now", "is_worse"),
    [(85, 81, False), (85, 78, True), (70, 70, False), (70, 75, False), (70, 68, True), (70, float("nan"), True)],
)
def test_a_row_is_worse_if_it_misses_by_more_than_before(before, now, is_worse):
    assert Row("kept", now, least=80).is_worse_than(Row("kept", before, least=80)) == is_worse
    assert Row("lost", -now, most=-80).is_worse_than(Row("lost", -before, most=-80)) == is_worse


def test_a_faulty_result_meets_no_target_and_beats_nobody():
    sound, faulty = Row("kept", 85, least=80), Row("kept", 99, least=80, faults="1 result unchanged")
    assert not faulty.met and faulty.is_worse_than(sound) and not faulty.is_better_than(sound)


@pytest.mark.parametrize(
    ("bounds", "better", "worse"),
    [({"least": 80}, 90, 85), ({"most": 1}, 2, 3), ({"least": -8, "most": 8}, 3, -4), ({"ideal": 100}, 70, 60)],
)
def test_the_target_says_which_figure_is_better(bounds, better, worse):
    one, other = Row("", better, **bounds), Row("", worse, **bounds)
    assert one.is_better_than(other) and not other.is_better_than(one) and not one.is_better_than(one)
    assert not Row("", better).is_better_than(Row("", worse)) and not Row("", worse).is_better_than(Row("", better))
