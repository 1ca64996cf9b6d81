"""Uptake in lesions and in the liver. Values keep the image's units: they are SUV if it is."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from petdenoise.measures.roi import Labels, Mask, ball, bounding_box, sphere_diameter_mm
from petdenoise.scans.geometry.boxes import Box, grow_box, relative_to, shape_of
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.scans.scan import Spacing, Volume

PEAK_SPHERE_MM = sphere_diameter_mm(1.0)
LIVER_SPHERE_MM = 30.0
SURROUND_MM = (6.0, 14.0)


@dataclass(frozen=True, kw_only=True)
class Uptake:
    """One lesion in one image.

    Attributes:
        max: The hottest voxel in the outline.
        peak: The highest mean of a 1 mL sphere centred in the outline.
        mean: The mean in the outline.
        volume_ml: Metabolic volume: what lies in or within 6 mm of the outline, is joined to the hottest
            voxel, and exceeds the level halfway from the background to it.
        total: Total lesion uptake: the mean in the metabolic volume × its millilitres.
        background: The median between 6 and 14 mm outside the outline.
    """

    max: float
    peak: float
    mean: float
    volume_ml: float
    total: float
    background: float


class UptakeMeter:
    """Measures any image of a grid inside one outline, which is a mask in the box `place` and must not be empty.

    Attributes:
        box: The outline's, with room for its surround. The masks lie in it.
        surround: Where the background is taken.
    """

    def __init__(self, place: Box, mask: Mask, spacing: Spacing, shape: tuple[int, ...]) -> None:
        grown, self._spacing = grow_box(place, spacing, SURROUND_MM[1]), spacing
        self.box = tuple(slice(side.start, min(side.stop, size)) for side, size in zip(grown, shape, strict=True))
        self.outline = np.zeros(shape_of(self.box), bool)
        self.outline[relative_to(place, self.box)] = mask
        outside_mm = ndimage.distance_transform_edt(~self.outline, sampling=spacing)
        self._near = outside_mm <= SURROUND_MM[0]
        self.surround = ~self._near & (outside_mm <= SURROUND_MM[1])
        self._spheres = grow_box(bounding_box(self.outline), spacing, PEAK_SPHERE_MM / 2)

    def __call__(self, voxels: Volume) -> Uptake:
        voxels, outline = voxels[self.box], self.outline
        background = float(np.median(voxels[self.surround])) if self.surround.any() else 0.0
        hottest = ndimage.maximum_position(voxels, outline)
        level = min(float(voxels[hottest]), (float(voxels[hottest]) + background) / 2)
        parts, _ = ndimage.label((voxels >= level) & self._near)
        metabolic, voxel_ml = voxels[parts == parts[hottest]], float(np.prod(self._spacing)) / 1000
        return Uptake(
            max=float(voxels[hottest]),
            peak=float(sphere_means(voxels[self._spheres], self._spacing)[outline[self._spheres]].max()),
            mean=float(voxels[outline].mean(dtype=np.float64)),
            volume_ml=metabolic.size * voxel_ml,
            total=float(metabolic.sum(dtype=np.float64)) * voxel_ml,
            background=background,
        )


def measure_uptake(voxels: Volume, outline: Mask, spacing: Spacing) -> Uptake:
    """Measure inside an outline, which must not be empty."""
    box = bounding_box(outline)
    return UptakeMeter(box, outline[box], spacing, voxels.shape)(voxels)


def lesion_meters(lesions: Labels, spacing: Spacing) -> dict[int, UptakeMeter]:
    """One for each label of a lesion map."""
    boxes = enumerate(ndimage.find_objects(lesions), start=1)
    return {label: UptakeMeter(box, lesions[box] == label, spacing, lesions.shape) for label, box in boxes if box}


def lesion_uptakes(voxels: Volume, lesions: Labels, spacing: Spacing) -> dict[int, Uptake]:
    """The uptake of each label of a lesion map."""
    return {label: meter(voxels) for label, meter in lesion_meters(lesions, spacing).items()}


def liver_sphere(reference: Volume, liver: Mask, spacing: Spacing) -> Mask:
    """The 3 cm sphere, as in Loft 2023, that lies deepest in the liver and away from anything hot or cold."""
    box = grow_box(bounding_box(liver), spacing, 1.0)
    smoothed = blur(reference[box], spacing, 12.0)
    usual = np.median(smoothed[liver[box]])
    plain = liver[box] & (np.abs(smoothed - usual) <= 0.3 * usual)
    depth = ndimage.distance_transform_edt(np.pad(plain, 1), sampling=spacing)[1:-1, 1:-1, 1:-1]
    around, shares = ball(ndimage.maximum_position(depth), LIVER_SPHERE_MM, spacing, depth.shape)
    sphere = np.zeros_like(liver)
    sphere[box][around] = shares >= 0.5
    return sphere & liver


def sphere_means(voxels: Volume, spacing: Spacing) -> NDArray[np.float64]:
    """The mean of the 1 mL sphere about each voxel. At the image's edge, it is over the part that is inside."""
    kernel = _peak_sphere(tuple(spacing))
    # scipy.signal would do this in one call, but takes longer to import than a report takes to measure.
    size = [
        fft.next_fast_len(length + width, real=True) for length, width in zip(voxels.shape, kernel.shape, strict=True)
    ]
    middle = tuple(
        slice(width // 2, width // 2 + length) for length, width in zip(voxels.shape, kernel.shape, strict=True)
    )
    sums, shares = fft.irfftn(fft.rfftn(voxels, size) * fft.rfftn(kernel, size), size)[middle], kernel
    for length, width in zip(voxels.shape, kernel.shape, strict=True):
        reached = np.add.outer(np.arange(width) - width // 2, np.arange(length))
        shares = np.tensordot(shares, (reached >= 0) & (reached < length), (0, 0))
    return np.asarray(sums / shares)


@lru_cache
def _peak_sphere(spacing: Spacing) -> NDArray[np.float64]:
    reach = np.ceil(PEAK_SPHERE_MM / 2 / np.asarray(spacing) - 0.5).astype(int)
    return ball(reach, PEAK_SPHERE_MM, spacing, tuple(2 * reach + 1))[1]
