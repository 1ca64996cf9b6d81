"""Grain: a share of the removed noise is put back.

A faint focus then stays doubtful, beside noise to judge it by, and the image looks like PET.
"""

import numpy as np

from petdenoise.measures.blocks import (
    SD_PER_MEAN_DEVIATION,
    binned,
    box_mean,
    interpolated,
    nearby,
    ramp,
    spread,
    voxels_across,
)
from petdenoise.scans.scan import Spacing, Volume

_BLOCK = (4, 8, 8)
_LIMIT = 0.8
"""No voxel's noise counts for more than this share of its value, so the long tail of sparse counts makes no foci."""
_AIR = 0.1
_SLAB = 4
"""Slices that are worked on together, so that they stay in the processor's cache."""

# Each pair is a range over which a rule sets in. Levels are in tissue levels, and noise is relative.
# A hot tumour with mild noise gets more back, so that it keeps its measured peak.
_HOT, _MILD, _MORE_IF_HOT = (3.0, 6.0), (0.16, 0.08), 2.5
# In a nearly clean scan, much of what is removed at more than a few millimetres may be real texture.
_CLEAN, _MORE_IF_CLEAN, _BIN_MM = (0.08, 0.05), 2.0, 3.5
# Clumps of a lesion's size may be faint lesions, so plain tissue gets more of them. A network that keeps a rib or a
# vessel keeps the clumps on it too, and more would make them beads. A ridge is this much over its surroundings.
_RIDGE, _MORE_IF_PLAIN, _LESS_ON_RIDGES, _SURROUND = (1.09, 1.24), 1.25, 3.8, (2, 2, 2)


def grain_of(removed: Volume, result: Volume, spacing: Spacing, tissue: float, grain: float) -> Volume:
    """What to add to `result` of the noise that was `removed` from it. It changes no region's activity."""
    slabs = [slice(start, start + _SLAB) for start in range(0, len(result), _SLAB)]
    level, noise = np.maximum(result, np.float32(_AIR * tissue)), np.empty(result.shape, np.float32)
    for slab in slabs:
        noise[slab] = removed[slab] / np.sqrt(1 + np.square(removed[slab] / (_LIMIT * level[slab])))

    levels = nearby(level, _BLOCK)
    # The limit cuts more from peaks than from dips, and that activity is spread over the region.
    noise += level * interpolated(nearby(removed - noise, _BLOCK) / levels, _BLOCK, level.shape)
    # Counting noise grows with the root of the level. This is its size at a level of 1.
    unit_noise = SD_PER_MEAN_DEVIATION * nearby(np.abs(noise) * np.sqrt(level), _BLOCK) / levels
    unit_noise = interpolated(unit_noise, _BLOCK, level.shape)
    coarse = _coarse_grain(noise, result, level, unit_noise, spacing, grain)
    for slab in slabs:
        mild = ramp(unit_noise[slab] / np.sqrt(level[slab]), *_MILD)
        share = np.minimum(grain * (1 + _MORE_IF_HOT * mild * ramp(level[slab] / tissue, *_HOT)), 1)
        noise[slab] = coarse[slab] + share * (noise[slab] - coarse[slab])
    return noise


def grain_shares(removed: Volume, result: Volume, spacing: Spacing, tissue: float, grain: float) -> Volume:
    """The same grain as a share of each voxel's value, which suits any image of the same anatomy."""
    tissue = tissue or 1.0
    shares = grain_of(removed, result, spacing, tissue, grain) / np.maximum(result, np.float32(_AIR * tissue))
    return np.clip(shares, -_LIMIT, _LIMIT)


def _coarse_grain(
    noise: Volume, result: Volume, level: Volume, unit_noise: Volume, spacing: Spacing, grain: float
) -> Volume:
    """What is added to the even share, or taken from it, of the noise's coarser part."""
    shape, factors = noise.shape, voxels_across(_BIN_MM, spacing)
    noise, level, unit_noise = (binned(volume, factors) for volume in (noise, level, unit_noise))
    # Padding and the outside of a mask are left out of the surroundings, or every face would be a ridge.
    measured = binned((result != 0).astype(np.float32), factors)
    sums, shares = (box_mean(box_mean(box_mean(binned(each, _SURROUND)))) for each in (level * measured, measured))
    ridge = ramp(level / interpolated((sums + 1e-9) / (shares + 1e-9), _SURROUND, level.shape), *_RIDGE)
    clumps = np.clip(grain * (_MORE_IF_PLAIN - _LESS_ON_RIDGES * ridge), -1, 1) * box_mean(noise)
    clean = ramp(unit_noise / np.sqrt(level), *_CLEAN)
    clumps += clean * (min(grain * _MORE_IF_CLEAN, 1) * noise - clumps)
    # Ridges hold more peaks than dips, so what is taken from them goes back to their region.
    balanced = np.asarray(clumps, np.float32)
    return interpolated(balanced - spread(balanced, level, _BLOCK), factors, shape)
