"""A second pass at half the resolution, for grids that are much finer than what the counts can resolve.

There a network's context spans few grains of the noise, so it takes coarse noise for anatomy. On a binned copy it
sees twice as far. That pass corrects the low frequencies, and the detail stays that of the first.
"""

from dataclasses import replace

import numpy as np

from petdenoise.denoising.description import Tiling
from petdenoise.denoising.runtime import Predict
from petdenoise.scans.scan import Spacing, Volume

# The correction is whole up to one voxel size, and fades out at another, which grows with the relative noise.
_WHOLE_MM = 1.3
_NOISES, _NONE_MM = (0.3, 0.9), (2.0, 3.2)
_LEAST_SHARE = 0.02


class CoarsePass:
    """The pass for one scan. It bins no axis if the grid is coarse enough."""

    def __init__(self, spacing: Spacing, noise: float) -> None:
        none_mm = np.interp(noise, _NOISES, _NONE_MM)
        self._share = float(np.interp(np.median(spacing), (_WHOLE_MM, none_mm), (1, 0)))
        self._axes = [axis for axis, size in enumerate(spacing) if size < none_mm and self._share > _LEAST_SHARE]
        self._factors = np.array([2 if axis in self._axes else 1 for axis in range(3)])

    def tiling(self, fine: Tiling) -> Tiling:
        """Tiles that suit the network when they are binned too."""
        return replace(fine, multiple=tuple((self._factors * fine.multiple).tolist()))

    def added_to(self, predict: Predict) -> Predict:
        def both(tile: Volume, spacing: Spacing) -> Volume:
            fine = predict(tile, spacing)
            correction = predict(self._binned(tile), tuple(self._factors * spacing)) - self._binned(fine)
            correction *= np.float32(self._share)
            for axis in reversed(self._axes):
                correction = _doubled(correction, axis)
            return fine + correction

        return both if self._axes else predict

    def _binned(self, volumes: Volume) -> Volume:
        for axis in self._axes:
            planes = np.moveaxis(volumes, axis - 3, 0)
            volumes = np.moveaxis((planes[::2] + planes[1::2]) / 2, 0, axis - 3)
        return np.ascontiguousarray(volumes)


def _doubled(volume: Volume, axis: int) -> Volume:
    """Linear interpolation to twice the length. Importing SciPy for it would slow the command's start."""
    result = np.repeat(0.75 * volume, 2, axis)
    planes, quarters = np.moveaxis(result, axis, 0), np.moveaxis(0.25 * volume, axis, 0)
    planes[2::2] += quarters[:-1]
    planes[1:-1:2] += quarters[1:]
    planes[[0, -1]] += quarters[[0, -1]]
    return result
