"""Whether a scan is one that the model was trained for."""

import numpy as np
from numpy.typing import NDArray

from petdenoise.denoising.checks import Measures
from petdenoise.denoising.model_info import Domain
from petdenoise.denoising.preprocess import Source
from petdenoise.errors import InputError
from petdenoise.scans.geometry.orientation import as_axial

# Length, depth and width in millimetres that hold 90% of the activity in a head and neck.
_HEAD_MM = (300.0, 240.0, 210.0)
# A frame is far beyond a model if even at a lesion's size its noise passes the model's limit for voxels, and this.
_MOST_COARSE_NOISE = 0.8


def is_far_too_noisy(source: Source, domain: Domain) -> bool:
    """Whether a frame holds so few counts that the model would draw its anatomy from noise."""
    # The estimator has seen no scan of scattered single counts, so there the plain roughness gives the level.
    level = max(source.roughness / source.noise.typical(), 1)
    return level * source.noise.typical("millilitre") > max(domain.noise, _MOST_COARSE_NOISE)


def require_counts(subject: object, source: Source, domain: Domain) -> None:
    if is_far_too_noisy(source, domain):
        noise = max(source.roughness, source.noise.typical())
        cause = f"has noise of {noise:.0%}, far beyond the model's {domain.noise:.0%}"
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
