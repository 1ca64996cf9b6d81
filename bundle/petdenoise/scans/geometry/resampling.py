"""One scan on another's grid."""

from typing import Literal

import numpy as np

from petdenoise.errors import InputError
from petdenoise.scans.geometry.interpolation import interpolate
from petdenoise.scans.geometry.orientation import axial_geometry
from petdenoise.scans.inventory import ScanFiles
from petdenoise.scans.scan import Affine, Scan, Volume

AIR_HU = -1000.0


def same_grid(one: Scan, other: Scan) -> bool:
    """Whether the voxels of both lie at the same patient coordinates, within a hundredth of a voxel."""
    shape = one.voxels.shape[-3:]
    return shape == other.voxels.shape[-3:] and _apart_mm(shape, one.affine, other.affine) < 0.01 * min(one.spacing)


def require_same_grid(reference: ScanFiles, other: ScanFiles, within_voxels: float = 0.2) -> None:
    """Refuse voxels that lie elsewhere: resampling would smooth one image. The order of axes may differ."""
    (shape, affine), (other_shape, other_affine) = (
        axial_geometry(scan.shape[-3:], scan.affine) for scan in (reference, other)
    )
    if shape != other_shape:
        sizes = [" × ".join(map(str, size[::-1])) for size in (other_shape, shape)]
        difference = f"{sizes[0]} voxels, not {sizes[1]}"
    elif (apart := _apart_mm(shape, affine, other_affine)) > within_voxels * reference.spacing.min():
        difference = f"the same size, but voxels up to {apart:.1f} mm apart"
    else:
        return
    remedy = "Reconstruct or export both with the same matrix, voxel size and position"
    raise InputError(other.path, f"is on another grid than {reference.path} ({difference})", remedy)


def _apart_mm(shape: tuple[int, ...], one: Affine, other: Affine) -> float:
    """A bound on how far two affines put the same voxel apart."""
    return float((np.abs(one - other)[:3] @ (*np.subtract(shape, 1), 1)).max())


def resample(scan: Scan, onto: Scan, *, interpolation: Literal["linear", "nearest"] = "linear") -> Scan:
    """`scan` at the patient coordinates of the voxels of `onto`; zero where it has none.

    The result keeps the units but not the headers, unless the grids are the same. Convert to SUV first.
    """
    if same_grid(scan, onto):
        return scan
    shape, to_source = onto.voxels.shape[-3:], np.linalg.solve(scan.affine, onto.affine)
    frames = np.empty((len(scan.frames), *shape), np.float32)
    for frame, result in zip(scan.frames, frames, strict=True):
        result[:] = interpolate(np.asarray(frame, np.float32), to_source, shape, linear=interpolation == "linear")
    return Scan(frames.reshape(*scan.voxels.shape[:-3], *shape), onto.affine, scan.units, derivation=scan.derivation)


def empty_value(kind: str) -> float:
    """What an image of this kind, such as `ct` or `t1`, shows where there is nothing. In CT, 0 would be water."""
    return AIR_HU if kind == "ct" else 0.0


def anatomy_on_grid(kind: str, image: Scan, onto: Scan) -> Volume:
    """A CT or MR image at the voxels of `onto`. It is empty wherever it has no value."""
    empty = empty_value(kind)
    if same_grid(image, onto):
        return np.nan_to_num(image.voxels, nan=empty)
    return np.asarray(np.nan_to_num(resample(image.with_voxels(image.voxels - empty), onto).voxels) + empty)
