import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.transform import radon

from petdenoise.simulation.projector import Projector


def test_projections_match_scikit_image():
    image = np.zeros((65, 65), np.float32)
    image[20:30, 25:45], image[38:46, 18:26] = 1, 3
    image = ndimage.gaussian_filter(image, 1.5)
    degrees = np.arange(0, 180, 7.5)
    ours = Projector(image.shape, np.radians(degrees)).forward(image[..., None])[:, 0, :, 0]
    middle = ours.shape[1] // 2
    theirs = radon(np.where(image > 1e-6, image, 0), degrees, circle=True).T
    assert np.abs(ours[:, middle - 32 : middle + 33] - theirs).max() < 0.02 * theirs.max()


@given(st.integers(2, 20), st.integers(2, 20), st.sampled_from([None, 2.5, 6.0]), st.integers(0, 1000))
def test_backward_is_the_adjoint(rows, columns, tof_bin, seed):
    rng = np.random.default_rng(seed)
    projector = Projector((rows, columns), rng.uniform(0, np.pi, 5), tof_bin)
    image, sinogram = rng.random((rows, columns, 3), "f"), rng.random((*projector.sinogram_shape, 3), "f")
    assert np.vdot(projector.forward(image), sinogram) == pytest.approx(
        np.vdot(image, projector.backward(sinogram)), rel=1e-4
    )


def test_time_of_flight_bins_divide_each_ray_by_position():
    image, angles = np.zeros((31, 31, 1), np.float32), np.array([0.0, 0.6])
    image[25, 15] = 1
    timed = Projector((31, 31), angles, tof_bin=5.0).forward(image)
    np.testing.assert_allclose(timed.sum(axis=1), Projector((31, 31), angles).forward(image)[:, 0], atol=1e-6)
    assert timed[0].sum(axis=(1, 2)).argmax() == timed.shape[1] // 2 + 2
