"""Where a frame's own counts agree with the shared result, within its noise map. Elsewhere it gets its own result.

A difference counts from a limit in standard deviations. A frame that holds much of the scan's signal gains little
from the others, so its limit is low. A short frame gains much, and is one of many in which chance may strike.
"""

from collections import deque
from collections.abc import Iterator

import numpy as np

from petdenoise.denoising.joint.alone import Alone
from petdenoise.denoising.joint.grids import new_array, regional, smoothed
from petdenoise.denoising.joint.shared import Shared
from petdenoise.measures.blocks import neighbours, ramp
from petdenoise.measures.noise import MEDIAN_ABS_NORMAL
from petdenoise.scans.scan import Volume, only_finite

# The limit of a frame that holds all the signal, and its rise with each factor e less. The change is gradual about it.
_LIMIT, _RISE, _GRADUAL = 1.0, 0.8, 0.4
# A focus may be too faint for any one frame, so runs of frames are tested too.
_RUNS = (1, 2, 4, 8)
# The further tests, of runs and of wide regions, have limits that are higher by this much.
_FURTHER = 0.9
# The shared result has few foci, and any may be a ghost, so there the limit is lower. Elsewhere a dip's is higher.
_AT_FOCUS, _PLAIN_DIP = 0.4, 1.4
# A focus rises this many of the frame's standard deviations over the places that are this many bins away.
_FOCUS, _AWAY = (0.4, 1.0), 4
# What misleads at one focus may do so at all, too faintly for any one. From this score of them all, none is shared.
_ALL_FOCI, _BINS_IN_CLUMP, _PAST_ANY = (2.5, 4.0), 30, 10
# In tissue levels: what is added to the uptake, so that stray counts in air are no foci; and where the body begins.
_AIR, _INSIDE = 0.15, 0.25
# A dip counts as if it left at least this share. The regional mean of white noise is this many times smaller.
_DEEPEST, _REGIONAL_GAIN = 0.2, 2.6
# The differences' own spread may correct the noise map by these factors. More would be disagreement, and not noise.
_CORRECTION = (0.5, 1.5)
# A step that this factor makes whole is taken whole.
_NEARLY = 1.25
_TINY = np.float32(1e-12)


def disagreement(alone: Alone, shared: Shared, signal: np.ndarray) -> Volume:
    """For each frame and bin, from 0 where the shared result holds to 1 where the frame refutes it.

    Args:
        signal: Each frame's share of the scan's squared signal-to-noise ratio.
    """
    highest = new_array(alone.raw.shape)
    recent: deque[Volume] = deque(maxlen=max(_RUNS))
    for number in range(len(highest)):
        scores, highest[number] = _scores(alone, number, shared.bins(number))
        recent.appendleft(scores)
        for length, size in _sizes_of_runs(recent):
            run = highest[number + 1 - length : number + 1]
            np.maximum(run, size, out=run)
    for frame, limit in zip(highest, (_LIMIT - _RISE * np.log(signal + _TINY)).tolist(), strict=True):
        # Widened, so that a focus comes with its flanks.
        shares = neighbours(np.maximum, ramp(frame, limit - _GRADUAL, limit + _GRADUAL))
        np.minimum(1.5 * smoothed(shares), 1, out=frame)
    return highest


def towards(raw: Volume, shared: Volume, own: Volume) -> Volume:
    """How far to go from `shared` to `own` to come closest to the frame's counts. Alone, a lesion may be dimmer yet."""
    lacking, offered = (smoothed(only_finite(each - shared)) for each in (raw, own))
    return np.clip(_NEARLY * smoothed(lacking * offered) / (smoothed(offered * offered) + _TINY), 0, 1)


def _scores(alone: Alone, number: int, shared: Volume) -> tuple[Volume, Volume]:
    """A frame less the shared result in standard deviations, at a lesion's size and over 30 mm; and where foci are.

    Also returns a score that is past any limit at the foci, if the frame refutes them as a whole.
    """
    noise, difference = alone.maps[number], alone.raw[number] - shared
    if noise is None:
        return np.zeros((3, *shared.shape), np.float32), np.zeros_like(shared)
    level, lacking = (smoothed(smoothed(only_finite(each))) for each in (shared, difference))
    sd, inside = alone.sd(number, level), (level > _INSIDE * noise.tissue) & np.isfinite(difference)
    is_focus = ramp(_height(level) / sd, *_FOCUS) * inside
    # Under the logarithm, the noise of few counts is nearly normal. A small difference keeps its size.
    level = np.maximum(level + np.float32(noise.pedestal), 0) + np.float32(_AIR * noise.tissue) + _TINY
    near = level * np.log(np.maximum(1 + lacking / level, _DEEPEST)) / sd
    scores = np.stack([near, _REGIONAL_GAIN * regional(near), is_focus])
    for each in scores[:2] if inside.any() else ():
        each /= np.clip(np.median(np.abs(each[inside])) / MEDIAN_ABS_NORMAL, *_CORRECTION)
    pooled = np.vdot(scores[0], is_focus) / np.sqrt(_BINS_IN_CLUMP * np.vdot(is_focus, is_focus) + _TINY)
    return scores, _PAST_ANY * ramp(np.abs(pooled), *_ALL_FOCI) * is_focus


def _height(level: Volume) -> Volume:
    """Over the surroundings along every axis, so that an edge or a sheet has none."""
    padded, middle = np.pad(level, _AWAY, "edge"), (slice(_AWAY, -_AWAY),) * 3
    sides = [(np.roll(padded, _AWAY, axis) + np.roll(padded, -_AWAY, axis))[middle] for axis in range(3)]
    return np.asarray(level - np.max(sides, axis=0) / 2)


def _sizes_of_runs(recent: deque[Volume]) -> Iterator[tuple[int, Volume]]:
    """For the runs that end with the latest frame."""
    total = np.zeros_like(recent[0])
    for length, scores in enumerate(recent, start=1):
        total += scores
        if length in _RUNS:
            near, wide = total[:2] / np.float32(length**0.5)
            is_focus = total[2] / length
            near = np.maximum(near, -near - _PLAIN_DIP * (1 - is_focus)) + _AT_FOCUS * is_focus
            yield length, np.maximum(near, np.abs(wide) - _FURTHER) - _FURTHER * (length > 1)
