"""The measures of the Ultra-low Dose PET Imaging Challenge (UDPET). docs/measures.md gives their source."""

import numpy as np
from skimage.metrics import structural_similarity

from petdenoise.evaluation.metrics.fidelity import SSIM_WINDOW, mse
from petdenoise.measures.statistics import NAN
from petdenoise.scans.scan import Volume

# The challenge gives no range, so the old scikit-image that it uses takes that of floats, from −1 to 1.
_SSIM_RANGE = 2.0
_SLAB_SLICES = 48


def global_metrics(reference: Volume, test: Volume) -> dict[str, float]:
    """Over the whole field of view, air included."""
    error, peak = np.sqrt(mse(reference, test)), np.float64(reference.max())
    with np.errstate(divide="ignore", invalid="ignore"):
        return {
            "nrmse": float(error / (peak - reference.min())),
            "psnr": float(20 * np.log10(peak / error)),
            "ssim": _ssim(reference, test),
        }


def local_errors(reference: Volume, test: Volume) -> dict[str, float]:
    """Absolute percentage errors, from the voxels of one region.

    Total lesion metabolism is the mean times the region's volume, so it has the mean's error.
    """
    mean, hottest = (
        100 * abs(float(measure(test)) / expected - 1) if (expected := float(measure(reference))) else NAN
        for measure in (np.mean, np.max)
    )
    return {"suv_mean_error": mean, "suv_max_error": hottest, "tlm_error": mean}


def _ssim(reference: Volume, test: Volume) -> float:
    """Each image over its own maximum. Overlapping slabs give the whole volume's value in little memory."""
    peaks, margin = (reference.max(), test.max()), SSIM_WINDOW - 1
    total = 0.0
    for start in range(0, len(reference) - margin, _SLAB_SLICES):
        slab = slice(start, start + _SLAB_SLICES + margin)
        expected, found = reference[slab] / peaks[0], test[slab] / peaks[1]
        total += (len(found) - margin) * structural_similarity(expected, found, data_range=_SSIM_RANGE)
    return float(total / (len(reference) - margin))
