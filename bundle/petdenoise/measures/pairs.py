"""Two images of one object whose noise should be independent. Volumes are in axial order."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import ndimage, stats

from petdenoise.measures.blocks import binned, box_mean, neighbours, repeated, voxels_across
from petdenoise.measures.body import block_means, tissue_level
from petdenoise.measures.roi import Mask, body_mask
from petdenoise.scans.geometry.smoothing import FWHM_PER_SIGMA, blur
from petdenoise.scans.scan import Spacing, Volume
from petdenoise.threads import in_threads

_CUBE_MM = 16.0
"""The noise of cubes this large is nearly normal, and nearly independent of the next cube's."""
_BEYOND_NOISE = 5.0
"""In standard deviations. Noise alone passes it in one cube of a million."""
_LEAST_CHANGE = 0.1
"""A smaller change of uptake does not count, however quiet the scan."""
_NOISE_REACH = 7
"""Fine noise is averaged over this many voxels along each axis, to find how it varies with the place."""
_LEAST_ALIKE, _MOST_ALIKE = 0.05, 0.99
"""A correlation of neighbours below the first is chance, and above the second it gives no finite width."""


@dataclass(frozen=True, eq=False)
class NoisyPair:
    """An image, and its partner on the same scale.

    Attributes:
        factor: What the partner was multiplied by, so that both hold the same activity in the body.
    """

    image: Volume
    partner: Volume
    spacing: Spacing
    body: Mask
    factor: float

    @classmethod
    def of(cls, image: Volume, partner: Volume, spacing: Spacing) -> Self:
        """Few counts bias the air, so the scales are matched in the body alone."""
        body = body_mask(image / image.mean() + partner / partner.mean(), spacing)
        factor = float(image[body].sum(dtype=np.float64) / partner[body].sum(dtype=np.float64))
        return cls(image, partner * np.float32(factor), spacing, body, factor)

    @cached_property
    def image_share(self) -> float:
        """The image's share of the variance of the two's difference: a half for halves, and 1 beside its whole scan.

        It is the covariance of the image and the difference, in which anatomy cancels.
        """
        one, other = self._details
        difference = one - other
        return float(np.sum(one * difference) / (np.sum(difference**2) or np.nan))

    @property
    def shared_noise(self) -> float:
        """How much of the image's noise is in its partner: f if the image has the share f of the partner's events.

        It is the slope of the partner's detail on the image's. Whatever else the two have in common can only raise it:
        anatomy in coarse detail, and the rounding of a filtered scan in the finest. So the lower of the two counts.
        """
        return float(np.fmin(self._slope, self.coarser._slope))

    @property
    def _slope(self) -> float:
        one, other = self._details
        return float(np.sum(one * other) / (np.sum(one**2) or np.nan))

    @cached_property
    def coarser(self) -> Self:
        """The pair in voxels of twice the size."""
        image, partner, body = (
            binned(each.astype(np.float32), (2, 2, 2)) for each in (self.image, self.partner, self.body)
        )
        return replace(self, image=image, partner=partner, body=body > 0.5, spacing=tuple(np.multiply(self.spacing, 2)))

    @property
    def correlation(self) -> float:
        """Of the anatomy, in cubes that hold little noise."""
        one, other = (block_means(each).ravel() for each in (self.image, self.partner))
        return float(np.corrcoef(one, other)[0, 1]) if one.size > 1 else 1.0

    @cached_property
    def likeness(self) -> float:
        """The correlation of the two's finest detail, which is mostly noise. Signs alone count, so edges do not."""
        one, other = self._details
        signs = np.sign(one * other)
        return float(np.sin(np.pi / 2 * signs[signs != 0].mean())) if signs.any() else 1.0

    @cached_property
    def steady(self) -> Mask:
        """Where the two differ by no more than noise. Elsewhere the patient or the tracer has moved."""
        return ~repeated(neighbours(np.maximum, self._changed), self._cube, self.image.shape)

    @property
    def changed_share(self) -> float:
        """Of the body."""
        return float(1 - self.steady[self.body].mean())

    @property
    def mean(self) -> Volume:
        """The mean with the least noise."""
        return self.image + np.float32(self.image_share) * (self.partner - self.image)

    @cached_property
    def _cube(self) -> list[int]:
        return voxels_across(_CUBE_MM, self.spacing)

    @cached_property
    def _changed(self) -> Mask:
        """For each cube. Its noise is told from the difference's fine detail, which a change hardly reaches."""
        difference = self.image - self.partner
        level = binned((self.image + self.partner) / 2, self._cube)
        fine = difference - blur(difference, self.spacing, _CUBE_MM)
        power = binned(np.square(fine), self._cube)
        change, inside = binned(difference, self._cube), binned(self.body.astype(np.float32), self._cube) > 0.5
        if not inside.any():
            return inside
        scores = change / np.sqrt(np.maximum(box_mean(power), power / 2) + np.float32(1e-30))
        # A change of whole organs would widen the scores themselves, but not the steps from one cube to the next.
        steps = np.diff(scores)[inside[..., 1:] & inside[..., :-1]]
        noise = stats.median_abs_deviation(steps, scale="normal") / np.sqrt(2) if steps.size else np.inf
        least = _LEAST_CHANGE * np.maximum(level, tissue_level(level))
        return np.asarray((np.abs(scores) > _BEYOND_NOISE * noise) & (np.abs(change) > least))

    @cached_property
    def _details(self) -> tuple[Volume, Volume]:
        """Second differences along all axes, in the body, over the local noise so that no hot organ rules them."""
        one, other = in_threads(_finest, (self.image, self.partner))
        power = ndimage.uniform_filter(np.square(one - other), _NOISE_REACH)
        usable = self.body & (power > 0)
        noise = np.sqrt(power[usable], dtype=np.float64)
        return one[usable] / noise, other[usable] / noise


def grain_mm(noise: Volume, spacing: Spacing) -> list[float]:
    """Along each axis, the FWHM of the Gaussian filter that would make neighbours as alike as they are in `noise`."""
    power, widths = float(np.sum(np.square(noise), dtype=np.float64)) or 1.0, []
    for axis, size in enumerate(spacing):
        planes = np.moveaxis(noise, axis, 0)
        alike = float(np.clip(np.sum(planes[1:] * planes[:-1], dtype=np.float64) / power, 0, _MOST_ALIKE))
        widths.append(float(FWHM_PER_SIGMA * size / 2 / np.sqrt(-np.log(alike))) if alike > _LEAST_ALIKE else 0.0)
    return widths


def _finest(voxels: Volume) -> Volume:
    for axis in np.flatnonzero(np.array(voxels.shape) > 1):
        voxels = ndimage.correlate1d(voxels, [-0.25, 0.5, -0.25], axis)
    return voxels
