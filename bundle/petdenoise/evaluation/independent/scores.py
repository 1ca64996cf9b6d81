"""An image's error against the truth, told from a partner with independent noise.

For a result r of the scan a, and a partner b, mean (r − b)² is mean (r − truth)² plus the variance of b's noise.
That variance is mean (b − s)(b − a), for any image s that has none of their difference, such as their smoothed mean.
"""

from dataclasses import dataclass
from math import log10, nan, sqrt
from typing import Self

import numpy as np
from scipy import ndimage

from petdenoise.evaluation.metrics.fidelity import mse
from petdenoise.measures.pairs import NoisyPair
from petdenoise.measures.roi import Labels, Mask
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.scans.scan import Volume

_SMOOTH_MM = 16.0
"""With much less, the smoothed mean keeps its noise. With much more, anatomy makes the estimate less precise."""


@dataclass(frozen=True)
class PartnerScorer:
    """Scores images that were made from `pair.image` alone.

    Attributes:
        mask: The body, where the two show the same uptake.
        input_noise, partner_noise: The variances in it.
    """

    pair: NoisyPair
    mask: Mask
    input_noise: float
    partner_noise: float

    @classmethod
    def of(cls, pair: NoisyPair) -> Self:
        mask = pair.body & pair.steady
        image, partner, smooth = pair.image[mask], pair.partner[mask], blur(pair.mean, pair.spacing, _SMOOTH_MM)[mask]
        partner_noise = float(np.mean((partner - smooth) * (partner - image), dtype=np.float64))
        return cls(pair, mask, mse(image, partner) - partner_noise, partner_noise)

    def error(self, image: Volume) -> float:
        """The mean squared error against the truth. It is an estimate, so for a perfect image it may be negative."""
        return mse(self.pair.partner[self.mask], image[self.mask]) - self.partner_noise

    def error_if_swapped(self, image: Volume) -> float:
        """The same, if the image was made from the partner."""
        return mse(self.pair.image[self.mask], image[self.mask]) - self.input_noise

    def scores(self, image: Volume, lesions: Labels | None) -> dict[str, float]:
        """The peak of PSNR is the maximum of the pair's mean."""
        error, mean = self.error(image), self.pair.mean[self.mask]
        positive = error if error > 0 else nan
        return {
            "psnr": 10 * log10(float(mean.max()) ** 2 / positive),
            "gain_db": 10 * log10(self.input_noise / positive),
            "mse": error,
            "rmse": sqrt(positive),
            "mean_bias_percent": 100 * (float(image[self.mask].sum(dtype=np.float64) / mean.sum(dtype=np.float64)) - 1),
            "lesion_bias_percent": nan if lesions is None else self._lesion_bias(image, lesions),
        }

    def _lesion_bias(self, image: Volume, lesions: Labels) -> float:
        """The mean over lesions of the change in their mean, against the pair's mean. Means are unbiased by noise."""
        labels = np.where(self.pair.steady, lesions, 0)
        numbers = np.unique(labels[labels > 0])
        found, expected = (np.array(ndimage.mean(each, labels, numbers)) for each in (image, self.pair.mean))
        return float(100 * (np.mean(found[expected > 0] / expected[expected > 0]) - 1)) if (expected > 0).any() else nan
