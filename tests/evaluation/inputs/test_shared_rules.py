"""What evaluation shares with the simulator and with training."""

import numpy as np
import pytest

from evaluation.scenes import AFFINE, save, torso
from petdenoise.errors import InputError
from petdenoise.evaluation.request import Request
from petdenoise.measures.regions import Regions
from petdenoise.scans import Scan, new_dicom_source, suv_factor
from petdenoise.scans.suv.units import SharedUnits
from petdenoise.simulation.heads import LABELS, read_head


def test_the_simulator_and_the_amyloid_ratio_take_the_same_labels_for_cortex(tmp_path):
    numbers = np.resize([0, 2, 3, 8, 10, 17, 54, 1009, 1028, 2030, 530], (4, 6, 6))
    path = save(tmp_path / "head.nii", numbers)
    names = Request(reference=path, methods={}, regions=path, amyloid_cutoff=1.4).label_names()
    measured = Regions(numbers, names).mask("cortex", "temporal_cortex")
    tissues = read_head(path).tissues
    assert np.array_equal(measured, np.isin(tissues, [LABELS["cortex"], LABELS["temporal cortex"]]))
    assert np.unique(numbers[tissues == LABELS["temporal cortex"]]).tolist() == [17, 54]


def injected(voxels, dose_bq):
    source = new_dicom_source(voxels.shape, AFFINE, patient="A", description="PET", dose_bq=dose_bq)
    return Scan(voxels, AFFINE, "BQML", source)


@pytest.mark.parametrize("form", ["larger injection", "same values", "in SUV, turned", "no header"])
def test_a_scan_is_put_into_its_partners_stored_units(form):
    voxels = 1000 * torso()[:4]
    low = injected(voxels, 50e6)
    suv = voxels * np.float32(suv_factor(low).values.flat[0])
    full = {
        "larger injection": injected(4 * voxels, 200e6),
        "same values": injected(voxels, 200e6),
        "in SUV, turned": Scan(suv.T.copy(), AFFINE[:, [2, 1, 0, 3]]),
        "no header": Scan(voxels, AFFINE),
    }[form]
    expected = voxels.T if "turned" in form else voxels
    np.testing.assert_allclose(SharedUnits(low).as_stored(full).voxels, expected, rtol=1e-5)


@pytest.mark.parametrize("value", [0, np.nan])
def test_a_scan_without_a_total_stays_as_it_is(value):
    good, empty = injected(torso()[:4], 50e6), injected(np.full_like(torso()[:4], value), 200e6)
    assert SharedUnits(good).as_stored(empty) is empty and SharedUnits(empty).as_stored(good) is good


@pytest.mark.parametrize("frames", [1, 3])
def test_one_rule_for_other_units_with_and_without_frames(frames):
    voxels = np.stack([torso()[:4]] * frames).squeeze()
    units = SharedUnits(Scan(voxels, AFFINE))
    assert units.excess(Scan(2.5 * voxels, AFFINE)) == units.excess(Scan(1.2 * voxels, AFFINE), low_dose=True) == 1
    assert units.excess(Scan(voxels / 20, AFFINE), low_dose=True) == pytest.approx(0.05)
    assert units.excess(Scan(4 * voxels, AFFINE), match_scale=True) == pytest.approx(4)
    with pytest.raises(InputError, match="holds 4 times the activity"):
        units.excess(Scan(4 * voxels, AFFINE))
