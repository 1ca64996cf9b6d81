"""The scale and the noise level of a volume.

Both estimators of noise start from `_mixed_difference`, but they answer different questions. `relative_noise` is one
share for a whole scan, and models are trained with it. `LocalNoise` is the model observer's, and varies with the place.
"""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from petdenoise.measures.blocks import binned, voxels_across
from petdenoise.measures.tissue import tissue_level
from petdenoise.scans.geometry.orientation import as_axial, axial_affine
from petdenoise.scans.scan import Affine, Spacing, Volume
from petdenoise.threads import in_threads

_SAMPLED_SLICES = 16
_INDEPENDENT_MM = 9.0
_BESIDE_ZEROS = 0.4
_FLATTEST_SHARE = 0.7
MEDIAN_ABS_NORMAL = 0.6745
LAG_MM = 10.0
REACH_MM = 50.0
_FEWEST_SAMPLES = 20


def positive_mean(voxels: Volume) -> float:
    """The mean of the positive voxels, by which a network's input is divided; 1 if there are none."""
    planes = in_threads(lambda plane: (np.maximum(plane, 0).sum(), np.count_nonzero(plane > 0)), voxels)
    total, count = np.array(planes, np.float64).sum(axis=0).tolist()
    return float(total / count) if count else 1.0


def relative_noise(voxels: Volume, affine: Affine) -> float:
    """The typical standard deviation of a voxel in the body, as a share of the local mean."""
    axial, spacing = as_axial(voxels, affine)
    noise = noise_at_lags(axial, (0, *noise_lags(spacing)[1:]))
    sample = axial[:: max(len(axial) // _SAMPLED_SLICES, 1)]
    if _holds_single_counts(sample):
        # Most differences are zero then. Counts are independent, so four voxels together have half the noise.
        pooled = relative_noise(binned(sample, (1, 2, 2)), axial_affine((spacing[0], 2 * spacing[1], 2 * spacing[2])))
        return max(noise, 2 * pooled)
    return noise


def _holds_single_counts(slices: Volume) -> bool:
    """Whether much of the activity lies beside zeros. A mask's rim and stray counts in air hold little of it."""
    left, right = np.maximum(slices[..., :-1], 0), slices[..., 1:]
    return bool(left[right == 0].sum() > _BESIDE_ZEROS * left.sum())


def noise_lags(spacing: Spacing) -> tuple[int, ...]:
    """Steps along each axis after which PET's noise is nearly independent."""
    return tuple(voxels_across(_INDEPENDENT_MM, spacing, least=2))


def noise_at_lags(axial: Volume, lags: tuple[int, ...]) -> float:
    """Relative noise from the corners of rectangles that span `lags` voxels; one of the three lags is 0.

    It is the median size of the mixed difference a − b − c + d, which cancels gradients. The steepest
    rectangles are left out as edges; in noise alone, slope and mixed difference are independent.
    """
    if any(lag >= length for lag, length in zip(lags, axial.shape, strict=True)):
        return 0.0
    steps = (max(len(axial) // _SAMPLED_SLICES, 1), *(max(length // 128, 1) for length in axial.shape[1:]))
    first, second = np.diag(lags)[np.flatnonzero(lags)]
    a, b, c, d = (
        axial[tuple(map(slice, start, start + axial.shape - np.array(lags), steps))]
        for start in (0 * first, first, second, first + second)
    )
    means = np.mean([a, b, c, d], axis=0)
    inside = means > 0.5 * tissue_level(means)
    if not inside.any():
        return 0.0
    a, b, c, d = (corner[inside] / means[inside] for corner in (a, b, c, d))
    slopes = np.hypot(a - d, b - c)
    flat = slopes <= np.quantile(slopes, _FLATTEST_SHARE)
    return float(np.median(_mixed_difference(a, b, c, d)[flat])) / MEDIAN_ABS_NORMAL


def _mixed_difference(a: Volume, b: Volume, c: Volume, d: Volume) -> Volume:
    """From the corners of rectangles. Gradients cancel, and independent noise keeps its size."""
    return np.asarray(np.abs(a - b - c + d) / 2)


class LocalNoise:
    """The spread of a smoothed image near any point, over the square root of the local level.

    It comes from differences across 10 mm squares, which cancel gradients and straight edges. Each slice
    is judged alone, because noise climbs steeply at the ends of a scanner's field of view.

    Args:
        level: The uptake at each voxel, in tissue levels. Air is left out.
    """

    def __init__(self, image: Volume, level: Volume, spacing: NDArray[np.float64]) -> None:
        self._step = np.maximum(1, np.rint(LAG_MM / 2 / spacing[1:])).astype(int)
        self._reach = np.ceil(REACH_MM / spacing[1:] / self._step).astype(int)
        mean = np.mean(self._corners(level), axis=0)
        self._deviations = _mixed_difference(*self._corners(image)) / np.sqrt(np.where(mean > 0.25, mean, np.nan))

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
