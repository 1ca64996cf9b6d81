"""Where in a scan to put lesions and to measure noise. It is found in a coarse copy, with no labels."""

import math

import numpy as np
from numpy.typing import NDArray

from petdenoise.measures.blocks import repeated
from petdenoise.measures.organs import Organs
from petdenoise.measures.roi import Mask, ball
from petdenoise.measures.uptake import LIVER_SPHERE_MM
from petdenoise.scans.scan import Spacing, Volume
from petdenoise.simulation.lesions import plain_tissue

# In tissue levels: a site is drawn as if it had this uptake at least.
_BODY = 0.25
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
        organs, self._spacing = Organs(voxels, spacing), spacing
        self._factors, self._smooth, self.tissue = organs.factors, organs.smooth, organs.tissue
        plain = plain_tissue(organs.coarse, organs.spacing)
        self.body, self.plain = (repeated(mask, self._factors, voxels.shape) for mask in (organs.body, plain))
        self.has_liver = bool(organs.liver.any())
        region = organs.liver if self.has_liver else even if (even := organs.even(LIVER_SPHERE_MM)).any() else plain
        self.centre = organs.deepest(region)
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
