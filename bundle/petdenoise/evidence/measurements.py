"""An outline's uptake in the original and in the result, with what counting noise leaves in doubt."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, special

from petdenoise.denoising.noise_map import Band
from petdenoise.evidence.outlines import ISOCONTOUR, Outline
from petdenoise.measures.roi import Mask
from petdenoise.measures.uptake import PEAK_SPHERE_MM, sphere_means
from petdenoise.scans.geometry.boxes import grow_box, relative_to
from petdenoise.scans.scan import Spacing, Volume

Measure = Literal["max", "peak", "mean", "volume_ml"]
NoiseAt = Callable[[Band, float, tuple[int, ...]], float]
"""The original's standard deviation in a band, for an uptake at a voxel."""

Z_95 = 1.96
NOTABLE = 0.1
"""A larger change is a finding."""

# A lesion's 41% volume may reach this far beyond its outline.
_MARGIN_MM = PEAK_SPHERE_MM / 2
# Each such volume adds a rival for the highest 1 mL mean, and for the hottest voxel.
_MEANS_ML, _VOXELS_ML = 0.5, 0.1
# A place is a rival within so many standard deviations of the top, and this share of a change of the peak may be bias.
# Both were fitted to simulated scans.
_COMPETES, _BIAS = 2.0, 0.5
# Noise explains a change that it would cause in more than one scan of a hundred.
_EXPLAINED = 0.99


class Values(NamedTuple):
    """One outline in one image, in SUV if the scan's headers give it.

    Attributes:
        max: The hottest voxel.
        peak: The highest mean of a 1 mL sphere that is centred in the outline.
        peak_sd: Its error from counting noise. `peak` ± 1.96 `peak_sd` is the 95% interval.
        mean: The mean in the outline, which is the same in both images.
        volume_ml: What joins the hottest voxel at 41% of it or more.
    """

    max: float
    peak: float
    peak_sd: float
    mean: float
    volume_ml: float

    @property
    def peak_interval(self) -> tuple[float, float]:
        return max(self.peak - Z_95 * self.peak_sd, min(self.peak, 0.0)), self.peak + Z_95 * self.peak_sd


class Change(NamedTuple):
    """One measure, from the original to the result. `by_noise` is whether the original's noise explains it."""

    measure: Measure
    before: float
    after: float
    by_noise: bool

    @property
    def share(self) -> float:
        return self.after / self.before - 1 if self.before > 0 else math.nan


@dataclass(frozen=True)
class Uptakes:
    """One outline in both images.

    Attributes:
        voxel: Where a lesion's SUVpeak lies in the original, or the middle of any other outline.
        changes: One for each measure.
    """

    original: Values
    denoised: Values
    voxel: tuple[int, ...]
    changes: list[Change]


def measure_outline(raw: Volume, result: Volume, outline: Outline, spacing: Spacing, noise_at: NoiseAt) -> Uptakes:
    box, voxel_ml = grow_box(outline.box, spacing, _MARGIN_MM), math.prod(spacing) / 1000
    images, corner = (raw[box], result[box]), [side.start for side in box]
    inside = np.zeros(images[0].shape, bool)
    inside[relative_to(outline.box, box)] = outline.mask
    reach = [2 * math.ceil(_MARGIN_MM / size - 0.5) + 1 for size in spacing]
    searched = ndimage.maximum_filter(inside, reach) if outline.is_lesion else inside
    places, voxels = np.argwhere(inside), [image[inside] for image in images]
    means = [sphere_means(image, spacing)[inside] for image in images]
    at = int(means[0].argmax())
    voxel = tuple((places[at] + corner).tolist())

    # In even tissue the peak is all noise, and taking the map at its top allows for noise's long tail.
    is_even = outline.kind in ("liver", "blood pool")
    sd = noise_at("millilitre", float(means[0][at] if is_even else (means[0][at] + means[1][at]) / 2), voxel)
    errors = _peak_errors(means[0], means[1], sd, voxel_ml, is_even)
    original, denoised = (
        Values(float(own.max()), float(spheres.max()), error, float(own.mean(dtype=np.float64)), volume * voxel_ml)
        for own, spheres, error, volume in zip(
            voxels, means, errors, (_isocontour(image, inside, searched) for image in images), strict=True
        )
    )

    volume_ml, voxel_sd = len(places) * voxel_ml, noise_at("voxel", original.max, voxel)
    mean_sd = min(
        noise_at("millilitre", original.mean, voxel) * math.sqrt(2 / min(volume_ml + 1, 2 * volume_ml)), voxel_sd
    )
    explained: dict[Measure, float] = {
        "max": _highest(volume_ml / max(_VOXELS_ML, voxel_ml), _EXPLAINED) * voxel_sd,
        "peak": _highest(volume_ml / _MEANS_ML, _EXPLAINED) * sd,
        "mean": _highest(1, _EXPLAINED) * mean_sd,
    }
    pairs = {measure: (getattr(original, measure), getattr(denoised, measure)) for measure in explained}
    changes = [Change(name, old, new, abs(new - old) <= explained[name]) for name, (old, new) in pairs.items()]
    if outline.is_lesion:
        # The volume's threshold follows the maximum, so the two have one cause.
        changes.append(
            Change("volume_ml", original.volume_ml, denoised.volume_ml, all(each.by_noise for each in changes))
        )
    else:
        voxel = tuple(
            (places[np.square((places - places.mean(axis=0)) * spacing).sum(axis=1).argmin()] + corner).tolist()
        )
    return Uptakes(original, denoised, voxel, changes)


def _peak_errors(raw: NDArray, result: NDArray, sd: float, voxel_ml: float, is_even: bool) -> tuple[float, float]:
    """For both images, from their 1 mL means in an outline and the noise map's value there.

    The highest of many noisy values lies above the truth, so a flat top has a wider interval than a sharp one. The
    result shows how flat it is. In even tissue the result's error falls with its noise. In a lesion it does not, and
    denoising may add a bias of its own.
    """
    rivals = np.count_nonzero(is_even | (result >= result.max() - _COMPETES * sd)) * voxel_ml / _MEANS_ML
    error = _highest(rivals, 0.95) * sd / Z_95
    if is_even:
        return error, error * min(float(result.std() / (raw.std() or 1)), 1)
    return error, error + _BIAS * abs(float(result.max() - raw.max())) / Z_95


def _highest(count: float, confidence: float) -> float:
    """In standard deviations, how far from their mean the highest of so many normal values may lie."""
    one_sided = special.ndtri(confidence ** (1 / max(count, 1)))
    return float(max(one_sided, special.ndtri((1 + confidence) / 2)))


def _isocontour(image: Volume, inside: Mask, searched: Mask) -> int:
    """How many voxels of `searched` join the hottest one `inside` at 41% of its value or more."""
    hottest = np.unravel_index(np.where(inside, image, -np.inf).argmax(), image.shape)
    parts, _ = ndimage.label(searched & (image >= min(ISOCONTOUR * image[hottest], image[hottest])), np.ones((3, 3, 3)))
    return int(np.count_nonzero(parts == parts[hottest]))
