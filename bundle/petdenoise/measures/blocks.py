"""Local statistics of a volume in NumPy alone. Importing SciPy for them would slow the command's start."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petdenoise.scans.scan import Spacing, Volume

SD_PER_MEAN_DEVIATION = 1.2533
"""For normal noise, the standard deviation over the mean absolute deviation."""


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
