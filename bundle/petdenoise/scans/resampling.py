"""One scan on another's grid."""

from typing import Literal

import numpy as np

from petdenoise.scans.scan import Scan


def same_grid(one: Scan, other: Scan) -> bool:
    """Whether the voxels of both lie at the same patient coordinates, within a hundredth of a voxel."""
    shape = one.voxels.shape[-3:]
    apart = np.abs(one.affine - other.affine)[:3] @ (*shape, 1)
    return shape == other.voxels.shape[-3:] and bool(apart.max() < 0.01 * one.spacing.min())


def resample(scan: Scan, onto: Scan, *, interpolation: Literal["linear", "nearest"] = "linear") -> Scan:
    """`scan` at the patient coordinates of the voxels of `onto`; zero where it has none.

    The result keeps the units but not the headers, unless the grids are the same. Convert to SUV first.
    """
    if same_grid(scan, onto):
        return scan
    import SimpleITK as sitk

    from petdenoise.scans.itk_files import itk_geometry, itk_image

    shape = onto.voxels.shape[-3:]
    method = sitk.sitkLinear if interpolation == "linear" else sitk.sitkNearestNeighbor
    frames = np.empty((len(scan.frames), *shape), np.float32)
    for frame, result in zip(scan.frames, frames, strict=True):
        image = itk_image(np.asarray(frame, np.float32), scan.affine)
        moved = sitk.Resample(image, shape[::-1], sitk.Transform(), method, *itk_geometry(onto.affine))
        result[:] = sitk.GetArrayViewFromImage(moved)
    return Scan(frames.reshape(*scan.voxels.shape[:-3], *shape), onto.affine, scan.units, derivation=scan.derivation)
