"""The shared result: what all frames together say of each one."""

import numpy as np

from petdenoise.denoising.joint.components import Components
from petdenoise.denoising.joint.fitting import fit_components, fitted
from petdenoise.denoising.joint.grids import CELL, new_array, weighted_sum
from petdenoise.denoising.joint.guides import Guides
from petdenoise.denoising.joint.motion import Motion
from petdenoise.measures.blocks import binned
from petdenoise.scans.scan import Volume


class Shared:
    """Each component fitted to the guides.

    Attributes:
        bins: Each frame on bins, where the patient lay in it. NaN where the others saw nothing of that.
            It takes over the memory of the aligned frames.
    """

    def __init__(self, aligned: Volume, over_time: Components, guides: Guides, motion: Motion, bin_: list[int]) -> None:
        self._images, self._motion, self._bin, self._synthesis = guides.images, motion, bin_, over_time.synthesis
        components, coarse = new_array((len(over_time.analysis), *aligned.shape[1:])), binned(guides.images, bin_)
        np.matmul(over_time.analysis, aligned.reshape(len(aligned), -1), out=components.reshape(len(components), -1))
        self._weights, self.bins = fit_components(components, coarse, guides.variance), aligned
        for component, weights in zip(components, self._weights, strict=True):
            component[:] = fitted(weights, coarse, CELL)
        for number, shares in enumerate(self._synthesis):
            self.bins[number] = motion.placed(number, weighted_sum(shares, components), bin_)

    def voxels(self, number: int) -> Volume:
        """One frame at full resolution."""
        weights = weighted_sum(self._synthesis[number], self._weights)
        return self._motion.placed(number, fitted(weights, self._images, np.multiply(self._bin, CELL).tolist()))
