"""Values that a network has never seen: NaN outside the field of view, and negative ones from back-projection."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from petdenoise.scans.scan import Volume

_SAMPLED_VOXELS = 2**20
# The share of voxels that may stay negative, so that a few extreme ones do not set the pedestal.
_LEFT_NEGATIVE = 0.001
# A network changes a flat level by less than this share. More is a fault, and is left for the checks to find.
_GAIN_ERROR = 0.02


@contextmanager
def usual_values(voxels: Volume) -> Iterator[None]:
    """Make the voxels finite and positive while they are denoised in place, and then undo that.

    A network takes zero as the floor of activity, so on noise about zero it would raise the mean of the air and
    lower that of the body. On a pedestal it does neither.
    """
    missing = ~np.isfinite(voxels)
    originals = voxels[missing]
    _fill(voxels, missing)
    sample = voxels.flat[:: voxels.size // _SAMPLED_VOXELS + 1]
    pedestal = np.float32(max(-float(np.quantile(sample, _LEFT_NEGATIVE)), 0.0))
    voxels += pedestal
    mean = voxels.mean(dtype=np.float64)
    yield
    # A slight change of the pedestal would be a large one beside the activity, so it goes with the pedestal.
    drift = voxels.mean(dtype=np.float64) - mean
    voxels -= np.float32(pedestal + np.clip(drift, -_GAIN_ERROR * pedestal, _GAIN_ERROR * pedestal))
    voxels[missing] = originals


def _fill(voxels: Volume, missing: NDArray[np.bool_]) -> None:
    """Mirror the known values into the missing ones, so that the network sees no edge there."""
    voxels[missing] = 0
    empty = np.array([mask.all() for mask in missing])
    sources: tuple[NDArray[np.int64], ...] = ()
    known_mask = None
    for image, mask, is_empty in zip(voxels, missing, empty, strict=True):
        if mask.any() and not is_empty:
            if known_mask is None or not np.array_equal(mask, known_mask):
                known_mask, sources = mask, _mirrored(mask)
            image[mask] = image[sources]
    if empty.any() and not empty.all():
        voxels[empty] = voxels[_mirrored(empty)]


def _mirrored(missing: NDArray[np.bool_]) -> tuple[NDArray[np.int64], ...]:
    """For each missing element, the index of its reflection about the nearest known one, or else of that one."""
    from scipy.ndimage import distance_transform_edt

    nearest = distance_transform_edt(missing, return_distances=False, return_indices=True)[:, missing]
    reflected = np.clip(2 * nearest - np.nonzero(missing), 0, np.array(missing.shape)[:, np.newaxis] - 1)
    return tuple(np.where(missing[tuple(reflected)], nearest, reflected))
