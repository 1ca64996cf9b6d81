"""Local statistics of a volume in NumPy alone. Importing SciPy for them would slow the command's start."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petdenoise.scans.scan import Spacing, Volume, only_finite
from petdenoise.threads import in_threads

SD_PER_MEAN_DEVIATION = 1.2533
"""For normal noise, the standard deviation over the mean absolute deviation."""
SLAB = 16
"""So many slices stay in the processor's cache, where a chain of array operations is several times as quick."""
# In widths at half maximum: three standard deviations, where `blur` ends too.
_REACH = 1.27398


def finite(voxels: Volume) -> Volume:
    """As `only_finite`, with no copy of voxels that need none."""
    with np.errstate(invalid="ignore", over="ignore"):
        return voxels if np.isfinite(voxels.sum()) else only_finite(voxels)


def voxels_across(length_mm: float, spacing: Spacing, least: int = 1) -> list[int]:
    """How many voxels come closest to this length, along each axis."""
    return [max(round(length_mm / size), least) for size in spacing]


def binned(voxels: Volume, factors: Sequence[int]) -> Volume:
    """The mean of each block along the last three axes. Blocks at the far faces may be thinner."""
    for axis, factor in enumerate(factors, start=-3):
        if factor > 1:
            planes = np.moveaxis(voxels, axis, 0)
            sums = planes[::factor].copy(order="K")
            for part in (planes[start::factor] for start in range(1, factor)):
                sums[: len(part)] += part
            sums /= factor
            sums[-1] *= factor / (len(planes) % factor or factor)
            voxels = np.moveaxis(sums, 0, axis)
    return voxels


def by_block(combine: np.ufunc, voxels: Volume, edges: Sequence[int]) -> NDArray[np.float64]:
    """The sum or the maximum of each block with these edges, in double precision."""

    def layer(start: int) -> NDArray[np.float64]:
        with np.errstate(invalid="ignore", over="ignore"):
            values = combine.reduce(voxels[start : start + edges[0]])
            for axis in (0, 1):
                values = combine.reduceat(values, range(0, values.shape[axis], edges[axis + 1]), axis, np.float64)
        return np.asarray(values)

    return np.array(in_threads(layer, range(0, len(voxels), edges[0])))


def smoothed(
    voxels: Volume, spacing: Spacing, fwhm_mm: float, factors: Sequence[int] = (1, 1, 1), out: Volume | None = None
) -> Volume:
    """A Gaussian filter, at the centres of blocks. As products of matrices it is several times as quick as `blur`."""
    z, y, x = map(gaussian_weights, voxels.shape, np.divide(fwhm_mm, spacing), factors)
    result = np.empty((len(z), len(y), len(x)), np.float32) if out is None else out
    for start in range(0, len(z), SLAB):
        result[start : start + SLAB] = _filtered(_filtered(_filtered(voxels, z[start : start + SLAB], 0), y, 1), x, 2)
    return result


def _filtered(voxels: Volume, weights: Volume, axis: int) -> Volume:
    """A few rows of weights at a time, which leaves out most of their zeros."""
    result = np.empty((*voxels.shape[:axis], len(weights), *voxels.shape[axis + 1 :]), np.float32)
    source, target = (np.moveaxis(each, axis, 1) for each in (voxels, result))
    for start in range(0, len(weights), SLAB):
        rows = weights[start : start + SLAB]
        first, last = np.flatnonzero(rows.any(axis=0))[[0, -1]]
        np.matmul(rows[:, first : last + 1], source[:, first : last + 1], out=target[:, start : start + SLAB])
    return result


def gaussian_weights(length: int, fwhm: float, factor: int = 1) -> Volume:
    """Along one axis, a row for each block with its weight for each voxel. The voxels are mirrored at both ends."""
    reach = int(_REACH * fwhm + 0.5) + (factor - 1) % 2 / 2
    offsets, centres = np.arange(-reach, reach + 1), np.arange(0, length, factor) + (factor - 1) / 2
    bell = np.exp2(-np.square(2 * offsets / fwhm))
    places = np.add.outer(centres, offsets).astype(int) % (2 * length)
    weights = np.zeros((len(centres), length), np.float32)
    rows = np.arange(len(centres))[:, np.newaxis]
    np.add.at(weights, (rows, np.minimum(places, 2 * length - 1 - places)), bell / bell.sum())
    return weights


def interpolated(means: Volume, factors: Sequence[int], shape: Sequence[int]) -> Volume:
    """What `binned` gave, back on the voxels' grid by linear interpolation."""
    for axis in (2, 1, 0):
        if factors[axis] > 1:
            last = means.shape[axis] - 1
            centres = np.clip((np.arange(shape[axis], dtype=np.float32) + 0.5) / factors[axis] - 0.5, 0, last)
            shares, below = np.modf(centres.reshape(-1, *[1] * (2 - axis)))
            indices = below.ravel().astype(int)
            steps = np.diff(means, axis=axis, append=means.take([last], axis)).take(indices, axis)
            steps *= shares
            steps += means.take(indices, axis)
            means = steps
    return means


def repeated(blocks: NDArray[Any], factors: Sequence[int], shape: Sequence[int]) -> NDArray[Any]:
    """Each block's value at all of its voxels."""
    for axis in (2, 1, 0):
        blocks = blocks.repeat(factors[axis], axis)
    return blocks[tuple(map(slice, shape))]


def block_sum(voxels: Volume, factors: Sequence[int]) -> Volume:
    """For each block, the sum of its own mean and those of its 26 neighbours."""
    return neighbours(np.add, binned(voxels, factors))


def box_mean(voxels: Volume) -> Volume:
    """The mean of each voxel's 3 × 3 × 3 neighbourhood, as far as it lies in the volume."""
    sums = neighbours(np.add, voxels)
    for axis, length in enumerate(voxels.shape):
        sums /= neighbours(np.add, np.ones(length, np.float32), [0]).reshape(-1, *[1] * (2 - axis))
    return sums


def redistribute(amounts: Volume, weights: Volume, factors: Sequence[int]) -> Volume:
    """The same total in each region of 3 × 3 × 3 blocks, shared out among its voxels by their weights."""
    ratios = block_sum(amounts, factors) / (block_sum(weights, factors) + np.float32(1e-12))
    return weights * interpolated(ratios, factors, weights.shape)


def neighbours(combine: np.ufunc, values: NDArray[Any], axes: Sequence[int] = (0, 1, 2)) -> NDArray[Any]:
    """Combine each element with the next and the last along each axis in turn: a sum or maximum over 3 × 3 × 3."""
    for axis in axes:
        before, values = np.moveaxis(values, axis, 0), values.copy()
        after = np.moveaxis(values, axis, 0)
        combine(after[1:], before[:-1], out=after[1:])
        combine(after[:-1], before[1:], out=after[:-1])
    return values


def ramp(values: NDArray[Any], zero: float, one: float) -> NDArray[Any]:
    """From 0 at one value to 1 at another, and no further."""
    return np.clip((values - zero) * (1 / (one - zero)), 0, 1)
