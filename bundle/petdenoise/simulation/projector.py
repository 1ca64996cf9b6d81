"""Parallel-beam projection of every slice at once, as one sparse matrix product."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from petdenoise.scans.scan import Volume


class Projector:
    """Line integrals through slices, by Joseph's method, optionally divided into time-of-flight bins.

    Images are `(rows, columns, slices)` and sinograms `(angles, time-of-flight bins, radial bins, slices)`:
    with slices last, each matrix entry serves all of them. Lengths are in pixels, which are square. Radial bins
    are one pixel wide, and the middle one passes through the centre of the slice.

    Args:
        shape: Rows and columns.
        angles: In radians. At 0 the rays run along the columns.
        tof_bin: The width of a time-of-flight bin, which is about the timing resolution's FWHM as a length.
    """

    def __init__(self, shape: tuple[int, int], angles: NDArray[np.float64], tof_bin: float | None = None) -> None:
        reach = math.hypot(*shape) / 2
        radial_bins = 2 * math.ceil(reach) + 3
        tof_bins = 2 * math.ceil(reach / tof_bin) + 1 if tof_bin else 1
        self.image_shape = shape
        self.sinogram_shape = (len(angles), tof_bins, radial_bins)

        y, x = (np.indices(shape).reshape(2, -1, 1) - (np.reshape(shape, (2, 1, 1)) - 1) / 2).astype(np.float32)
        cos, sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
        bins, weights = _neighbours(x * cos - y * sin + radial_bins // 2, np.maximum(abs(cos), abs(sin)))
        bins += np.arange(len(angles), dtype=np.int32) * (tof_bins * radial_bins)
        if tof_bin:
            times, shares = _neighbours((x * sin + y * cos) / np.float32(tof_bin) + tof_bins // 2, np.ones_like(cos))
            bins = bins[:, None] + times[:, :, None] * radial_bins
            weights = weights[:, None] * shares[:, :, None]
        starts = np.arange(0, bins.size + 1, bins[0].size, dtype=np.int32)
        size = (math.prod(self.sinogram_shape), len(bins))
        self._matrix = sparse.csc_array((weights.ravel(), bins.ravel(), starts), shape=size)

    def forward(self, image: Volume) -> Volume:
        return np.asarray(self._matrix @ image.reshape(-1, image.shape[-1])).reshape(*self.sinogram_shape, -1)

    def backward(self, sinogram: Volume) -> Volume:
        """The adjoint of `forward`."""
        return np.asarray(self._matrix.T @ sinogram.reshape(-1, sinogram.shape[-1])).reshape(*self.image_shape, -1)


def _neighbours(position: Volume, width: Volume) -> tuple[NDArray[np.int32], Volume]:
    """The two bins around each `(pixel, angle)` position, and their weights under a triangle of unit area."""
    bins = np.floor(position)[:, None] + np.array([[0], [1]], np.float32)
    weights = np.maximum(1 - abs(bins - position[:, None]) / width, 0) / width
    return bins.astype(np.int32), weights
