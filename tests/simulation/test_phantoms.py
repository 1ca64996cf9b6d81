import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from petdenoise.simulation import LesionKind, body_phantom, brain_phantom, nema_phantom
from petdenoise.simulation.amyloid import AmyloidPattern
from petdenoise.simulation.fields import random_field
from petdenoise.simulation.heads import random_head, read_head
from petdenoise.simulation.lesions import lesion_shape
from petdenoise.simulation.nema import DIAMETERS_MM

BRAIN_GRID = {"shape": (40, 56, 48), "spacing": (4.0, 4.0, 4.0)}


@given(st.floats(5, 30), st.tuples(*[st.floats(1, 5.5)] * 3), st.floats(0, 1), st.integers(0, 1000))
def test_a_lesion_has_the_volume_of_its_sphere(diameter, spacing, irregularity, seed):
    filled = lesion_shape(np.random.default_rng(seed), diameter, spacing, irregularity)
    assert filled.sum() * np.prod(spacing) == pytest.approx(np.pi / 6 * diameter**3, rel=1e-3)
    assert filled.min() == 0


def test_body_lesions_have_their_contrast_and_lie_in_their_hosts():
    kind = LesionKind(diameter_mm=(16, 16), contrast=(4, 4), irregularity=0)
    grid = {"shape": (40, 76, 100), "spacing": (4.0, 4.0, 4.0)}
    sick, healthy = (body_phantom(np.random.default_rng(3), lesions=count, kind=kind, **grid) for count in (8, 0))
    assert sick.lesions.max() == 8 and not healthy.lesions.any()
    ratio = sick.activity / np.maximum(healthy.activity, 1e-6)
    np.testing.assert_allclose(ndimage.maximum(ratio, sick.lesions, range(1, 9)), 4, rtol=0.08)
    hosts = [sick.region_names[sick.regions[at]] for at in ndimage.maximum_position(ratio, sick.lesions, range(1, 9))]
    assert set(hosts) == {"liver", "soft tissue"}
    assert ndimage.center_of_mass(sick.mask("liver"))[2] < ndimage.center_of_mass(sick.mask("spleen"))[2]


def test_nema_spheres_have_their_volumes():
    phantom = nema_phantom(shape=(60, 130, 160), spacing=(2.0, 2.0, 2.0))
    volumes = np.bincount(phantom.lesions.ravel())[1:] * 8
    np.testing.assert_allclose((6 * volumes / np.pi) ** (1 / 3), DIAMETERS_MM, rtol=0.05)


def cortex_ratio(phantom):
    return phantom.activity[phantom.mask("cortex")].mean() / phantom.activity[phantom.mask("cerebellum")].mean()


def test_amyloid_status_orders_the_cortex_ratio():
    head = random_head(np.random.default_rng(0))
    brains = [brain_phantom(np.random.default_rng(1), "amyloid", status, head, **BRAIN_GRID) for status in (0, 0.5, 1)]
    negative, borderline, positive = map(cortex_ratio, brains)
    assert negative + 0.15 < borderline < positive - 0.15


def test_an_amyloid_pattern_sets_one_sided_plaques_atrophy_and_the_scalp():
    head = random_head(np.random.default_rng(0))

    def brain(**ranges):
        pattern = AmyloidPattern(**{"regional": 0, "one_sided": 0, "atrophied": 0, "scalp": 0.5} | ranges)
        return brain_phantom(np.random.default_rng(1), "amyloid", 1, head, pattern=pattern, **BRAIN_GRID)

    def asymmetry(phantom):
        sides = np.split(np.where(phantom.mask("cortex"), phantom.activity, np.nan), 2, axis=2)
        return abs(np.log(np.nanmean(sides[0]) / np.nanmean(sides[1])))

    usual, wasted, hot = brain(), brain(atrophied=1, fluid_share=0.2), brain(scalp=1.5)
    assert asymmetry(usual) < 0.1 and asymmetry(brain(one_sided=1, other_side=0)) > 0.3
    assert wasted.mask("cortex").sum() < 0.9 * usual.mask("cortex").sum()
    np.testing.assert_array_equal(wasted.mask("cerebellum"), usual.mask("cerebellum"))
    assert hot.activity[hot.mask("scalp")].mean() > 2.3 * usual.activity[usual.mask("scalp")].mean()


def test_a_label_map_gives_an_upright_brain(shared_data):
    head = read_head(shared_data / "head_labels" / "training_seg_01.nii.gz")
    brain = brain_phantom(np.random.default_rng(0), "fdg", labels=head, **BRAIN_GRID)
    cortex, temporal, cerebellum = (
        np.array(ndimage.center_of_mass(brain.mask(name))) for name in ("cortex", "temporal cortex", "cerebellum")
    )
    assert cerebellum[0] < temporal[0] < cortex[0] and cerebellum[1] > cortex[1]
    assert brain.activity[brain.mask("cortex")].mean() > 1.5 * brain.activity[brain.mask("white matter")].mean()


@pytest.mark.parametrize("scale_mm", [2.0, 9.0, 20.0])
def test_random_fields_have_unit_variance(scale_mm):
    field = random_field(np.random.default_rng(0), (60, 60, 60), (3.0, 2.0, 2.0), scale_mm)
    assert field.std() == pytest.approx(1, abs=0.1)
