import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from petdenoise.training.patches import RandomPatch

SIZES = st.tuples(*[st.integers(1, 12)] * 3)


def numbered(shape):
    return torch.arange(int(np.prod(shape)), dtype=torch.float32).reshape(1, *shape)


@given(SIZES, SIZES)
def test_all_images_get_the_same_box_and_flips(shape, size):
    image = numbered(shape)
    scan = {"image": torch.cat([image, -image]), "label": 2 * image, "spacing": torch.ones(3), "name": "a"}
    patch = RandomPatch(size=size, flips=[0, 1, 2])(scan)
    assert patch.keys() == {"image", "label", "spacing"}
    assert patch["image"].shape == (2, *size)
    assert torch.equal(patch["label"][0], 2 * patch["image"][0])
    assert len(patch["label"].unique()) == np.prod(np.minimum(shape, size))


def test_ouyangs_end_slices_are_never_a_target():
    cut, scan = RandomPatch(size=(9, 1, 1), margin=20), {"image": numbered((89, 1, 1))}
    assert {int(cut(scan)["image"][0, 4]) for _ in range(600)} == set(range(20, 69))


def test_lofts_thresholds_leave_out_air():
    # At 50 Bq/mL to the unit, PET passes in columns 2 to 5, and CT in 4 to 7.
    image = torch.tensor([0, 0.19, 0.21, 1, 2, 3, 0, 0]).reshape(1, 1, 1, 8)
    ct = torch.tensor([-1000, -1000, -900, -201, -200, 0, 0, 0]).reshape(1, 1, 1, 8)
    cut = RandomPatch(size=(1, 1, 1), thresholds={"image": 10, "ct": -200})
    scan = {"image": image, "label": numbered((1, 1, 8)), "becquerels": torch.tensor(50.0)}
    assert {int(cut(scan)["label"]) for _ in range(60)} == {2, 3, 4, 5}
    assert {int(cut(scan | {"ct": ct})["label"]) for _ in range(60)} == {4, 5}


def test_lesion_patches_hold_a_lesion():
    lesions = torch.zeros(1, 30, 30, 30, dtype=torch.bool)
    lesions[0, 1, 20, 29] = True
    cut = RandomPatch(size=(4, 8, 8), lesion_share=1)
    assert all(cut({"image": numbered((30, 30, 30)), "lesions": lesions})["lesions"].any() for _ in range(30))
