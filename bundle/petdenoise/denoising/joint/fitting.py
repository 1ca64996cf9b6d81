"""Each component as a local mixture of the guides: a guided filter with several guides, in two window sizes.

The guides say where the edges are. How much uptake lies on each side comes from the component's own counts.
"""

from collections.abc import Sequence

import numpy as np

from petdenoise.denoising.joint.grids import CELL, Interpolation, slabs
from petdenoise.measures.blocks import binned, box_mean
from petdenoise.scans.scan import Volume
from petdenoise.threads import in_threads

# In bins. A window is three blocks wide.
_WIDE_BLOCK = (4, 4, 4)
# Contrast in the guides is used in half when its variance in the window is this share of the noise's.
_RIDGE = 0.4
_TINY = np.float32(1e-6)


def fit_components(components: Volume, images: Volume, variance: Volume) -> Volume:
    """For each component, image and cell, a weight. All volumes are binned.

    Args:
        images: The guides, and last the share of each bin that is not masked. That stands for the fit's constant.
        variance: Of the noise, which is about the same in each component.
    """
    guides, measured = images[:-1], images[-1]
    wide, narrow = (_Windows(guides, measured, _RIDGE * variance, block) for block in (_WIDE_BLOCK, CELL))
    to_bins = Interpolation(CELL, measured.shape)
    to_cells = Interpolation(np.floor_divide(_WIDE_BLOCK, CELL).tolist(), binned(measured, CELL).shape)

    def fit(component: Volume) -> Volume:
        overall = np.vdot(component, guides[0]) / (np.vdot(guides[0], guides[0]) + _TINY)
        weights = to_cells(wide.fit(component - overall * guides[0], with_mean=True))
        weights[0] += overall
        # A narrow window's own mean would be mostly noise, so only its contrasts are fitted.
        return weights + narrow.fit(component - (to_bins(weights) * images).sum(axis=0), with_mean=False)

    return np.stack(in_threads(fit, components))


def fitted(weights: Volume, images: Volume, cell: Sequence[int]) -> Volume:
    """The volume that one set of weights gives. A cell holds `cell` of the images' voxels."""
    result, from_cells = np.empty_like(images[0]), Interpolation(cell, images.shape[1:])

    def mix(slab: slice) -> None:
        np.einsum("i...,i...->...", from_cells(weights, slab), images[:, slab], out=result[slab])

    in_threads(mix, slabs(result.shape))
    return result


class _Windows:
    """Regression on the guides, in a window about each block.

    Contrast of variance v is used by the share v² / (v² + r²), for a ridge r. The usual v / (v + r) would let more
    of the guides' own noise through, and take more from faint structures such as ribs.
    """

    def __init__(self, guides: Volume, measured: Volume, ridge: Volume, block: tuple[int, int, int]) -> None:
        self._guides, self._measured, self._block = guides, measured, block
        self._share = self._mean(measured * measured) + _TINY
        self._means = np.stack([self._mean(guide * measured) for guide in guides]) / self._share
        products = np.empty((*self._share.shape, len(guides), len(guides)), np.float32)
        for one, other in zip(*np.triu_indices(len(guides)), strict=True):
            centred = self._mean(guides[one] * guides[other]) - self._share * self._means[one] * self._means[other]
            products[..., one, other] = products[..., other, one] = centred
        # Single precision loses about a millionth of the mean square.
        squares = np.trace(products, axis1=-2, axis2=-1) + np.square(self._means).sum(axis=0)
        least = (self._mean(ridge) + 10 * _TINY * squares + _TINY**2)[..., np.newaxis, np.newaxis]
        ratios = products.astype(np.float64) / least
        self._inverse = (np.linalg.solve(ratios @ ratios + np.eye(len(guides)), ratios) / least).astype(np.float32)

    def fit(self, volume: Volume, with_mean: bool) -> Volume:
        """The weights of the guides and of the constant, each averaged over the windows that hold a block."""
        total = self._mean(volume * self._measured)
        products = np.stack([self._mean(volume * guide) for guide in self._guides]) - self._means * total
        slopes = np.einsum("...ij,j...->i...", self._inverse, products)
        constant = with_mean * total / self._share - (slopes * self._means).sum(axis=0)
        return np.stack([box_mean(each * self._share) for each in (*slopes, constant)]) / box_mean(self._share)

    def _mean(self, volume: Volume) -> Volume:
        return box_mean(binned(volume, self._block))
