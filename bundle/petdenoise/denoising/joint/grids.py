"""Two coarser grids on which a series is fitted and tested, so that the work does not grow with fine voxels.

A bin is about as wide as a scanner's resolution, and a cell is two bins wide.
"""

import math
from collections.abc import Sequence

import numpy as np

from petdenoise.measures.blocks import binned, interpolated, voxels_across
from petdenoise.scans.geometry.orientation import axial_affine
from petdenoise.scans.large import new_voxels
from petdenoise.scans.scan import Affine, Spacing, Volume

BIN_MM, CELL = 4.4, (2, 2, 2)
# For the network, much finer voxels of a frame are binned to about this size. It takes an eighth of the time.
_VOXEL_MM = 2.6
# Several working arrays are held at once, beside the scan.
_IN_MEMORY_BYTES = 150_000_000
# A slab of this size stays near the processor's cache.
_SLAB_VOXELS = 500_000


def new_array(shape: Sequence[int]) -> Volume:
    return new_voxels(shape, _IN_MEMORY_BYTES)


def frame_grid(spacing: Spacing) -> tuple[list[int], Affine]:
    """The factors by which a frame or a few are binned for the network, and their affine. Their counts hold no more."""
    factors = voxels_across(_VOXEL_MM, spacing)
    return factors, axial_affine(tuple(np.multiply(factors, spacing).tolist()))


def slabs(shape: Sequence[int]) -> list[slice]:
    step = max(_SLAB_VOXELS // math.prod(shape[1:]), 1)
    return [slice(start, start + step) for start in range(0, shape[0], step)]


class Interpolation:
    """`measures.blocks.interpolated` for many maps at once, and for only some of the slices."""

    def __init__(self, factors: Sequence[int], shape: Sequence[int]) -> None:
        self._is_needed, self._matrices = max(factors) > 1, []
        for factor, length in zip(factors, shape, strict=True):
            count = -(-length // factor)
            each_alone = np.eye(count, dtype=np.float32)[..., np.newaxis]
            self._matrices.append(interpolated(each_alone, (factor, 1, 1), (length, count, 1))[..., 0])

    def __call__(self, maps: Volume, slices: slice = slice(None)) -> Volume:
        if not self._is_needed:
            return maps[..., slices, :, :]
        down, rows, columns = self._matrices
        used = np.flatnonzero(down[slices].any(axis=0))
        near = slice(used[0], used[-1] + 1)
        planes = down[slices, near] @ maps[..., near, :, :].reshape(*maps.shape[:-3], near.stop - near.start, -1)
        return rows @ planes.reshape(*planes.shape[:-1], *maps.shape[-2:]) @ columns.T


def smoothed(volume: Volume) -> Volume:
    """Weights of 1, 2 and 1 along each axis. On bins, that is about the matched filter of a small lesion."""
    for axis in range(3):
        planes = np.moveaxis(volume, axis, 0)
        sums = 2 * planes
        sums[1:] += planes[:-1]
        sums[:-1] += planes[1:]
        sums[0] += planes[0]
        sums[-1] += planes[-1]
        volume = np.moveaxis(sums, 0, axis)
    volume *= np.float32(1 / 64)
    return volume


def regional(volume: Volume) -> Volume:
    """On bins, the mean over about 30 mm."""
    return Interpolation(CELL, volume.shape)(smoothed(smoothed(binned(volume, CELL))))


def weighted_sum(matrix: Volume, volumes: Volume) -> Volume:
    """A weighted sum of the volumes for each row of the matrix, or one for a vector."""
    return np.tensordot(matrix, volumes, 1)
