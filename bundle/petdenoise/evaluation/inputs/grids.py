"""The grids that can be evaluated."""

from petdenoise.errors import InputError
from petdenoise.scans import ScanFiles
from petdenoise.scans.geometry.orientation import axial_geometry
from petdenoise.scans.scan import Affine

FEWEST_VOXELS = 8
# On a finer grid, the sphere of SUVpeak alone would take gigabytes.
FINEST_VOXEL_MM = 0.1


class HasFramesError(InputError):
    """`evaluation.dynamic` takes such scans."""


def require_volume(scan: ScanFiles) -> None:
    if len(scan.shape) > 3:
        raise HasFramesError(scan.path, "is dynamic or gated", "Give one frame, or the frames' sum")
    if min(scan.shape) < FEWEST_VOXELS:
        raise InputError(scan.path, f"is under {FEWEST_VOXELS} voxels thick", "Give a whole 3D scan")


def axial_affine_of(scan: ScanFiles) -> Affine:
    """The affine that the scan has in axial order."""
    require_volume(scan)
    return axial_geometry(scan.shape, scan.affine)[1]
