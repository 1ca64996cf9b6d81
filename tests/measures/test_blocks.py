import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from petdenoise.measures.blocks import smoothed
from petdenoise.scans.geometry.smoothing import blur


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.tuples(*[st.integers(1, 40)] * 3), st.tuples(*[st.floats(1, 6)] * 3), st.floats(2, 25))
def test_the_quick_filter_is_scipy_s(shape, spacing, fwhm_mm):
    voxels = np.random.default_rng(0).random(shape, np.float32)[::-1]
    assert np.allclose(smoothed(voxels, spacing, fwhm_mm), blur(voxels, spacing, fwhm_mm), atol=1e-5)


@pytest.mark.parametrize("factor", [2, 3, 4])
def test_it_samples_the_centres_of_blocks(factor):
    ramp = np.broadcast_to(np.arange(48, dtype=np.float32), (5, 5, 48))
    found = smoothed(ramp, (1.0, 1.0, 1.0), 6.0, [factor] * 3)[0, 0]
    assert found[4:-4] == pytest.approx(ramp[0, 0].reshape(-1, factor).mean(axis=1)[4:-4], abs=1e-4)
