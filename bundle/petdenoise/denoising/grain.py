"""Grain: a share of the removed noise is put back.

A faint focus then stays doubtful, beside noise to judge it by, and the image looks like PET.
"""

import numpy as np

from petdenoise.measures.blocks import binned, interpolated, neighbours, redistribute, voxels_across
from petdenoise.scans.scan import Spacing, Volume

_LIMIT = 0.8
"""No voxel's noise counts for more than this share of its value, so the long tail of sparse counts makes no foci."""
_AIR = 0.1
"""In tissue levels: the least value."""
_BLOCK = (4, 8, 8)
_CLUMP_SIGMA_MM = 3.0


def grain_of(removed: Volume, result: Volume, spacing: Spacing, tissue: float, grain: float) -> Volume:
    """What to add to `result` of the noise that was `removed` from it. It changes no region's activity.

    Clumps of a lesion's size come back by the share √grain, as they may be faint lesions. The finest noise says
    nothing of lesions, and comes back by grain^1.5.
    """
    level = np.maximum(result, np.float32(_AIR * tissue))
    noise = removed / np.sqrt(1 + np.square(removed / (_LIMIT * level)))
    # The limit cuts more from peaks than from dips, and that activity is spread over the region.
    noise += redistribute(removed - noise, level, _BLOCK)
    return np.asarray(grain**0.5 * (grain * noise + (1 - grain) * _clumps(noise, spacing)), np.float32)


def grain_shares(removed: Volume, result: Volume, spacing: Spacing, tissue: float, grain: float) -> Volume:
    """The same grain as a share of each voxel's value, which suits any image of the same anatomy."""
    tissue = tissue or 1.0
    shares = grain_of(removed, result, spacing, tissue, grain) / np.maximum(result, np.float32(_AIR * tissue))
    return np.clip(shares, -_LIMIT, _LIMIT)


def _clumps(noise: Volume, spacing: Spacing) -> Volume:
    """The noise under a filter of about 7 mm: three weights along each axis, on bins if the grid is fine."""
    factors = voxels_across(_CLUMP_SIGMA_MM, spacing)
    bins = binned(noise, factors)
    for axis, size in enumerate(np.multiply(spacing, factors).tolist()):
        side = min((_CLUMP_SIGMA_MM / size) ** 2 / 2, 1 / 3)
        bins = side * neighbours(np.add, bins, [axis]) + (1 - 3 * side) * bins
    return interpolated(bins, factors, noise.shape)
