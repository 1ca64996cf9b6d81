"""Lesions of known size and contrast, in phantoms and in real scans."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial.transform import Rotation

from petdenoise.errors import InputError
from petdenoise.measures.blocks import smoothed
from petdenoise.measures.body import tissue_level
from petdenoise.scans.geometry.boxes import Box
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.scans.scan import Volume
from petdenoise.simulation.fields import Shape, Triple, coordinates, log_uniform, random_field
from petdenoise.simulation.phantom import Labels, Phantom

GAP_MM = 22.0


@dataclass(frozen=True, kw_only=True)
class LesionKind:
    """What to draw lesions from. Ranges are sampled evenly in the logarithm.

    Attributes:
        diameter_mm: Of the sphere with the same volume.
        contrast: Uptake in the lesion over that around it, before any blur. Under 1, it is cold.
        irregularity: 0 gives spheres; 1 gives elongated, lobed shapes.
    """

    diameter_mm: tuple[float, float] = (7.0, 16.0)
    contrast: tuple[float, float] = (3.0, 6.0)
    irregularity: float = 0.3

    def __post_init__(self) -> None:
        for name, (least, most), lowest, highest in (
            ("diameter", self.diameter_mm, 2, 100),
            ("contrast", self.contrast, 0.01, 100),
        ):
            if not lowest <= least <= most <= highest:
                raise InputError(name, f"is {least} to {most}", f"Give a rising range within {lowest} to {highest}")


def lesion_shape(rng: np.random.Generator, diameter_mm: float, spacing: Triple, irregularity: float) -> Volume:
    """The share of each voxel that a lesion fills, in a small array with the lesion near its middle.

    The shares add up to the sphere's volume, so those of an irregular lesion may pass 1.
    """
    stretch = rng.normal(0, 0.3 * irregularity, 3).clip(-0.5, 0.5)
    radii = diameter_mm / 2 * np.exp(stretch - stretch.mean())
    shape = tuple(2 * int(radii.max() * (1 + 0.4 * irregularity) / size + 1.5) + 1 for size in spacing)
    offsets = np.stack(np.broadcast_arrays(*coordinates(shape, spacing)), axis=-1) - rng.uniform(-0.5, 0.5, 3) * spacing
    distance = np.linalg.norm(offsets @ Rotation.random(rng=rng).as_matrix() / radii, axis=-1)
    if irregularity:
        distance *= np.exp(0.15 * irregularity * random_field(rng, shape, spacing, diameter_mm))
    # A ramp one voxel wide stands for the partly filled voxels; the volume is then set exactly.
    filled = np.clip(0.5 + (1 - distance) * diameter_mm / 2 / np.mean(spacing), 0, 1)
    filled[distance == distance.min()] += 1e-6
    return (filled * (np.pi / 6 * diameter_mm**3 / np.prod(spacing) / filled.sum())).astype(np.float32)


def overlap(shape: Shape, centre: NDArray[np.intp], small: Shape) -> tuple[Box, Box]:
    """Indices into a volume and into a small array that is centred on `centre`, for the part that they share."""
    start = centre - np.array(small) // 2
    first, last = np.maximum(start, 0), np.minimum(start + small, shape)
    return tuple(map(slice, first, last)), tuple(map(slice, first - start, last - start))


def draw_lesions(
    rng: np.random.Generator,
    allowed: NDArray[np.bool_],
    spacing: Triple,
    count: int,
    kind: LesionKind,
    gap_mm: float = GAP_MM,
) -> tuple[Volume, Labels]:
    """Up to `count` lesions, `gap_mm` apart, centred in `allowed`: their excess over the background, and labels."""
    excess, labels = np.zeros(allowed.shape, np.float32), np.zeros(allowed.shape, np.uint16)
    places = np.flatnonzero(allowed)
    placed: list[tuple[NDArray[np.intp], float]] = []
    for place in rng.choice(places, min(50 * count, places.size), replace=False):
        centre, diameter = np.array(np.unravel_index(place, allowed.shape)), log_uniform(rng, *kind.diameter_mm)
        if any(np.linalg.norm((centre - at) * spacing) < gap_mm + (diameter + size) / 2 for at, size in placed):
            continue
        placed.append((centre, diameter))
        filled = lesion_shape(rng, diameter, spacing, kind.irregularity)
        there, part = overlap(allowed.shape, centre, filled.shape)
        excess[there] += (log_uniform(rng, *kind.contrast) - 1) * filled[part]
        labels[there][filled[part] >= filled.max() / 2] = len(placed)
        if len(placed) == count:
            break
    return excess, labels


def interior(mask: NDArray[np.bool_], spacing: Triple, depth_mm: float) -> NDArray[np.bool_]:
    """The voxels of `mask` whose surrounding cube, `depth_mm` to each side, lies wholly in it."""
    size = [2 * round(depth_mm / step) + 1 for step in spacing]
    return np.asarray(ndimage.minimum_filter(mask, size, mode="constant"))


def plain_tissue(voxels: Volume, spacing: Triple) -> NDArray[np.bool_]:
    """Tissue that is neither very hot nor near an edge, where a lesion is not confused with anatomy."""
    fine, coarse = blur(voxels, spacing, 14.0), blur(voxels, spacing, 30.0)
    level = tissue_level(coarse)
    return interior((coarse > 0.5 * level) & (coarse < 5 * level) & (abs(fine - coarse) < 0.25 * coarse), spacing, 8.0)


def with_lesions(
    phantom: Phantom,
    rng: np.random.Generator,
    count: int,
    kind: LesionKind,
    hosts: tuple[str, ...],
    gap_mm: float = GAP_MM,
) -> Phantom:
    """The phantom with lesions inside the named regions, about as many in each."""
    allowed = np.zeros(phantom.regions.shape, bool)
    for host in hosts:
        places = np.flatnonzero(interior(phantom.mask(host), phantom.spacing, 8.0))
        allowed.flat[rng.choice(places, min(places.size, 25 * count), replace=False)] = True
    excess, labels = draw_lesions(rng, allowed, phantom.spacing, count, kind, gap_mm)
    return replace(phantom, activity=phantom.activity * np.maximum(1 + excess, 0), lesions=labels)


def insert_lesions(
    voxels: Volume,
    spacing: Triple,
    rng: np.random.Generator,
    count: int,
    kind: LesionKind,
    allowed: NDArray[np.bool_],
    resolution_mm: float = 6.5,
) -> tuple[Volume, Labels]:
    """Add lesions to a reconstructed scan, blurred to its resolution. They bring no noise of their own."""
    excess, labels = draw_lesions(rng, allowed, spacing, count, kind)
    return voxels + smoothed(excess * np.maximum(smoothed(voxels, spacing, 25.0), 0), spacing, resolution_mm), labels
