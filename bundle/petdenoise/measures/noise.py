"""What can be said of noise without the noise map: the limit for "beyond doubt", and the noise left in an image.

Mixed differences stand in only where the map fails. It is made for raw scans, so it cannot measure a denoised image,
nor a difference of two. And below about one count in 50 voxels it reads next to no noise, where there is nothing else.
A raw scan that is compared with such an image is measured in the same way.
"""

from collections.abc import Sequence
from operator import getitem
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from petdenoise.measures.blocks import SLAB, binned, voxels_across
from petdenoise.measures.body import tissue_level
from petdenoise.scans.geometry.boxes import Box
from petdenoise.scans.geometry.orientation import as_axial, axial_affine
from petdenoise.scans.scan import Affine, Spacing, Volume

_SAMPLED_SLICES = 16
_INDEPENDENT_MM = 9.0
"""At this distance PET's noise is nearly independent."""
_BESIDE_ZEROS = 0.4
_FLATTEST_SHARE = 0.7
MEDIAN_ABS_NORMAL = 0.6745
Z_95 = 1.96
"""So many standard deviations to either side hold 95% of a normal distribution."""
_FEWEST_SAMPLES, _LEAST_SHARE = 200, 1e-3

# One false alarm in a hundred scans of a body of 70 litres, in which each 0.25 mL has noise of its own.
_FALSE_ALARMS, _PLACES, _MAP_READS = 0.01, 70_000 / 0.25, 0.9
BEYOND_DOUBT = round(NormalDist().inv_cdf(1 - _FALSE_ALARMS / _PLACES) / _MAP_READS, 1)
"""6.0 standard deviations of the noise map. It allows for a map that reads a tenth too low."""


def relative_noise(voxels: Volume, affine: Affine) -> float:
    """The typical standard deviation of a voxel in the body, as a share of the local mean."""
    axial, spacing = as_axial(voxels, affine)
    noise = _in_rectangles(axial, *voxels_across(_INDEPENDENT_MM, spacing, least=2)[1:])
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


def _in_rectangles(axial: Volume, down: int, across: int) -> float:
    """Relative noise from the corners of rectangles with these sides, in a sample of the slices.

    It is the median size of the mixed difference a − b − c + d, which cancels gradients. The steepest
    rectangles are left out as edges; in noise alone, slope and mixed difference are independent.
    """
    if down >= axial.shape[1] or across >= axial.shape[2]:
        return 0.0
    z, y, x = (max(length // most, 1) for length, most in zip(axial.shape, (_SAMPLED_SLICES, 128, 128), strict=True))
    a, b, c, d = (axial[::z, *each] for each in _corners((down, across), (y, x)))
    means = np.mean([a, b, c, d], axis=0)
    inside = means > 0.5 * tissue_level(means)
    if not inside.any():
        return 0.0
    a, b, c, d = (corner[inside] / means[inside] for corner in (a, b, c, d))
    slopes = np.hypot(a - d, b - c)
    flat = slopes <= np.quantile(slopes, _FLATTEST_SHARE)
    return float(np.median(_mixed_difference(a, b, c, d)[flat])) / MEDIAN_ABS_NORMAL


def _corners(sides: Sequence[int], steps: Sequence[int]) -> list[Box]:
    """In a slice, each of the four corners of rectangles that lie `steps` apart."""
    rows, columns = ((np.s_[:-side:step], np.s_[side::step]) for side, step in zip(sides, steps, strict=True))
    return [(y, x) for x in columns for y in rows]


def _mixed_difference(a: Volume, b: Volume, c: Volume, d: Volume) -> Volume:
    """From the corners of rectangles. Gradients cancel, and independent noise keeps its size."""
    return np.asarray(np.abs(a - b - c + d) / 2)


def noise_by_slice(image: Volume, sd: Volume, inside: NDArray[np.bool_], spacing: Spacing) -> Volume:
    """How much noise each slice of a smoothed image holds, as a multiple of `sd`. It is shaped to multiply a volume.

    A slice with little tissue `inside` gets the figure of the whole image.
    """
    sides = voxels_across(_INDEPENDENT_MM, spacing)[1:]
    in_slice = _corners(sides, [(side + 1) // 2 for side in sides])
    slices: list[Volume] = []
    for start in range(0, len(image), SLAB):
        corners = [(slice(start, start + SLAB), *each) for each in in_slice]
        sizes = 4 * _mixed_difference(*(image[each] for each in corners)) / sum(sd[each] for each in corners)
        slices += map(getitem, sizes, np.all([inside[each] for each in corners], axis=0))
    every = np.concatenate(slices)
    overall = np.median(every[:: every.size // 100_000 + 1]) if every.size else 0.0
    medians = np.array([np.median(each) if each.size >= _FEWEST_SAMPLES else overall for each in slices], np.float32)
    return np.maximum(medians / MEDIAN_ABS_NORMAL, _LEAST_SHARE)[:, np.newaxis, np.newaxis]
