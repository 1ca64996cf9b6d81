"""Whether a scan is one that the model was trained for."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from petdenoise.denoising.checks import Measures
from petdenoise.denoising.model_info import Domain
from petdenoise.denoising.preprocess import Source
from petdenoise.errors import InputError, plural
from petdenoise.scans.geometry.orientation import as_axial
from petdenoise.scans.protocol import traits_of
from petdenoise.scans.scan import Scan, Traits
from petdenoise.scans.tracers import Tracer

# Length, depth and width in millimetres that hold 90% of the activity in a head and neck.
_HEAD_MM = (300.0, 240.0, 210.0)
# A frame is far beyond a model if even at a lesion's size its noise passes the model's limit for voxels, and this.
_MOST_COARSE_NOISE = 0.8


def is_far_too_noisy(source: Source, domain: Domain) -> bool:
    """Whether a frame holds so few counts that the model would draw its anatomy from noise."""
    # The map reads next to no noise in scattered single counts, so there the plain roughness gives the level.
    level = max(source.roughness / source.noise.typical(), 1)
    return level * source.noise.typical("millilitre") > max(domain.noise, _MOST_COARSE_NOISE)


def require_counts(subject: object, source: Source, domain: Domain) -> None:
    if is_far_too_noisy(source, domain):
        noise = max(source.roughness, source.noise.typical())
        cause = f"has noise of {noise:.0%}, far beyond the model's {domain.noise:.0%}"
        raise InputError(subject, cause, "Reconstruct it from more counts, or use a model for such scans")


def outside_domain(seen: Measures, scan: Scan, domain: Domain) -> list[str]:
    """Each way in which a scan, or the sum of its frames, differs from those that the model was trained for."""
    reasons, spacing, (nuclide, age) = [], scan.spacing, scan.traits or traits_of(scan.source)
    smallest, largest = domain.voxel_mm
    if spacing.min() < 0.99 * smallest or spacing.max() > 1.01 * largest:
        size = " x ".join(f"{edge:.3g}" for edge in spacing[::-1])
        reasons.append(f"voxels of {size} mm, where it knows {smallest:g} to {largest:g} mm")
    if seen.noise > domain.noise:
        reasons.append(f"noise of {seen.noise:.0%}, where it knows up to {domain.noise:.0%}")
    if domain.anatomy == "brain" and not _fits_a_head(seen):
        reasons.append("more than a head, where it knows only brains")
    if nuclide and domain.nuclides is not None and nuclide not in {Tracer(each).nuclide for each in domain.nuclides}:
        reasons.append(f"the nuclide {nuclide}, where it knows {', '.join(domain.nuclides)}")
    if age is not None and age < domain.youngest_years:
        reasons.append(f"an age of {plural(int(age), 'year')}, where it knows from {domain.youngest_years:g} up")
    return reasons


def widened(domain: Domain, scans: Sequence[Traits]) -> Domain:
    """The domain with these scans' nuclides and ages too."""
    nuclides = domain.nuclides and tuple(sorted({*domain.nuclides, *(scan.nuclide for scan in scans)} - {""}))
    ages = [float(int(scan.age_years)) for scan in scans if scan.age_years is not None]
    return replace(domain, nuclides=nuclides, youngest_years=min([domain.youngest_years, *ages]))


def _fits_a_head(frame: Measures) -> bool:
    """Whether the middle 90% of the activity along each axis spans no more than a head does."""
    activity, edges = as_axial(np.maximum(frame.regions, 0), frame.affine)
    for axis, (edge, limit) in enumerate(zip(edges, _HEAD_MM, strict=True)):
        running = np.cumsum([0.0, *np.moveaxis(activity, axis, 0).sum(axis=(1, 2))])
        first, last = np.interp(np.multiply((0.05, 0.95), running[-1]), running, np.arange(len(running)))
        if (last - first) * edge > limit:
            return False
    return True
