"""The two extremes of the tracer's first pass, which a few curves cannot describe. All volumes are on bins."""

from collections.abc import Callable

import numpy as np

from petdenoise.denoising.joint.grids import regional, smoothed
from petdenoise.measures.blocks import neighbours, ramp, redistribute
from petdenoise.scans.scan import Volume

# The curves may round off this share of a bend, in a structure that is this many times as bright as its surroundings.
_OF_BEND, _BRIGHT = 0.5, (2.0, 3.0)
# The tracer has not arrived where a frame has this share of its usual uptake, and that is this few standard deviations.
_OF_USUAL, _FEW_COUNTS = (0.7, 0.4), (4.0, 3.0)
_BLOCK, _TINY = (4, 4, 4), np.float32(1e-9)


def raw_shares(frame: Volume, beside: Volume, sd: Callable[[Volume], Volume]) -> Volume:
    """Where a bright structure's curve bends by more than the noise, as an artery's does, its raw values are better.

    Args:
        beside: The mean of the frames before and after.
        sd: The frame's noise at an uptake.
    """
    level, around = smoothed(frame), np.abs(regional(frame)) + _TINY
    doubt = _OF_BEND * np.clip(level - around, 0, np.abs(level - smoothed(beside))) * ramp(level / around, *_BRIGHT)
    return neighbours(np.maximum, 1 - 1 / (1 + np.minimum(doubt / sd(level), 100) ** 4))


def empty_tissue(frame: Volume, raw: Volume, total: Volume, sd: Callable[[Volume], Volume]) -> tuple[Volume, Volume]:
    """Tissue that has yet to fill would show other frames' noise, or single counts. It gets its mean over 50 mm.

    Returns the share of each bin that is replaced, and what takes its place.

    Args:
        raw: The frame's own values, with NaN where it has none.
        total: The sum of all frames.
    """
    known, level = np.isfinite(raw), np.maximum(smoothed(smoothed(frame)), 0)
    usual = np.abs(regional(total)) * (frame.sum(where=known) / (total.sum(where=known) + _TINY))
    shares = ramp(regional(frame) / (np.abs(usual) + _TINY), *_OF_USUAL) * ramp(level / sd(level), *_FEW_COUNTS)
    shares = smoothed(shares) * known
    return shares, redistribute(shares * np.where(known, raw, 0), shares, _BLOCK)
