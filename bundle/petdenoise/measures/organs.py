"""The liver and the blood pool, found in a PET volume in axial order, with no labels. Either may be absent."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from petdenoise.measures.blocks import binned, smoothed, voxels_across
from petdenoise.measures.body import tissue_level
from petdenoise.measures.roi import Mask, bounding_box, corner_of
from petdenoise.measures.uptake import LIVER_SPHERE_MM
from petdenoise.scans.geometry.boxes import Box, grow_box
from petdenoise.scans.scan import Spacing, Volume

BLOOD_SPHERE_MM = 20.0

_COARSE_MM, _SMOOTHING_MM = 4.5, 18.0
# Tissue is even where its smoothed values within the reach of a sphere differ by less than this factor.
_EVEN_RATIO = 1.4
# In tissue levels: what counts as body, and what the liver exceeds.
_BODY, _WARM = 0.25, 1.3
# A slice of the trunk has more body than this, and one of the head has less.
_TRUNK_MM2 = 35_000.0
# The room that the sphere's centre must have. An even tumour or the spleen leaves less.
_LEAST_LIVER_ML, _LEAST_BLOOD_ML = 50.0, 5.0
# A lesion in the liver: the filter that shows it, and how far it rises, in deviations of the noise and as a share.
_LESION_MM, _LESION_SD, _LESION_RISE = 9.0, 4.0, 0.2
# Without noise, a healthy liver varies by less than this share under that filter.
_UNEVEN = 0.075
# The heart and the great vessels: their height over the liver's centre, and their uptake as a share of the liver's.
_ABOVE_LIVER_MM, _OF_LIVER = (60.0, 220.0), (0.45, 1.0)
# This far to the right of the midline is lung, with under this share of their uptake. They lie within half as far.
_LUNG_MM, _LUNG = 80.0, 0.6


class Organs:
    """Everything is found in a coarse, smooth copy.

    Attributes:
        factors, spacing: How many voxels that copy has binned, and the size of its own.
        smooth, body: That copy, and the patient in it.
        liver: Where in it the centre of PERCIST's sphere may lie. Empty if the scan shows no healthy liver.
    """

    def __init__(self, voxels: Volume, spacing: Spacing) -> None:
        self.factors = voxels_across(_COARSE_MM, spacing)
        self.spacing = tuple(np.multiply(spacing, self.factors).tolist())
        self.coarse = binned(voxels, self.factors)
        self.smooth = smoothed(self.coarse, self.spacing, _SMOOTHING_MM)
        self.tissue = tissue_level(self.smooth[::2, ::2, ::2])
        self.body = self.smooth > _BODY * self.tissue
        by_column = self.body.sum(axis=1)
        areas, columns = by_column.sum(axis=1), np.arange(self.body.shape[2])
        self._middles = by_column @ columns / np.maximum(areas, 1)
        self._is_trunk = areas * self.spacing[1] * self.spacing[2] > _TRUNK_MM2
        is_right = (self._is_trunk[:, None] & (columns < self._middles[:, None]))[:, None]
        warm = is_right & (self.smooth > _WARM * self.tissue)
        self._liver = self._largest(warm, LIVER_SPHERE_MM, _LEAST_LIVER_ML)
        self.liver = self._clear_of_lesions(self._liver) if self._liver.any() else self._liver

    def even(self, sphere_mm: float, box: Box = ()) -> Mask:
        """Where a sphere of this diameter would lie in even tissue. Only `box` is searched."""
        reach = [2 * each + 1 for each in voxels_across(sphere_mm / 2, self.spacing)]
        even, lowest = np.zeros_like(self.body), ndimage.minimum_filter(self.smooth[box], reach, mode="constant")
        even[box] = self.body[box] & (ndimage.maximum_filter(self.smooth[box], reach) < _EVEN_RATIO * lowest)
        return even

    def blood_pool(self) -> Mask:
        """The same as `liver` for the mediastinum: even, a little below the liver, and in front, between the lungs."""
        if not self._liver.any():
            return self._liver
        z, y, x = np.ix_(*map(np.arange, self.body.shape))
        height = (z - np.nonzero(self._liver.any(axis=(1, 2)))[0].mean()) * self.spacing[0]
        share = self.smooth / np.median(self.smooth[self._liver])
        by_row = self.body.sum(axis=2)
        in_front = y < (by_row @ y.ravel() / np.maximum(by_row.sum(axis=1), 1))[:, None, None]
        middles = self._middles[:, None, None]
        lung = np.take_along_axis(share, np.maximum(middles - _LUNG_MM / self.spacing[2], 0).astype(int), axis=2)
        is_placed = (_ABOVE_LIVER_MM[0] < height) & (height < _ABOVE_LIVER_MM[1]) & self._is_trunk[:, None, None]
        is_placed = is_placed & in_front & (abs(x - middles) * self.spacing[2] < _LUNG_MM / 2)
        is_alike = (_OF_LIVER[0] < share) & (share < _OF_LIVER[1]) & (lung < _LUNG * share)
        return self._largest(is_placed & is_alike, BLOOD_SPHERE_MM, _LEAST_BLOOD_ML)

    def is_healthy(self, sd_at: Callable[[float, float, tuple[int, ...]], float]) -> bool:
        """Whether there is a liver, and it is even beyond its noise. A crowd of faint lesions is not.

        Args:
            sd_at: The scan's standard deviation under a filter of a width, for an uptake at a voxel.
        """
        if not self.liver.any():
            return False
        box = grow_box(bounding_box(self.liver), self.spacing, _LESION_MM)
        values = smoothed(self.coarse[box], self.spacing, _LESION_MM)[self.liver[box]]
        sd = sd_at(_LESION_MM, float(values.mean()), tuple(self.deepest(self.liver).astype(int).tolist()))
        return bool(values.var() - sd**2 < (_UNEVEN * values.mean()) ** 2)

    def deepest(self, region: Mask) -> NDArray[np.float64]:
        """The middle of a region of the coarse copy, in the scan's voxels."""
        box = bounding_box(region)
        depths = ndimage.distance_transform_edt(np.pad(region[box], 1), sampling=self.spacing)
        place = np.add(np.unravel_index(depths.argmax(), depths.shape), corner_of(box))
        return np.asarray((place - 0.5) * self.factors - 0.5)

    def _clear_of_lesions(self, room: Mask) -> Mask:
        """Small lesions vanish in the smooth copy. They do not widen the spread below the median."""
        box = grow_box(bounding_box(room), self.spacing, LIVER_SPHERE_MM)
        sharp, clear = smoothed(self.coarse[box], self.spacing, _LESION_MM), np.zeros_like(room)
        low, usual = np.quantile(sharp[room[box]], (0.16, 0.5))
        is_lesion = sharp > usual + max(_LESION_SD * (usual - low), _LESION_RISE * usual)
        if not is_lesion.any():
            return room
        clear[box] = (
            ndimage.distance_transform_edt(~is_lesion, sampling=self.spacing) > LIVER_SPHERE_MM / 2 + _COARSE_MM
        )
        return room & clear

    def _largest(self, likely: Mask, sphere_mm: float, least_ml: float) -> Mask:
        """The largest even part of a mask, if it is large enough."""
        mask = likely & self.even(sphere_mm, grow_box(bounding_box(likely), self.spacing, sphere_mm))
        parts, _ = ndimage.label(mask)
        sizes = np.bincount(parts[mask], minlength=1)
        return np.asarray((parts == sizes.argmax()) & (sizes.max() * np.prod(self.spacing) / 1000 >= least_ml))
