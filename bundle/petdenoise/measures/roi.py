"""Regions of interest: the patient's outline, boxes, and spheres that are measured in millimetres."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from petdenoise.measures.blocks import finite, smoothed
from petdenoise.measures.body import tissue_level
from petdenoise.scans.geometry.boxes import Box, grow_box
from petdenoise.scans.scan import Spacing, Volume
from petdenoise.threads import in_threads

Mask = NDArray[np.bool_]
Labels = NDArray[np.integer]


def body_mask(voxels: Volume, spacing: Spacing) -> Mask:
    """The outline of each axial slice's uptake, with its holes filled."""
    smooth = smoothed(finite(voxels), spacing, 8.0)
    return np.stack(in_threads(ndimage.binary_fill_holes, smooth > 0.2 * tissue_level(smooth[::2, ::2, ::2])))


def corner_of(box: Box) -> list[int]:
    return [side.start for side in box]


def box_about(voxel: Iterable[int], spacing: Spacing, reach_mm: float) -> Box:
    return grow_box(tuple(slice(at, at + 1) for at in voxel), spacing, reach_mm)


def indices_of(mask: Mask | Labels, box: Box = ()) -> NDArray[np.intp]:
    """Those of a mask that lies in `box`, in the whole volume. For a sparse one `np.argwhere` is ten times as slow."""
    indices = np.column_stack(np.unravel_index(np.flatnonzero(mask.astype(bool, copy=False)), mask.shape))
    return indices + corner_of(box) if box else indices


def bounding_box(mask: Mask) -> Box:
    """The smallest box that holds the mask; the whole array if the mask is empty."""
    box: Box = ()
    for axis, size in enumerate(mask.shape):
        found = np.flatnonzero(mask[box].any(axis=tuple(other for other in range(mask.ndim) if other != axis))).tolist()
        box += (slice(found[0], found[-1] + 1) if found else slice(0, size),)
    return box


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


def ball_outline(centre: ArrayLike, diameter_mm: float, spacing: ArrayLike, shape: tuple[int, ...]) -> tuple[Box, Mask]:
    """The same as whole voxels. It is never empty, however small the sphere."""
    box, shares = ball(centre, diameter_mm, spacing, shape)
    return box, shares >= shares.max() / 2


def ball_mean(voxels: Volume, centre: ArrayLike, diameter_mm: float, spacing: ArrayLike) -> float:
    """The mean in a sphere or disc, with voxels on its edge counted by their share."""
    box, shares = ball(centre, diameter_mm, spacing, voxels.shape)
    return float(np.average(voxels[box], weights=shares))


def sphere_diameter_mm(volume_ml: float) -> float:
    """The diameter of the sphere with this volume."""
    return float((6000 * volume_ml / np.pi) ** (1 / 3))
