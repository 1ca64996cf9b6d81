"""Voxels without a value, which some programs write as NaN outside the field of view."""

import numpy as np
from numpy.typing import NDArray

from petdenoise.scans.scan import Volume


def fill_missing(voxels: Volume, missing: NDArray[np.bool_]) -> Volume:
    """A copy with the known values mirrored into the missing ones, so that the network sees no edge there."""
    filled = np.where(missing, np.float32(0), voxels)
    empty = np.array([mask.all() for mask in missing])
    if empty.all():
        return filled
    sources: tuple[NDArray[np.int64], ...] = ()
    known_mask = None
    for image, mask, is_empty in zip(filled, missing, empty, strict=True):
        if mask.any() and not is_empty:
            if known_mask is None or not np.array_equal(mask, known_mask):
                known_mask, sources = mask, _mirrored(mask)
            image[mask] = image[sources]
    filled[empty] = filled[_mirrored(empty)]
    return filled


def _mirrored(missing: NDArray[np.bool_]) -> tuple[NDArray[np.int64], ...]:
    """For each missing element, the index of its reflection about the nearest known one, or else of that one."""
    from scipy.ndimage import distance_transform_edt

    nearest = distance_transform_edt(missing, return_distances=False, return_indices=True)[:, missing]
    reflected = np.clip(2 * nearest - np.nonzero(missing), 0, np.array(missing.shape)[:, np.newaxis] - 1)
    return tuple(np.where(missing[tuple(reflected)], nearest, reflected))
