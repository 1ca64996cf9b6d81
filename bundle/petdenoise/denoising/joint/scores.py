"""How far a binned volume departs from its fit, in standard deviations. The noise comes from the volume itself."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from petdenoise.denoising.joint.grids import CELL, Interpolation, smoothed
from petdenoise.measures.blocks import binned, box_mean, neighbours, ramp
from petdenoise.measures.noise import MEDIAN_ABS_NORMAL
from petdenoise.measures.tissue import tissue_level
from petdenoise.scans.scan import Volume

# In tissue levels: from here up, a bin is wholly inside the patient.
_INSIDE = 0.3
# In a volume's mean levels: added under the root, so that stray counts in air are no foci.
_AIR = 0.3
# A dip counts as if it left at least this share.
_DEEPEST = 0.2
# Noise is measured in blocks of these bins, and bounded by these shares of its median and of the fine detail's.
_NOISE_BLOCK, _LEAST_NOISE, _MOST_OVER_FINE = (1, 4, 4), 0.5, 1.5
# One slice's own measure scatters, so it counts for less. It matters at a scan's ends.
_OWN_SLICE = 0.8
# A share of the scores, how far out it begins in normal noise, and the power that carries its excess further out.
_TAIL, _TAIL_SD, _FURTHER_OUT = 0.02, 2.054, 2.2
_SAMPLES = 50_000
_TINY = np.float32(1e-12)


class Scores(NamedTuple):
    """One volume less its fit.

    Attributes:
        foci: On bins, at the size of a small lesion.
        regions: On cells, over about 30 mm.
        region_errors: The same in the volume's units, and a little sharper.
        noise: The standard deviation behind `foci`.
        air: A value that is small beside the volume's uptake.
    """

    foci: Volume
    regions: Volume
    region_errors: Volume
    noise: Volume
    air: np.float32


class Scorer:
    """Scores any volume of the patient that `anatomy` shows.

    Attributes:
        body: From 1 inside the patient to 0 in air.
    """

    def __init__(self, anatomy: Volume) -> None:
        self.body = np.clip(smoothed(anatomy) / np.float32(_INSIDE * tissue_level(anatomy) or 1), 0, 1)
        self._from_blocks = Interpolation(_NOISE_BLOCK, anatomy.shape)
        self._weights = binned(self.body, _NOISE_BLOCK) + np.float32(1e-3)
        self._bins, self._cells, self._blocks = map(_sample, (self.body, binned(self.body, CELL), self._weights))

    def __call__(self, raw: Volume, fit: Volume, smooth_fit: Volume) -> Scores:
        error, sample = raw - fit, raw.take(self._bins)
        smooth_error, air = smoothed(error), np.float32(_AIR * np.abs(sample).mean() + _TINY)
        # Back-projection's noise does not fall with the uptake, so its negative values raise the floor.
        level = np.maximum(smooth_fit, 0) + np.float32(air - min(float(np.quantile(sample, 0.001)), 0.0))
        root = np.sqrt(level)
        # On the fourth root, sparse counts have shorter tails. Small errors keep their size.
        steady = 4 * root * (np.sqrt(np.sqrt(np.maximum(1 + smooth_error / level, _DEEPEST))) - 1)
        steady -= np.median(steady.take(self._bins))
        unit = self._noise(steady, np.divide(error - smooth_error, root))
        foci = steady / unit
        below, spread, above = _spreads(foci.take(self._bins))
        foci *= np.where(foci > 0, 1 / above, 1 / below) * self.body
        noise, region_errors = unit * root * spread, smoothed(binned(error, CELL))
        regions = box_mean(region_errors) / regional(noise)
        below, _, above = _spreads(regions.take(self._cells))
        return Scores(foci, regions / np.where(regions > 0, above, below), region_errors, noise, air)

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


def regional(volume: Volume) -> Volume:
    """On cells, the mean over about 30 mm."""
    return box_mean(smoothed(binned(volume, CELL)))


def soft_threshold(scores: Volume, limits: tuple[float, float]) -> Volume:
    """A share that rises from 0 to 1 between the limits. It is widened, so that a focus comes with its flanks."""
    shares = ramp(scores, *limits)
    return np.minimum(np.float32(1.5) * smoothed(neighbours(np.maximum, shares)), 1) if shares.any() else shares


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
