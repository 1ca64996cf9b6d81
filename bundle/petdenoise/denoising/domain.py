"""Whether a scan is one that the model was trained for."""

import numpy as np
from numpy.typing import NDArray

from petdenoise.denoising.checks import Measures
from petdenoise.denoising.description import Domain
from petdenoise.errors import InputError
from petdenoise.measures.noise import coarse_noise
from petdenoise.scans.geometry.orientation import as_axial
from petdenoise.scans.scan import Affine, Volume, only_finite

# Length, depth and width in millimetres that hold 90% of the activity in a head and neck.
_HEAD_MM = (300.0, 240.0, 210.0)
# A frame is far beyond a model if even at a lesion's size its noise passes the model's limit for voxels, and this.
_MOST_COARSE_NOISE = 0.8


def is_far_too_noisy(frame: Volume, affine: Affine, measures: Measures, domain: Domain) -> bool:
    """Whether a frame holds so few counts that the model would draw its anatomy from noise."""
    if measures.noise <= domain.noise:
        return False
    return coarse_noise(only_finite(frame), affine) > max(domain.noise, _MOST_COARSE_NOISE)


def require_counts(subject: object, volume: Volume, affine: Affine, measures: Measures, domain: Domain) -> None:
    if is_far_too_noisy(volume, affine, measures, domain):
        cause = f"has noise of {measures.noise:.0%}, far beyond the model's {domain.noise:.0%}"
        raise InputError(subject, cause, "Reconstruct it from more counts, or use a model for such scans")


def outside_domain(seen: Measures, spacing: NDArray[np.float64], domain: Domain) -> list[str]:
    """Each way in which a scan, or the sum of its frames, differs from those that the model was trained for."""
    reasons = []
    smallest, largest = domain.voxel_mm
    if spacing.min() < 0.99 * smallest or spacing.max() > 1.01 * largest:
        size = " x ".join(f"{edge:.3g}" for edge in spacing[::-1])
        reasons.append(f"voxels of {size} mm, where it knows {smallest:g} to {largest:g} mm")
    if seen.noise > domain.noise:
        reasons.append(f"noise of {seen.noise:.0%}, where it knows up to {domain.noise:.0%}")
    if domain.anatomy == "brain" and not _fits_a_head(seen):
        reasons.append("more than a head, where it knows only brains")
    return reasons


def _fits_a_head(frame: Measures) -> bool:
    """Whether the middle 90% of the activity along each axis spans no more than a head does."""
    activity, edges = as_axial(np.maximum(frame.regions, 0), frame.affine)
    for axis, (edge, limit) in enumerate(zip(edges, _HEAD_MM, strict=True)):
        running = np.cumsum([0.0, *np.moveaxis(activity, axis, 0).sum(axis=(1, 2))])
        first, last = np.interp(np.multiply((0.05, 0.95), running[-1]), running, np.arange(len(running)))
        if (last - first) * edge > limit:
            return False
    return True
