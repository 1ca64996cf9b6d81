"""The slices of a brain that the amyloid classifier scores, found without labels and put on one grid and scale."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from petdenoise.scans.geometry.smoothing import blur
from petdenoise.scans.scan import Spacing, Volume

VOTING_SLICES = 20
SLICE_SPACING = (2.78, 2.25, 2.25)
MATRIX = 96
# The middle of those slices is this far below the top of the brain, at about the body of the ventricles.
_BELOW_TOP_MM = 55.0
_SMOOTH_MM = 16.0
# The brain is what has this share of its typical uptake, which the scalp has not. Its top is the last slice with
# this much of it.
_EDGE, _TOP_AREA_MM2 = 0.8, 1200.0
_TYPICAL_QUANTILE = 0.6


@dataclass(frozen=True)
class Brain:
    """Where a brain lies in a volume in axial order.

    Attributes:
        centre: The index of the middle of the voting slices.
    """

    centre: NDArray[np.float64]
    spacing: Spacing

    @classmethod
    def find(cls, voxels: Volume, spacing: Spacing) -> Self | None:
        """None if nothing in the volume is as large as a brain."""
        smooth = blur(voxels, spacing, _SMOOTH_MM)
        inside = smooth > _EDGE * _typical(smooth)
        (filled,) = np.nonzero(inside.sum(axis=(1, 2)) * spacing[1] * spacing[2] > _TOP_AREA_MM2)
        if not filled.size or (filled[-1] - filled[0]) * spacing[0] < _BELOW_TOP_MM:
            return None
        middle = filled[-1] - _BELOW_TOP_MM / spacing[0]
        return cls(np.array([middle, *ndimage.center_of_mass(inside[round(middle) : filled[-1]])[1:]]), spacing)

    def slices(self, voxels: Volume, count: int = VOTING_SLICES) -> Volume:
        """That many slices of any image on the same grid, over their typical uptake. Air and units do not count."""
        shape, steps = np.array([count, MATRIX, MATRIX]), np.divide(SLICE_SPACING, self.spacing)
        finer = np.sqrt(np.maximum(np.square(SLICE_SPACING) - np.square(self.spacing), 0))
        offset = self.centre - steps * (shape - 1) / 2
        slab = ndimage.affine_transform(blur(voxels, self.spacing, finer), steps, offset, shape, order=1)
        return np.asarray(slab / (_typical(blur(slab, SLICE_SPACING, _SMOOTH_MM)) or 1), np.float32)


def vote(scores: ArrayLike) -> bool:
    """Whether most slices score positive. A tie goes to the side of the mean score."""
    share = np.mean(np.greater(scores, 0.5))
    return bool((np.mean(np.asarray(scores)) if share == 0.5 else share) > 0.5)


def _typical(smooth: Volume) -> float:
    """A quantile of the values, each weighed by itself. Air holds no activity, and so has no say."""
    values = smooth[::2, ::2, ::2].ravel()
    if not (values > 0).any():
        return 0.0
    return float(np.quantile(values, _TYPICAL_QUANTILE, weights=np.maximum(values, 0), method="inverted_cdf"))
