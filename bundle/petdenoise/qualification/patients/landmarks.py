"""Where in a scan to put lesions and to measure noise. It is found in a coarse copy, with no labels."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from petdenoise.measures.blocks import binned, repeated, voxels_across
from petdenoise.measures.roi import Mask, ball
from petdenoise.measures.tissue import tissue_level
from petdenoise.measures.uptake import LIVER_SPHERE_MM
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.scans.scan import Spacing, Volume
from petdenoise.simulation.lesions import plain_tissue

_COARSE_MM, _SMOOTHING_MM = 4.5, 18.0
# Tissue is even where its smoothed values within the reach of the liver's sphere differ by less than this factor.
_EVEN_RATIO = 1.4
# In tissue levels: what counts as body, and what the liver exceeds.
_BODY, _WARM = 0.25, 1.3
# A slice of the trunk has more body than this, and one of the head has less.
_TRUNK_MM2 = 35_000.0
_LEAST_LIVER_ML = 10.0
_LESIONS_A_LITRE = 6
# No lesion is centred this near the middle of the liver's sphere.
_CLEAR_MM = 40.0


class Landmarks:
    """A scan in axial order, taken apart.

    Attributes:
        plain: Tissue where a lesion is not confused with anatomy.
        sphere: 3 cm of liver or, if `has_liver` is false, of other even tissue. Empty if there is none.
        centre: The sphere's.
    """

    def __init__(self, voxels: Volume, spacing: Spacing) -> None:
        self._factors, self._spacing = voxels_across(_COARSE_MM, spacing), spacing
        coarse, size = binned(voxels, self._factors), tuple(np.multiply(spacing, self._factors))
        self._smooth = blur(coarse, size, _SMOOTHING_MM)
        self.tissue = tissue_level(self._smooth)
        body, plain = self._smooth > _BODY * self.tissue, plain_tissue(coarse, size)
        self.body, self.plain = (repeated(mask, self._factors, voxels.shape) for mask in (body, plain))

        reach = [2 * each + 1 for each in voxels_across(LIVER_SPHERE_MM / 2, size)]
        lowest = ndimage.minimum_filter(self._smooth, reach, mode="constant")
        even = body & (ndimage.maximum_filter(self._smooth, reach) < _EVEN_RATIO * lowest)
        liver = _largest_part(even & _right_of_trunk(body, size) & (self._smooth > _WARM * self.tissue))
        self.has_liver = bool(liver.sum() * np.prod(size) / 1000 >= _LEAST_LIVER_ML)
        region = liver if self.has_liver else even if even.any() else plain
        deepest = ndimage.maximum_position(ndimage.distance_transform_edt(np.pad(region, 1), sampling=size))
        self.centre = (np.array(deepest) - 0.5) * self._factors - 0.5
        self.sphere = np.zeros(voxels.shape, bool)
        if region.any():
            box, shares = ball(self.centre, LIVER_SPHERE_MM, spacing, voxels.shape)
            self.sphere[box] = shares >= 0.5

    def background(self, voxels: tuple[NDArray[np.intp], ...]) -> Volume:
        """The smoothed uptake at some voxels."""
        return self._smooth[tuple(index // factor for index, factor in zip(voxels, self._factors, strict=True))]

    @property
    def room(self) -> int:
        """How many lesions the plain tissue takes before they would hide false foci, and each other."""
        return math.ceil(_LESIONS_A_LITRE * self.plain.sum() * math.prod(self._spacing) / 1e6)

    def lesion_sites(self, rng: np.random.Generator, count: int) -> Mask:
        """Up to `count` voxels of plain tissue. They are drawn by uptake, so that the liver gets its share."""
        places = np.transpose(np.nonzero(self.plain))
        places = places[np.linalg.norm((places - self.centre) * self._spacing, axis=1) > _CLEAR_MM]
        sites = np.zeros_like(self.plain)
        if len(places):
            weights = np.maximum(self.background(tuple(places.T)), _BODY * self.tissue).astype(float)
            sites[tuple(rng.choice(places, count, p=weights / weights.sum()).T)] = True
        return sites


def _right_of_trunk(body: Mask, size: Spacing) -> Mask:
    """The patient's right half of the slices that show the trunk."""
    columns, by_column = np.arange(body.shape[2]), body.sum(axis=1)
    areas = by_column.sum(axis=1)
    middles = by_column @ columns / np.maximum(areas, 1)
    return np.asarray((areas * size[1] * size[2] > _TRUNK_MM2)[:, None] & (columns < middles[:, None]))[:, None]


def _largest_part(mask: Mask) -> Mask:
    parts, count = ndimage.label(mask)
    return parts == np.bincount(parts[mask]).argmax() if count else mask
