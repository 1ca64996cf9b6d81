"""An outline's uptake in the original and in the result, with what counting noise leaves in doubt."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy import ndimage, special

from petdenoise.denoising.noise_map import Band
from petdenoise.evidence.outlines import ISOCONTOUR, Outline
from petdenoise.evidence.rules import Comparison
from petdenoise.measures.noise import Z_95
from petdenoise.measures.roi import Mask, indices_of
from petdenoise.measures.uptake import PEAK_SPHERE_MM, sphere_means
from petdenoise.scans.geometry.boxes import grow_box, relative_to
from petdenoise.scans.scan import Volume

Measure = Literal["max", "peak", "mean", "volume_ml"]

NOTABLE = 0.1
"""A larger change is a finding."""

# A lesion's 41% volume may reach this far beyond its outline.
_MARGIN_MM = PEAK_SPHERE_MM / 2
# Each such volume adds a rival for the hottest voxel.
_VOXELS_ML = 0.1
# A place is a rival for the highest 1 mL mean within so many standard deviations of the top. Their number is the
# millilitres of such places to this power, as a larger top is a flatter one too. Both were fitted to simulated scans.
_COMPETES, _RIVALS_POWER = 2.0, 1.5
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


def measure_outline(outline: Outline, comparison: Comparison, factor: float, is_raw: bool) -> Uptakes:
    """`factor` turns the images' values into those to report. Only a raw original shows its counting noise."""

    def noise_at(band: Band, level: float, voxel: tuple[int, ...]) -> float:
        return factor * comparison.noise_at(band, level / factor, voxel)

    spacing = comparison.spacing
    box, voxel_ml = grow_box(outline.box, spacing, _MARGIN_MM), math.prod(spacing) / 1000
    images = [image[box] * np.float32(factor) for image in (comparison.raw, comparison.denoised)]
    inside = np.zeros(images[0].shape, bool)
    inside[relative_to(outline.box, box)] = outline.mask
    reach = [2 * math.ceil(_MARGIN_MM / size - 0.5) + 1 for size in spacing]
    searched = ndimage.maximum_filter(inside, reach) if outline.is_lesion else inside
    places, means = indices_of(inside, box), [sphere_means(image, spacing)[inside] for image in images]
    at = int(means[0].argmax())
    voxel = tuple(places[at].tolist())

    # Taking the map at the original's top allows for noise's long tail.
    sd = noise_at("millilitre", float(means[0][at]), voxel)
    # The highest of many noisy values lies above the truth. The result shows best how many there are.
    rivals = (np.count_nonzero(means[1] >= means[1].max() - _COMPETES * sd) * voxel_ml) ** _RIVALS_POWER
    original, denoised = (
        Values(
            max=float(image[inside].max()),
            peak=float(spheres.max()),
            peak_sd=interval_reach(float(spheres.max() - means[0][at]), sd, rivals) / Z_95 if is_raw else math.nan,
            mean=float(image[inside].mean(dtype=np.float64)),
            volume_ml=_isocontour(image, inside, searched) * voxel_ml,
        )
        for image, spheres in zip(images, means, strict=True)
    )

    volume_ml, voxel_sd = len(places) * voxel_ml, noise_at("voxel", original.max, voxel)
    mean_sd = min(
        noise_at("millilitre", original.mean, voxel) * math.sqrt(2 / min(volume_ml + 1, 2 * volume_ml)), voxel_sd
    )
    explained: dict[Measure, float] = {
        "max": _highest(volume_ml / max(_VOXELS_ML, voxel_ml)) * voxel_sd,
        "peak": _highest(volume_ml**_RIVALS_POWER) * sd,
        "mean": _highest(1) * mean_sd,
    }
    pairs = {measure: (getattr(original, measure), getattr(denoised, measure)) for measure in explained}
    changes = [Change(name, old, new, abs(new - old) <= explained[name]) for name, (old, new) in pairs.items()]
    if outline.is_lesion:
        # The volume's threshold follows the maximum, so the two have one cause.
        changes.append(
            Change("volume_ml", original.volume_ml, denoised.volume_ml, all(each.by_noise for each in changes))
        )
    else:
        voxel = tuple(places[np.square((places - places.mean(axis=0)) * spacing).sum(axis=1).argmin()].tolist())
    return Uptakes(original, denoised, voxel, changes)


def interval_reach(change: float, sd: float, rivals: float) -> float:
    """Half the width of the interval about a peak that holds 95% of the true values which the original allows.

    The original's peak errs as the highest of `rivals` normal values does, so by less than e with the chance
    Φ(e / sd)^rivals. The result's errs by that and its `change`. So this holds for any model, whatever its bias.
    """
    if not sd:
        return abs(change)
    reaches = np.maximum(abs(change) + sd * np.linspace(-8, 8, 321), 0)
    above, below = (special.ndtr((limits - change) / sd) ** max(rivals, 1) for limits in (reaches, -reaches))
    return float(np.interp(0.95, above - below, reaches))


def _highest(count: float) -> float:
    """In standard deviations, how far from their mean the highest of so many normal values may lie."""
    return float(special.ndtri(max(_EXPLAINED ** (1 / max(count, 1)), (1 + _EXPLAINED) / 2)))


def _isocontour(image: Volume, inside: Mask, searched: Mask) -> int:
    """How many voxels of `searched` join the hottest one `inside` at 41% of its value or more."""
    hottest = np.unravel_index(np.where(inside, image, -np.inf).argmax(), image.shape)
    parts, _ = ndimage.label(searched & (image >= min(ISOCONTOUR * image[hottest], image[hottest])), np.ones((3, 3, 3)))
    return int(np.count_nonzero(parts == parts[hottest]))
