"""Each frame's own counts have the last word: where they refute the fit, or can do without it, they are kept."""

from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from petdenoise.denoising.joint.grids import CELL, Interpolation, mixed, new_array, smoothed
from petdenoise.measures.blocks import binned, box_mean, neighbours
from petdenoise.measures.noise import MEDIAN_ABS_NORMAL
from petdenoise.scans.scan import Volume
from petdenoise.threads import in_threads

# Runs of this many frames are tested, so that a focus may be too faint for any one frame.
_RUNS = (1, 3, 9)
# In standard deviations: the raw values come back in part at the first number, and whole at the second.
_FOCUS_SD, _REGION_SD = (6.0, 7.0), (4.5, 6.0)
# The fit may misjudge a structure by this share of the bend in its curve, if it rises this far over its surroundings.
_OF_BEND, _BRIGHT = 0.8, (1.0, 2.0)
# In a frame's mean levels: added under the root, so that stray counts in air are no foci. No dip goes under the second.
_AIR, _DEEPEST = 0.3, 0.2
# Noise is measured in blocks of these bins, and bounded by these shares of its median and of the fine detail's.
_NOISE_BLOCK, _LEAST_NOISE, _MOST_OVER_FINE = (1, 4, 4), 0.5, 1.5
# One slice's own measure scatters, so it counts for less. It matters at a scan's ends.
_OWN_SLICE = 0.8
# A share of the scores, how far out it begins in normal noise, and the power that carries its excess to the limits.
_TAIL, _TAIL_SD, _FURTHER_OUT = 0.02, 2.054, 2.2
_SAMPLES, _FRAMES_AT_ONCE = 50_000, 4
_TINY = np.float32(1e-12)


class Corrections(NamedTuple):
    """What the frames' counts demand.

    Attributes:
        shares: For each frame and bin, the share of the raw values to keep.
        offsets: For each frame and cell, what to add to the fit.
    """

    shares: Volume
    offsets: Volume


class _Test(NamedTuple):
    """One frame less its fit. Scores are in standard deviations: on bins for foci, and on cells for regions."""

    focus_scores: Volume
    region_scores: Volume
    region_errors: Volume


def corrections(frames: Volume, components: Volume, synthesis: Volume, body: Volume) -> Corrections:
    """Test the binned frames against their fit, which `synthesis` makes of the components. The shares replace them.

    Args:
        body: From 1 inside the patient to 0 in air.
    """
    tester = _Tester(frames, components, synthesis, body)
    offsets, believed = (new_array((len(frames), *binned(body, CELL).shape)) for _ in range(2))
    highest, believed[:] = np.zeros_like(body), 0
    recent: deque[_Test] = deque(maxlen=max(_RUNS))
    for start in range(0, len(frames), _FRAMES_AT_ONCE):
        numbers = range(start, min(start + _FRAMES_AT_ONCE, len(frames)))
        for last, test in zip(numbers, in_threads(tester, numbers), strict=True):
            recent.appendleft(test)
            offsets[last] = test.region_errors
            focus, region = np.zeros_like(test.focus_scores), np.zeros_like(test.region_scores)
            for length, earlier in enumerate(recent, start=1):
                focus += earlier.focus_scores
                region += earlier.region_scores
                if length in _RUNS or length == len(frames):
                    np.maximum(highest, np.abs(focus) * np.float32(length**-0.5), out=highest)
                    run = believed[last + 1 - length : last + 1]
                    np.maximum(run, _widened(_ramp(np.abs(region) * np.float32(length**-0.5), _REGION_SD)), out=run)
    # The fit spreads a brief focus over other frames, too thinly for their tests. So there all frames stay raw.
    refuted = _widened(_ramp(highest, _FOCUS_SD))
    for shares in frames:
        np.maximum(shares, refuted, out=shares)
    offsets *= believed
    return Corrections(frames, offsets)


class _Tester:
    """Tests one frame at a time. It takes the noise from the frame itself, so it needs no calibration."""

    def __init__(self, frames: Volume, components: Volume, synthesis: Volume, body: Volume) -> None:
        self._frames, self._components, self._synthesis, self._body = frames, components, synthesis, body
        self._to_bins, self._from_blocks = (Interpolation(each, body.shape) for each in (CELL, _NOISE_BLOCK))
        self._smooth, self._around = new_array(components.shape), np.stack([_regional(each) for each in components])
        for smooth, component in zip(self._smooth, components, strict=True):
            smooth[:] = smoothed(component)
        self._weights = binned(body, _NOISE_BLOCK) + np.float32(1e-3)
        self._bins, self._cells, self._blocks = (
            _sample(binned(body, each)) for each in ((1, 1, 1), CELL, _NOISE_BLOCK)
        )

    def __call__(self, number: int) -> _Test:
        """Also puts into the frame's place the shares that its small structures earn."""
        raw, curve = self._frames[number], self._synthesis[number]
        error, fit = raw - mixed(curve, self._components), np.maximum(mixed(curve, self._smooth), 0)
        smooth_error, sample = smoothed(error), raw.take(self._bins)
        # Back-projection's noise does not fall with the uptake, so its negative values raise the floor.
        air = np.float32(_AIR * np.abs(sample).mean() + _TINY)
        level = fit + np.float32(air - min(np.quantile(sample, 0.001), 0))
        root = np.sqrt(level)
        # On the fourth root, sparse counts have shorter tails. Small errors keep their size.
        steady = 4 * root * (np.sqrt(np.sqrt(np.maximum(1 + smooth_error / level, _DEEPEST))) - 1)
        steady -= np.median(steady.take(self._bins))
        unit = self._noise(steady, (error - smooth_error) / root)
        scores = steady / unit
        below, spread, above = _spreads(scores.take(self._bins))
        scores *= np.where(scores > 0, 1 / above, 1 / below)
        noise = unit * root * spread
        self._frames[number] = self._earned(number, fit, air, noise)

        region_errors = _regional(error)
        regions = region_errors / _regional(noise)
        return _Test(scores * self._body, regions / _spreads(regions.take(self._cells))[1], region_errors)

    def _noise(self, smooth: Volume, fine: Volume) -> Volume:
        """The local size of the smooth errors. A wrong fit adds little to the fine ones, so those bound it."""
        smooth, fine = self._deviation(smooth), self._deviation(fine)
        fine *= np.median(smooth.take(self._blocks) / fine.take(self._blocks))
        least = _LEAST_NOISE * np.median(fine.take(self._blocks))
        return self._from_blocks(np.maximum(np.clip(smooth, fine, _MOST_OVER_FINE * fine), least))

    def _deviation(self, errors: Volume) -> Volume:
        """For each block, the mean size in the tissue nearby, or in its own slice if that is clearly more."""
        sums = binned(np.abs(errors), _NOISE_BLOCK) * self._weights
        sums, weights = (neighbours(np.add, each, (1, 2)) for each in (sums, self._weights))
        around = neighbours(np.add, sums, 4 * (0,)) / neighbours(np.add, weights, 4 * (0,))
        return np.maximum(around, np.float32(_OWN_SLICE) * sums / weights) + _TINY

    def _earned(self, number: int, fit: Volume, air: np.float32, noise: Volume) -> Volume:
        """Wiener's share, for small bright structures that change fast, such as an artery in the first pass."""
        curves = self._synthesis
        bend = curves[number] - (curves[max(number - 1, 0)] + curves[min(number + 1, len(curves) - 1)]) / 2
        around = np.maximum(self._to_bins(mixed(curves[number], self._around)), 0)
        height = np.maximum(fit - around, 0)
        doubt = np.minimum(np.abs(mixed(bend, self._smooth)), height) * _ramp(height / (around + air), _BRIGHT)
        doubt = np.square(np.square(np.minimum(np.float32(_OF_BEND) * doubt / noise, 100)))
        return neighbours(np.maximum, doubt / (1 + doubt)) * self._body


def _regional(volume: Volume) -> Volume:
    """On cells, the mean over about 30 mm."""
    return box_mean(smoothed(binned(volume, CELL)))


def _sample(body: Volume) -> NDArray[np.intp]:
    inside = np.flatnonzero(body >= body.max() / 2)
    return inside[:: len(inside) // _SAMPLES + 1]


def _spreads(scores: Volume) -> Volume:
    """The standard deviation that suits the far lower tail, the bulk, and the far upper tail.

    A tail that is long at `_TAIL` is longer still further out, where true foci would spoil its measurement.
    """
    bulk = np.median(np.abs(scores)) / MEDIAN_ABS_NORMAL + 1e-3
    low, high = np.maximum(np.abs(np.quantile(scores, (_TAIL, 1 - _TAIL))) / (_TAIL_SD * bulk), 1) ** _FURTHER_OUT
    return np.array([low * bulk, bulk, high * bulk], np.float32)


def _ramp(scores: Volume, limits: tuple[float, float]) -> Volume:
    return np.clip((scores - np.float32(limits[0])) / np.float32(limits[1] - limits[0]), 0, 1)


def _widened(shares: Volume) -> Volume:
    """By one step and a soft rim, so that a focus comes back with its flanks."""
    return np.minimum(np.float32(1.5) * smoothed(neighbours(np.maximum, shares)), 1) if shares.any() else shares
