"""Sizes past which a file is refused before its voxels are read."""

import math
from collections.abc import Sequence

import numpy as np

from petdenoise.errors import InputError
from petdenoise.scans.scan import Affine, spacing_of

MAX_EDGE = 8192
MAX_FRAME_VOXELS = 800_000_000
# Twice a long-axis scanner's 440 × 440 × 645 voxels in 69 frames.
MAX_VOXELS = 18_000_000_000
# ITK holds a whole file in memory, beside our copy.
MAX_ITK_VOXELS = 2_000_000_000
# From the finest CT of small animals to far past the thickest slice.
MIN_VOXEL_MM, MAX_VOXEL_MM = 0.01, 100.0
MAX_HEADER_BYTES = 64 * 2**20
# What a compressed file may hold after its last voxel.
MAX_TRAILING_BYTES = 2**20
MAX_ARCHIVE_FILES, MAX_ARCHIVE_BYTES = 500_000, 64 * 10**9
# An archive that unpacks to more than a small one may be this many times its own size. Masks alone pack tighter.
SMALL_ARCHIVE_BYTES, MAX_ARCHIVE_RATIO = 10**9, 100

COPY_AGAIN = "Copy or export it again"


def require_size(subject: object, shape: Sequence[int]) -> None:
    """Refuse a `([frames,] slices, rows, columns)` shape that is empty or past the limits."""
    size = " × ".join(str(edge) for edge in reversed(shape))
    if min(shape) < 1:
        raise InputError(subject, f"claims a size of {size}", COPY_AGAIN)
    if max(shape[-3:]) > MAX_EDGE or math.prod(shape[-3:]) > MAX_FRAME_VOXELS or math.prod(shape) > MAX_VOXELS:
        raise InputError(
            subject,
            f"claims {size} voxels, past the limit of {MAX_EDGE} along an axis, "
            f"{MAX_FRAME_VOXELS:,} in a frame and {MAX_VOXELS:,} in all",
            "If the header is right, crop the scan or split its frames",
        )


def require_geometry(subject: object, affine: Affine, min_voxel_mm: float = MIN_VOXEL_MM) -> None:
    """Refuse an affine that does not span three dimensions, or whose voxels no scanner makes."""
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise InputError(subject, "has no usable voxel size or orientation", "Export it again with its geometry")
    edges = spacing_of(affine)
    # A header in single precision rounds the limits themselves.
    if edges.min() < 0.999 * min_voxel_mm or edges.max() > 1.001 * MAX_VOXEL_MM:
        size = " × ".join(f"{edge:.3g}" for edge in edges[::-1])
        cause = f"claims voxels of {size} mm, outside the limits of {min_voxel_mm:g} to {MAX_VOXEL_MM:g} mm"
        raise InputError(subject, cause, "Correct the voxel size, or its unit, in the header")


def expands_too_far(subject: object) -> InputError:
    return InputError(subject, "expands to more data than its header describes", COPY_AGAIN)
