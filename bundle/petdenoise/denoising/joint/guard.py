"""Each frame's own counts have the last word: where they refute the fit, or can do without it, they are kept."""

from collections import deque
from typing import NamedTuple

import numpy as np

from petdenoise.denoising.joint.components import Components
from petdenoise.denoising.joint.grids import CELL, Interpolation, new_array, smoothed, weighted_sum
from petdenoise.denoising.joint.scores import Scorer, Scores, regional, soft_threshold
from petdenoise.measures.blocks import binned, neighbours, ramp
from petdenoise.scans.scan import Volume
from petdenoise.threads import in_threads

# Runs of this many frames are tested, as a focus may be too faint for any one frame.
_RUNS = (1, 2, 3, 5, 9)
# In standard deviations: the raw values come back in part at the first number, and whole at the second.
_FOCUS_SD, _REGION_SD = (6.0, 7.0), (4.5, 6.0)
# The fit may misjudge a structure by this share of the bend in its curve, if it rises this far over its surroundings.
_OF_BEND, _BRIGHT = 0.8, (1.0, 2.0)
# If it rises by this share, a spike in its curve counts this many times, as the fit shows only a part of it.
_RAISED, _SPIKE_WEIGHT = 0.3, 1.7
# Two frames count as similar from where the fit carries this share of one into the other.
_LINKED = (0.02, 0.06)
_FRAMES_AT_ONCE = 4


class Corrections(NamedTuple):
    """What the frames' counts demand.

    Attributes:
        shares: For each frame and bin, the share of the raw values to keep.
        offsets: For each frame and cell, what to add to the fit.
    """

    shares: Volume
    offsets: Volume


class Guard:
    """For the binned frames that the fitted components make."""

    def __init__(self, components: Volume, over_time: Components) -> None:
        self._components, self._scorer = components, Scorer(components[0])
        self._curves, self._synthesis = over_time.curves, over_time.synthesis
        self._smooth, self._around = new_array(components.shape), np.stack([regional(each) for each in components])
        for smooth, component in zip(self._smooth, components, strict=True):
            smooth[:] = smoothed(component)
        self._to_bins = Interpolation(CELL, components.shape[1:])

    def corrections(self, frames: Volume) -> Corrections:
        """Test the binned raw frames. The shares take their place."""
        offsets, demanded, refuted = (new_array((len(frames), *self._around.shape[1:])) for _ in range(3))
        highest, demanded[:], refuted[:] = np.zeros_like(frames[0]), 0, 0
        recent: deque[tuple[Volume, Volume]] = deque(maxlen=max(_RUNS))

        def test(number: int) -> tuple[Volume, Volume, Volume]:
            fit, smooth = (weighted_sum(self._synthesis[number], each) for each in (self._components, self._smooth))
            scores = self._scorer(frames[number], fit, smooth)
            (frames[number], spikes), offsets[number] = self._bends(number, smooth, scores), scores.region_errors
            return scores.foci, scores.regions, spikes

        def refute(run: slice, sizes: Volume) -> None:
            if (beyond := sizes > _FOCUS_SD[0]).any():
                refuted[run] += neighbours(np.logical_or, binned(beyond.astype(np.float32), CELL) > 0)
                np.maximum(highest, sizes, out=highest)

        for start in range(0, len(frames), _FRAMES_AT_ONCE):
            numbers = range(start, min(start + _FRAMES_AT_ONCE, len(frames)))
            for last, (foci, regions, spikes) in zip(numbers, in_threads(test, numbers), strict=True):
                refute(slice(last, last + 1), spikes)
                recent.appendleft((foci, regions))
                foci, regions = np.zeros_like(foci), np.zeros_like(regions)
                for length, earlier in enumerate(recent, start=1):
                    foci += earlier[0]
                    regions += earlier[1]
                    if length in _RUNS:
                        scale, run = np.float32(length**-0.5), slice(last + 1 - length, last + 1)
                        demanded[run] = np.maximum(demanded[run], soft_threshold(np.abs(regions) * scale, _REGION_SD))
                        refute(run, np.abs(foci) * scale)
        offsets *= demanded
        if highest.any():
            self._keep_refuted(frames, soft_threshold(highest, _FOCUS_SD), refuted)
        return Corrections(frames, offsets)

    def _keep_refuted(self, shares: Volume, places: Volume, refuted: Volume) -> None:
        """The fit spreads a brief focus over similar frames, too thinly for their tests. They stay raw there too."""
        links = ramp(np.abs(self._curves @ self._curves.T) + np.eye(len(shares)), *_LINKED).astype(np.float32)
        for share, its in zip(shares, links, strict=True):
            np.maximum(share, places * self._to_bins(np.minimum(weighted_sum(its, refuted), 1)), out=share)

    def _bends(self, number: int, smooth: Volume, scores: Scores) -> tuple[Volume, Volume]:
        """The fit rounds off a sharp bend in a small structure's curve, so it is not trusted there.

        Returns the share of raw values for bright structures, and scores for those that only this frame has or lacks.
        """
        curves = self._synthesis
        others = [each for each in (number - 1, number + 1) if 0 <= each < len(curves)]
        around = np.maximum(self._to_bins(weighted_sum(curves[[number, *others]], self._around)), 0)
        level = around[0] + scores.air
        beside = weighted_sum(curves[others], self._smooth)
        # A structure that is missing from this frame alone shows in both of its neighbours.
        is_missing = (beside - around[1:] > _RAISED * (around[1:] + scores.air)).all(axis=0)
        places = np.flatnonzero((smooth - around[0] > _RAISED * level) | is_missing)
        level, smooth, noise = (each.take(places) for each in (level, smooth, scores.noise))
        around, beside = (each.reshape(len(each), -1)[:, places] for each in (around, beside))
        height = smooth - around[0]
        # A bright one, such as an artery in the first pass, gets a steep form of Wiener's share.
        bends = np.abs((smooth - beside).sum(axis=0)) / 2
        doubt = _OF_BEND * np.clip(height, 0, bends) * ramp(height / level, *_BRIGHT)
        # How far it is from the heights that the frames on both sides foretell, for these surroundings.
        foretold = (beside - around[1:]) * level / (around[1:] + scores.air)
        spike = height - np.maximum(foretold.max(axis=0), 0)
        if len(others) == 2:  # The first frame lacks whatever the tracer has yet to reach, which is no gap.
            np.maximum(spike, foretold.min(axis=0) - height, out=spike)
        shares, spikes = np.zeros((2, *scores.noise.shape), np.float32)
        shares.flat[places] = 1 - 1 / (1 + np.minimum(doubt / noise, 100) ** 4)
        spikes.flat[places] = _SPIKE_WEIGHT * spike / noise
        return neighbours(np.maximum, shares) * self._scorer.body, spikes * self._scorer.body
