"""The shared result: what all frames together say of each one."""

import numpy as np

from petdenoise.denoising.joint.components import Components
from petdenoise.denoising.joint.fitting import fit_components, fitted
from petdenoise.denoising.joint.grids import CELL, Interpolation, new_array, regional, smoothed, weighted_sum
from petdenoise.denoising.joint.guides import Guides
from petdenoise.denoising.joint.motion import Motion
from petdenoise.measures.blocks import binned
from petdenoise.measures.body import tissue_level
from petdenoise.measures.noise import MEDIAN_ABS_NORMAL
from petdenoise.scans.scan import Volume

# Only components with this many times the variance of noise get detail back.
_STRONG = 3.0
# Detail comes back from this many times the noise's variance. Fewer frames share its noise, so they need more.
_OVER_NOISE, _FEW_FRAMES = 0.4, 6.0
# In tissue levels: what is added to the uptake under the root that evens out the noise, and where the body begins.
_AIR, _INSIDE = 0.1, 0.4
_TINY = np.float32(1e-12)


class Shared:
    """Each component fitted to the guides. It takes over their memory."""

    def __init__(self, aligned: Volume, over_time: Components, guides: Guides, motion: Motion, bin_: list[int]) -> None:
        self._images, self._motion, self._bin, self._synthesis = guides.images, motion, bin_, over_time.synthesis
        self._from_bins = Interpolation(bin_, self._images.shape[1:])
        self._rests = new_array((len(over_time.analysis), *aligned.shape[1:]))
        np.matmul(over_time.analysis, aligned.reshape(len(aligned), -1), out=self._rests.reshape(len(self._rests), -1))
        self._weights = fit_components(self._rests, binned(self._images, bin_), guides.first_raw)
        # After the fit, which would take grain for anatomy.
        self._images *= 1 + guides.grain
        coarse, self._components = binned(self._images, bin_), new_array(self._rests.shape)
        for number, variance in enumerate(over_time.variances):
            fit = fitted(self._weights[number], coarse, CELL)
            least = _OVER_NOISE + _FEW_FRAMES / len(aligned)
            self._rests[number] = _detail(self._rests[number] - fit, coarse[0], least) if variance > _STRONG else 0
            self._components[number] = fit + self._rests[number]

    def bins(self, number: int) -> Volume:
        """A frame on bins, where the patient lay in it. NaN where the others saw nothing of that."""
        return self._motion.placed(number, weighted_sum(self._synthesis[number], self._components), self._bin)

    def voxels(self, number: int) -> Volume:
        """The same at full resolution."""
        weights, rest = (weighted_sum(self._synthesis[number], each) for each in (self._weights, self._rests))
        frame = fitted(weights, self._images, np.multiply(self._bin, CELL).tolist())
        frame += self._from_bins(rest)
        return self._motion.placed(number, frame)


def _detail(rest: Volume, total: Volume, least: float) -> Volume:
    """Wiener's share of what a fit lacks. A network flattens faint, thin structures, such as ribs, in every guide."""
    tissue, smooth = tissue_level(total), smoothed(rest)
    root = np.sqrt(np.maximum(total, 0) + np.float32(_AIR * tissue) + _TINY)
    # The finest detail is nearly all noise, so it tells how the noise varies from place to place.
    power = np.square(smooth / (root * regional(np.abs(rest - smooth) / root) + _TINY))
    noise = np.median(power[total >= min(_INSIDE * tissue, total.max())]) / MEDIAN_ABS_NORMAL**2
    shares = np.maximum(1 - np.float32(least * noise) / (smoothed(smoothed(power)) + _TINY), 0)
    return np.asarray(shares * (2 * smooth - smoothed(smooth)))
