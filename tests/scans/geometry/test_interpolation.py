import numpy as np
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from petdenoise.scans import Scan, resample
from petdenoise.scans.formats.itk_files import itk_geometry, itk_image
from petdenoise.scans.geometry.interpolation import interpolate


def grid(rng, oblique):
    """A shape, and an affine with its axes in any order and direction, about the origin."""
    shape, affine = tuple(rng.integers(1, 12, 3).tolist()), np.eye(4)
    turn = Rotation.from_rotvec(rng.normal(size=3) * oblique).as_matrix()
    affine[:3, :3] = turn @ rng.permutation(np.eye(3)) * rng.uniform(1, 4, 3) * rng.choice([-1, 1], 3)
    affine[:3, 3] = rng.normal(size=3) - affine[:3, :3] @ np.subtract(shape, 1) / 2
    return shape, affine


@given(st.integers(0, 2**32))
def test_resampling_gives_what_itk_gives(seed):
    rng = np.random.default_rng(seed)
    for oblique in (0, 0.01, 1):
        (shape, affine), (onto_shape, onto) = grid(rng, 0), grid(rng, oblique)
        voxels = rng.uniform(1, 2, shape).astype(np.float32)
        image, target = itk_image(voxels, affine), Scan(np.zeros(onto_shape, np.float32), onto)
        for name, method in (("linear", sitk.sitkLinear), ("nearest", sitk.sitkNearestNeighbor)):
            expected = sitk.Resample(image, onto_shape[::-1], sitk.Transform(), method, *itk_geometry(onto))
            ours = resample(Scan(voxels, affine), target, interpolation=name).voxels
            np.testing.assert_allclose(ours, sitk.GetArrayFromImage(expected), rtol=1e-5)


def test_a_missing_value_spreads_only_to_those_that_need_it():
    row = np.array([[[1, 3, np.nan, 7]]], np.float32)
    halves = interpolate(row, np.diag([1, 1, 0.5, 1]), (1, 1, 8), linear=True)
    np.testing.assert_array_equal(halves[0, 0], [1, 2, 3, np.nan, np.nan, np.nan, 7, 0])
