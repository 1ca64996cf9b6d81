import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from petdenoise.denoising.grain import grain_of

LEVEL = np.full((40, 40, 40), 10, np.float32)


def returned(period_mm, spacing, axis, grain, noise=0.0):
    """The share that comes back of a faint wave."""
    cycles = max(round(80 * spacing[axis] / period_mm), 1) / 80
    wave = np.cos(2 * np.pi * cycles * (np.arange(40) + 0.5)).reshape(-1, *[1] * (2 - axis)) * LEVEL / 1000
    back = grain_of(wave.astype(np.float32), LEVEL, spacing, 10.0, grain, noise)
    return float((back * wave).sum() / (wave * wave).sum()), spacing[axis] / cycles


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.floats(12, 80), st.tuples(*[st.floats(1, 5.5)] * 3), st.integers(0, 2), st.floats(0.02, 1))
def test_a_wave_comes_back_by_its_length_on_any_grid(period_mm, spacing, axis, grain):
    share, period_mm = returned(period_mm, spacing, axis, grain)
    coarse = 0.5 ** ((13.5 / grain ** (1 / 3) / period_mm) ** 4)
    assert share == pytest.approx(grain**1.5 + (1 - grain**1.5) * coarse, abs=0.01)


def test_coarse_grain_fades_only_where_the_noise_is_very_high():
    level = LEVEL.repeat(3, axis=0)
    removed = np.random.default_rng(0).normal(0, 0.01, level.shape).astype(np.float32)
    noise = np.repeat(np.float32([0.02, 0.07, 0.14, 0.28]), 30)[:, None, None]
    whole, faded = (grain_of(removed, level, (9, 9, 9), 10.0, 0.01, each) for each in (0.0, noise))
    # The middle third of each part, as coarse grain reaches across their borders.
    kept = [new.std() / old.std() for new, old in zip(np.split(faded, 12), np.split(whole, 12), strict=True)][1::3]
    assert kept == pytest.approx([1, 1, 1 / 4, 1 / 16], abs=0.01)


def test_the_noise_of_a_hot_organ_does_not_spill_onto_its_neighbours():
    level, removed = LEVEL.copy(), np.zeros_like(LEVEL)
    level[:20], removed[:20] = 1000, np.random.default_rng(0).normal(0, 20, removed[:20].shape)
    back = grain_of(removed, level, (3, 3, 3), 10.0, 0.18)
    assert back[20:].std(axis=(1, 2)).max() < 0.06 * back[:20].std()
