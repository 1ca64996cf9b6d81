"""A second pass at half the resolution, for grids that are much finer than what the counts can resolve.

There a network's context spans few grains of the noise, so it takes coarse noise for anatomy. On a binned copy it
sees twice as far. That pass corrects the low frequencies, and the detail stays that of the first.
"""

from dataclasses import replace

import numpy as np

from petdenoise.denoising.model_info import Tiling
from petdenoise.denoising.runtime import Predict
from petdenoise.measures.blocks import binned, interpolated
from petdenoise.scans.scan import Spacing, Volume

# The correction is whole up to one voxel size, and fades out at another, which grows with the relative noise.
_WHOLE_MM = 1.3
_NOISES, _NONE_MM = (0.3, 0.9), (2.0, 3.2)
_LEAST_SHARE = 0.02


class CoarsePass:
    """The pass for one scan. It bins no axis if the grid is coarse enough."""

    def __init__(self, spacing: Spacing, noise: float, masked: bool = False) -> None:
        none_mm = np.interp(noise, _NOISES, _NONE_MM)
        self._share = float(np.interp(np.median(spacing), (_WHOLE_MM, none_mm), (1, 0)))
        self._factors = [2 if size < none_mm and self._share > _LEAST_SHARE else 1 for size in spacing]
        self._masked = masked

    def tiling(self, fine: Tiling) -> Tiling:
        """Tiles that suit the network when they are binned too."""
        return replace(fine, multiple=tuple(np.multiply(self._factors, fine.multiple).tolist()))

    def added_to(self, predict: Predict) -> Predict:
        def both(tile: Volume, spacing: Spacing, *noise: Volume) -> Volume:
            fine = predict(tile, spacing, *noise)  # The binned copy has other noise, and gets a map of its own.
            coarse, expected = binned(tile, self._factors), binned(fine, self._factors)
            if self._masked:
                measured = np.maximum(binned((tile[0] != 0).astype(np.float32), self._factors), np.float32(1e-6))
                coarse[0] /= measured
                expected /= measured
            correction = predict(np.ascontiguousarray(coarse), tuple(np.multiply(self._factors, spacing))) - expected
            return fine + interpolated(np.float32(self._share) * correction, self._factors, fine.shape)

        return both if max(self._factors) > 1 else predict
