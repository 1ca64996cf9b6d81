"""Sizes past which a file is refused before its voxels are read."""

import math
from collections.abc import Sequence

import numpy as np

from petdenoise.errors import InputError
from petdenoise.scans.scan import Affine

MAX_EDGE = 8192
MAX_FRAME_VOXELS = 800_000_000
MAX_VOXELS = 2_000_000_000
MAX_HEADER_BYTES = 64 * 2**20
# What a compressed file may hold after its last voxel.
MAX_TRAILING_BYTES = 2**20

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


def require_geometry(subject: object, affine: Affine) -> None:
    """Refuse an affine that does not span three dimensions."""
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise InputError(subject, "has no usable voxel size or orientation", "Export it again with its geometry")


def expands_too_far(subject: object) -> InputError:
    return InputError(subject, "expands to more data than its header describes", COPY_AGAIN)
