"""Regions of interest: the patient's outline, boxes, and spheres that are measured in millimetres."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from petdenoise.measures.body import tissue_level
from petdenoise.scans.geometry.boxes import Box
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.scans.scan import Spacing, Volume

Mask = NDArray[np.bool_]
Labels = NDArray[np.integer]


def body_mask(voxels: Volume, spacing: Spacing) -> Mask:
    """The outline of each axial slice's uptake, with its holes filled."""
    smoothed = blur(voxels, spacing, 8.0)
    inside = smoothed > 0.2 * tissue_level(smoothed[::2, ::2, ::2])
    return np.stack([ndimage.binary_fill_holes(plane) for plane in inside])


def bounding_box(mask: Mask) -> Box:
    """The smallest box that holds the mask; the whole array if the mask is empty."""
    boxes = ndimage.find_objects(mask.view(np.uint8))
    return boxes[0] if boxes else tuple(slice(0, size) for size in mask.shape)


def ball(
    centre: ArrayLike, diameter_mm: float, spacing: ArrayLike, shape: tuple[int, ...]
) -> tuple[Box, NDArray[np.float64]]:
    """A sphere (a disc in 2D) about a voxel position: its box, and the share of each voxel that lies inside."""
    centre, spacing = np.asarray(centre, float), np.asarray(spacing, float)
    reach = diameter_mm / 2 / spacing
    first = np.clip(np.floor(centre - reach + 0.5).astype(int), 0, shape)
    last = np.clip(np.floor(centre + reach + 1.5).astype(int), 0, shape)
    parts = np.maximum(3, np.ceil(12 / reach)).astype(int)
    offsets = [
        ((np.arange(start * count, stop * count) + 0.5) / count - 0.5 - middle) * step
        for start, stop, count, middle, step in zip(first, last, parts, centre, spacing, strict=True)
    ]
    inside = np.asarray(sum(axis**2 for axis in np.ix_(*offsets)) <= (diameter_mm / 2) ** 2)
    by_voxel = inside.reshape(np.column_stack([last - first, parts]).ravel())
    return tuple(map(slice, first, last)), by_voxel.mean(axis=tuple(range(1, by_voxel.ndim, 2)))


def ball_mean(voxels: Volume, centre: ArrayLike, diameter_mm: float, spacing: ArrayLike) -> float:
    """The mean in a sphere or disc, with voxels on its edge counted by their share."""
    box, shares = ball(centre, diameter_mm, spacing, voxels.shape)
    return float(np.average(voxels[box], weights=shares))


def sphere_diameter_mm(volume_ml: float) -> float:
    """The diameter of the sphere with this volume."""
    return float((6000 * volume_ml / np.pi) ** (1 / 3))
