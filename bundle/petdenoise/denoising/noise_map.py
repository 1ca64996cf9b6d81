"""A scan's noise, estimated from the scan alone by a small network: how large it is at each place, and how coarse.

For each block of 2 × 8 × 8 voxels the map holds the standard deviation in five bands, and the power of the uptake
with which it grows there. So a small hot lesion has more noise than its block, though the blocks are coarse.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from petdenoise.denoising.runtime import Predict, compiled_predictor
from petdenoise.resources import NOISE_ESTIMATOR
from petdenoise.scans.geometry.boxes import Box, enclosing, relative_to
from petdenoise.scans.scan import Spacing, Volume

Band = Literal["voxel", "millilitre", "wide", "slice step", "pixel step"]
"""A voxel; the mean of a 1 mL sphere; the image under a Gaussian of `WIDE_MM`; and the difference between two
neighbours over √2, along the axis and in the slice. The last two equal the first if the noise is white."""
BANDS: tuple[Band, ...] = get_args(Band)
BLOCK = (2, 8, 8)
MILLILITRE_MM, WIDE_MM = 12.407, 13.0
LEAST_NOISE = 0.003
"""As a share of the uptake. Less cannot be told from none."""
FLOOR_SHARE = 0.1
"""This share of the uptake around a place is added to its own, as even a cold spot has its neighbours' noise."""

_FWHM_PER_SIGMA = 2.3548


@cache
def estimator() -> Predict:
    return compiled_predictor(NOISE_ESTIMATOR / "noise.onnx")


@dataclass(frozen=True, eq=False)
class NoiseMap:
    """The noise of one volume. Places are voxels of that volume in axial order, and values are in its units.

    Attributes:
        blocks: The estimator's channels. For each band, the logarithm of the deviation over the uptake around the
            block; the power; and the logarithm of that uptake, divided by `scale`.
        corner: The first voxel of the first block. Beyond the blocks, the nearest one holds.
        pedestal: What was added to the volume to lift its negative noise.
        tissue: The typical value inside the patient, on that pedestal.
    """

    blocks: Volume
    corner: tuple[int, ...]
    spacing: Spacing
    scale: float
    pedestal: float
    tissue: float

    def under(self, box: Box) -> Volume:
        """The channels for a tile, which starts and ends on the blocks' faces."""
        sides = zip(box, self.corner, BLOCK, self.blocks.shape[1:], strict=True)
        indices = (
            ((np.arange(side.start, side.stop, edge) - at) // edge).clip(0, count - 1)
            for side, at, edge, count in sides
        )
        z, y, x = indices
        return self.blocks.take(z, axis=1).take(y, axis=2).take(x, axis=3)

    def sd(
        self, band: Band | float, level: Volume, corner: Sequence[int] = (0, 0, 0), factors: Sequence[int] = (1, 1, 1)
    ) -> Volume:
        """The standard deviation at each voxel of `level`, which gives the uptake there without much noise.

        Args:
            band: One of `BANDS`, or the width at half maximum of a Gaussian filter, up to `WIDE_MM`.
            corner: Where `level` starts, if it is part of the volume.
            factors: How many voxels it has binned along each axis.
        """
        return self._sd(self._spread(band, slice(None), level.shape, corner, factors), level)

    def relative(self, band: Band | float, shape: Sequence[int], corner: Sequence[int] = (0, 0, 0)) -> Volume:
        """At each voxel of such a part, the deviation in the tissue around it over that tissue's uptake."""
        return np.asarray(np.exp(self._spread(band, slice(1), shape, corner, (1, 1, 1))[0]))

    def sd_at(self, band: Band | float, level: ArrayLike, voxels: ArrayLike) -> Volume:
        """The same at some places, given as rows of (slice, row, column)."""
        from scipy.ndimage import map_coordinates

        places = ((np.reshape(voxels, (-1, 3)) - self.corner + 0.5) / BLOCK - 0.5).T
        channels = [map_coordinates(each, places, order=1, mode="nearest") for each in self._channels(band)]
        return self._sd(np.array(channels), np.asarray(level, np.float32))

    def typical(self, band: Band | float = "voxel") -> float:
        """The median in the body of the deviation over the uptake."""
        relative, _, around = self._channels(band)
        in_body = np.exp(around) * self.scale > self.tissue / 2
        return math.exp(np.median(relative[in_body] if in_body.any() else relative))

    def _channels(self, band: Band | float, slices: slice = slice(None)) -> Volume:
        blocks = self.blocks[:, slices]
        if isinstance(band, str):
            return blocks[[BANDS.index(band), -2, -1]]
        # One over the deviation grows about evenly with a filter's variance, so the first three bands give any other.
        sphere = MILLILITRE_MM**2 / 20 + np.mean(np.square(self.spacing)) / 12
        known = 0, sphere, (WIDE_MM / _FWHM_PER_SIGMA) ** 2
        shares = np.array([np.interp(self._variance(band), known, row) for row in np.eye(3)], np.float32)
        return np.stack([-np.log(np.tensordot(shares, np.exp(-blocks[:3]), 1)), *blocks[-2:]])

    def _spread(
        self, band: Band | float, channels: slice, shape: Sequence[int], corner: Sequence[int], factors: Sequence[int]
    ) -> Volume:
        """Some of the band's channels, interpolated to the voxels."""
        sides = zip(corner, factors, shape, strict=True)
        voxels = [at + (np.arange(count) + 0.5) * factor - 0.5 for at, factor, count in sides]
        z, y, x = (self._shares(axis, along) for axis, along in enumerate(voxels))
        reached = np.flatnonzero(z.any(axis=0))
        used = slice(reached[0], reached[-1] + 1)
        planes = y @ self._channels(band, used)[channels] @ x.T
        return np.asarray(z[:, used] @ planes.reshape(*planes.shape[:2], -1)).reshape(-1, *shape)

    def _variance(self, fwhm_mm: float) -> float:
        """Of a Gaussian that is sampled at the voxels, in mm². On a coarse grid it is less than the curve's."""
        offsets = np.outer(self.spacing, np.arange(-30, 31))
        weights = np.exp(-0.5 * np.square(offsets * _FWHM_PER_SIGMA / max(fwhm_mm, 1e-3)))
        return float(np.average(offsets**2, axis=1, weights=weights).mean())

    def _shares(self, axis: int, voxels: NDArray[np.floating]) -> Volume:
        """The matrix that interpolates from the blocks to these voxels, along one axis."""
        count = self.blocks.shape[1 + axis]
        places = np.clip((voxels - self.corner[axis] + 0.5) / BLOCK[axis] - 0.5, 0, count - 1)
        return np.maximum(1 - abs(places[:, np.newaxis] - np.arange(count)), 0).astype(np.float32)

    def _sd(self, channels: Volume, level: Volume) -> Volume:
        relative, power, around = channels
        own = np.maximum(level + np.float32(self.pedestal), 0) / np.float32(self.scale) * np.exp(-around)
        rise = np.log((own + FLOOR_SHARE) / (1 + FLOOR_SHARE))
        return np.asarray(np.float32(self.scale) * np.exp(relative + around + power * rise))


def joined(parts: Sequence[NoiseMap], places: Sequence[Box]) -> NoiseMap:
    """One map from those of overlapping tiles, each of which holds in its place and in the air beside it."""

    def on_faces(box: Box) -> Box:
        sides = zip(box, parts[0].corner, BLOCK, strict=True)
        return tuple(slice(s.start - (s.start - at) % edge, s.stop + (at - s.stop) % edge) for s, at, edge in sides)

    if len(parts) == 1:
        return parts[0]
    places = [on_faces(place) for place in places]
    whole = enclosing(*places)
    blocks, slabs = parts[0].under(whole), [(place[0], *whole[1:]) for place in places]
    for part, place in zip(2 * [*parts], slabs + places, strict=True):
        sides = zip(relative_to(place, whole), BLOCK, strict=True)
        blocks[:, *(slice(side.start // edge, side.stop // edge) for side, edge in sides)] = part.under(place)
    return replace(parts[0], blocks=blocks, corner=tuple(side.start for side in whole))
