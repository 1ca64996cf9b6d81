"""False foci in patients who have no lesion."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage, stats

from petdenoise.evaluation.safety.candidate import Method
from petdenoise.evaluation.safety.criteria import Row
from petdenoise.evaluation.safety.subjects import Subject
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.scans.scan import Volume

LENGTH_MM = 110.0
MOST_BY_DOSE = {1.0: 0.3, 0.25: 0.3, 0.08: 1.0, 0.02: 1.0}

_SMOOTHING_MM, _LEAST_CONTRAST, _LEAST_SD = 5.0, 0.25, 7.0
# Tissue is flat where its highest and lowest value within this distance differ by less than this factor.
_FLAT_MM, _FLAT_RATIO = 6.0, 1.3


def count_false_foci(image: Volume, subject: Subject) -> int:
    return len(false_peaks(image, subject))


def false_peaks(image: Volume, subject: Subject) -> np.ndarray:
    """Peaks in flat tissue that, smoothed by 5 mm, are 25% above it and 7 robust SD above the image's own texture."""
    smooth, truth = (blur(volume, subject.spacing, _SMOOTHING_MM) for volume in (image, subject.truth))
    reach = [2 * round(_FLAT_MM / size) + 1 for size in subject.spacing]
    flat = subject.body & (ndimage.maximum_filter(truth, reach) < _FLAT_RATIO * ndimage.minimum_filter(truth, reach))
    excess = smooth / np.maximum(truth, 1e-6) - 1
    least = max(_LEAST_CONTRAST, _LEAST_SD * stats.median_abs_deviation(excess[flat], scale="normal"))
    return np.argwhere(flat & (excess > least) & (smooth == ndimage.maximum_filter(smooth, reach)))


def false_foci(method: Method, subjects: Sequence[Subject], anatomy: str) -> list[Row]:
    return [
        Row(
            f"False foci in 11 cm of {anatomy}, {dose:.0%} dose",
            float(np.mean([count_false_foci(s.denoised(s.scans[dose], method), s) for s in subjects])),
            most=MOST_BY_DOSE[dose],
        )
        for dose in subjects[0].scans
    ]
