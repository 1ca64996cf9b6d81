"""Where a frame's own counts agree with the shared result, within its noise map. Elsewhere it gets its own result.

A difference counts from a limit in standard deviations. A frame that holds much of the scan's signal gains little
from the others, so its limit is low. A short frame gains much, and is one of many in which chance may strike.

Under the limit, no test can tell a change from noise. A lower limit would pick out specks, which pass for lesions in
a smooth image. So a frame gets back the same share of all that it differs by, as grain: a faint change then shows
in part, beside noise to judge it by.
"""

from collections import deque
from collections.abc import Iterator
from functools import reduce

import numpy as np

from petdenoise.denoising.joint.alone import Alone
from petdenoise.denoising.joint.grids import new_array, regional, smoothed
from petdenoise.measures.blocks import SD_PER_MEAN_DEVIATION, neighbours, ramp
from petdenoise.measures.noise import MEDIAN_ABS_NORMAL
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.scans.scan import Volume, only_finite

# A frame's share of the scan's signal, and its limit. In between, the limit follows the share's logarithm.
_SHARES, _LIMITS = (1e-9, 0.01, 0.15, 1.0), (17.5, 4.7, 2.5, 0.0)
# Gates cover the same minutes, so nothing can come or go between them. Their limit is this many times as high.
_IN_GATES = 1.4
# A frame with this many times the usual amount of scores over 2 has changed in many places. Its limit is halved.
_CROWD = (1.7, 2.5)
# That amount, as `_tail` gives it, is this for normal noise. So few foci would be this many bins, and say little.
_NORMAL_TAIL, _FEW_BINS = 0.0058, 1000
# What only one frame has leaks into the others by that frame's share of the signal. From this share, they follow it.
_LEAKING = 0.1
# A change may be too faint for any one frame, so runs of frames are tested too.
_RUNS = (1, 2, 4, 8)
# In a run, no frame's score counts for more, or a single frame would take its neighbours' shared result away.
_MOST_IN_RUN = 5.0
# The further tests, of runs, of wide regions and of leaks, have limits that are higher by this much.
_FURTHER = 0.9
# The shared result has few foci, and any may be a ghost, so there the limit is lower, and twice so for a run.
# Elsewhere, that of a dip is higher.
_AT_FOCUS, _PLAIN_DIP = 0.4, 1.4
# A focus rises this many of the frame's standard deviations over the places that are this many bins away.
_FOCUS, _AWAY = (0.4, 1.0), 4
# In tissue levels: what is added to the uptake, so that stray counts in air are no foci; and where the body begins.
_AIR, _INSIDE = 0.15, 0.25
# A dip counts as if it left at least this share. The regional mean of white noise is this many times smaller.
_DEEPEST, _REGIONAL_GAIN = 0.2, 2.6
# The scores' own spread may correct the noise map by these factors. More would be disagreement, and not noise.
_IN_FRAME, _IN_SLICE = (0.5, 1.5), (1.0, 2.0)
# Over the limit: from where a frame gets some of its own result, to where it gets all.
_OWN = (-0.1, 1.4)
# That result may go this many standard deviations further than the frame's counts do.
_PAST_COUNTS = 1.0
# From this grain on, the difference comes back whole. Below it, its power is in step with the grain.
_WHOLE_GRAIN = 1 / 3
# Its filter's width at half maximum, about that of a small lesion.
_GRAIN_MM = 11.5
# In shares of the uptake. More noise than this would hide any faint change, so the grain grows no further.
_MOST_NOISE = 0.15
_TINY = np.float32(1e-12)


def disagreement(alone: Alone, shared: Volume, signal: np.ndarray, are_gates: bool) -> Volume:
    """For each frame and bin, the standard deviations by which its highest score passes the frame's limit.

    Args:
        shared: Each frame's shared result, on bins.
        signal: Each frame's share of the scan's squared signal-to-noise ratio.
    """
    highest, tails = new_array(shared.shape), np.zeros((len(shared), 2))
    recent: deque[Volume] = deque(maxlen=max(_RUNS))
    highest[:] = 0
    for number, frame in enumerate(shared):
        scores, tails[number] = _scores(alone, number, frame)
        recent.appendleft(scores)
        for length, size in _sizes_of_runs(recent, len(shared)):
            run = highest[number + 1 - length : number + 1]
            np.maximum(run, size, out=run)
    limits = np.interp(np.log(signal + _TINY), np.log(_SHARES), _LIMITS) * (_IN_GATES if are_gates else 1)
    usual = np.maximum(np.median(tails, axis=0), (_NORMAL_TAIL / 2, _NORMAL_TAIL))
    limits /= 1 + ramp((tails / usual).max(axis=1), *_CROWD)
    highest -= limits.astype(np.float32).reshape(-1, 1, 1, 1)
    if len(weighty := np.flatnonzero(signal > _LEAKING)) and not are_gates:
        np.maximum(highest, reduce(np.maximum, (highest[number] for number in weighty)) - _FURTHER, out=highest)
    return highest


def own_parts(
    alone: Alone, number: int, shared: Volume, own: Volume, excess: Volume, grain: float
) -> tuple[Volume, Volume]:
    """On bins: the share of its own result that a frame takes, and the grain that is added to the rest.

    A lesion may be dimmer yet alone, so the step to that result ends near the frame's counts. The grain is as wide as
    a lesion, which keeps most of a faint one for the least noise.

    Args:
        excess: From `disagreement`.
    """
    lacking, offered = only_finite(alone.raw[number] - shared), only_finite(own - shared)
    level, step = smoothed(smoothed(only_finite(shared))), smoothed(offered)
    noise = alone.sd(number, level) + _TINY
    # Widened, so that a focus comes with its flanks.
    shares = np.minimum(1.5 * smoothed(ramp(neighbours(np.maximum, excess), *_OWN)), 1)
    shares *= np.clip((smoothed(lacking) * np.sign(step) + _PAST_COUNTS * noise) / (np.abs(step) + _TINY), 0, 1)
    gain = min(grain / _WHOLE_GRAIN, 1) ** 0.5 * np.minimum(_MOST_NOISE * np.abs(level) / noise, 1)
    return shares, (1 - shares) * gain * blur(lacking - shares * offered, alone.spacing, _GRAIN_MM)


def _scores(alone: Alone, number: int, shared: Volume) -> tuple[Volume, tuple[float, float]]:
    """A frame less the shared result in standard deviations, at a lesion's size and over 30 mm; and where foci are.

    Also returns the tail of its rises in the body, and that of its dips at the foci.
    """
    noise, difference = alone.maps[number], alone.raw[number] - shared
    level, lacking = (smoothed(smoothed(only_finite(each))) for each in (shared, difference))
    if noise is None or not (inside := (level > _INSIDE * noise.tissue) & np.isfinite(difference)).any():
        return np.zeros((3, *shared.shape), np.float32), (0, 0)
    sd, height = alone.sd(number, level), _height(level)
    # Under the logarithm, the noise of few counts is nearly normal. A small difference keeps its size.
    level = np.maximum(level + np.float32(noise.pedestal), 0) + np.float32(_AIR * noise.tissue) + _TINY
    near = level * np.log(np.maximum(1 + lacking / level, _DEEPEST)) / sd
    near /= _spread(near, inside)
    near /= _spread_in_slices(near, inside)
    wide = _REGIONAL_GAIN * regional(near - np.median(near[inside]))
    is_focus = ramp(height / sd, *_FOCUS) * inside
    return np.stack([near, wide / _spread(wide, inside), is_focus]), (_tail(near, inside), _tail(-near, is_focus))


def _spread(scores: Volume, inside: np.ndarray) -> float:
    return float(np.clip(np.median(np.abs(scores[inside])) / MEDIAN_ABS_NORMAL, *_IN_FRAME))


def _spread_in_slices(scores: Volume, inside: np.ndarray) -> Volume:
    """The last slices have fewer counts, and fewer neighbours to be smoothed with."""
    sums = np.sum(np.minimum(np.abs(scores), 3), axis=(1, 2), keepdims=True, where=inside)
    counts = inside.sum(axis=(1, 2), keepdims=True, dtype=np.float32) + 1
    return np.asarray(np.clip(SD_PER_MEAN_DEVIATION * sums / counts, *_IN_SLICE))


def _tail(scores: Volume, weights: np.ndarray) -> float:
    """The mean square of what the scores have over 2. No single place counts for much."""
    return float(np.sum(np.square(np.clip(scores - 2, 0, 3)) * weights) / (weights.sum() + _FEW_BINS))


def _height(level: Volume) -> Volume:
    """Over the surroundings along every axis, so that an edge or a sheet has none."""
    padded, middle = np.pad(level, _AWAY, "edge"), (slice(_AWAY, -_AWAY),) * 3
    sides = [(np.roll(padded, _AWAY, axis) + np.roll(padded, -_AWAY, axis))[middle] for axis in range(3)]
    return np.asarray(level - np.max(sides, axis=0) / 2)


def _sizes_of_runs(recent: deque[Volume], count: int) -> Iterator[tuple[int, Volume]]:
    """For the runs that end with the latest of `count` frames."""
    total = np.zeros_like(recent[0])
    for length, scores in enumerate(recent, start=1):
        total += np.clip(scores, -_MOST_IN_RUN, _MOST_IN_RUN)
        if length in _RUNS:
            # The shared result follows a long run's noise in part, so less of that is left in their difference.
            spread = np.float32((length * max((count - length) / (count - 1), 0.5)) ** 0.5)
            is_focus, is_run = total[2] / length, length > 1
            near, wide = (total if is_run else scores)[:2] / spread
            near = np.maximum(near, -near - _PLAIN_DIP * (1 - is_focus))
            near += _AT_FOCUS * (1 + is_run) * is_focus
            yield length, np.maximum(near, np.abs(wide) - _FURTHER) - _FURTHER * is_run
