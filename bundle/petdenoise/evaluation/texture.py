"""Local noise, as the model observer estimates it from one image."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from petdenoise.scans.scan import Volume

LAG_MM = 10.0
REACH_MM = 50.0
_FEWEST_SAMPLES = 20


class Texture:
    """The spread of a smoothed image near any point, over the square root of the local level.

    It comes from differences across 10 mm squares, which cancel gradients and straight edges. Each slice
    is judged alone, because noise climbs steeply at the ends of a scanner's field of view.

    Args:
        level: The uptake at each voxel, in tissue levels. Air is left out.
    """

    def __init__(self, image: Volume, level: Volume, spacing: NDArray[np.float64]) -> None:
        self._step = np.maximum(1, np.rint(LAG_MM / 2 / spacing[1:])).astype(int)
        self._reach = np.ceil(REACH_MM / spacing[1:] / self._step).astype(int)
        a, b, c, d = self._corners(image)
        mean = np.mean(self._corners(level), axis=0)
        self._deviations = np.abs(a - b - c + d) / 2 / np.sqrt(np.where(mean > 0.25, mean, np.nan))

    def near(self, index: ArrayLike) -> float:
        """The robust standard deviation within 50 mm of a voxel, in its slice."""
        plane, *point = np.rint(index).astype(int)
        (top, left), (bottom, right) = (
            np.maximum(0, point // self._step - self._reach),
            point // self._step + self._reach,
        )
        nearby = self._deviations[plane, top:bottom, left:right]
        nearby = nearby[np.isfinite(nearby)]
        return _robust_sd(nearby) if nearby.size >= _FEWEST_SAMPLES else self.overall

    @cached_property
    def overall(self) -> float:
        return _robust_sd(self._deviations[np.isfinite(self._deviations)])

    def _corners(self, image: Volume) -> tuple[Volume, Volume, Volume, Volume]:
        grid = image[:, :: self._step[0], :: self._step[1]]
        return grid[:, 2:, 2:], grid[:, 2:, :-2], grid[:, :-2, 2:], grid[:, :-2, :-2]


def _robust_sd(deviations: NDArray[np.floating]) -> float:
    """From the median absolute deviation; never 0, so that ratios stay finite in a noise-free image."""
    middle = deviations.size // 2
    return max(1.4826 * float(np.partition(deviations, middle)[middle]) if deviations.size else 0.0, 1e-3)
