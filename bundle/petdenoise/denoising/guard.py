"""The guard: wherever the raw data leave no doubt of a focus, they are kept as they are, whatever the network made.

What the result lacks of the raw image is weighed against the noise map. The test is on the fourth root of the image,
where OSEM's noise has short tails.
"""

from collections.abc import Callable
from itertools import permutations

import numpy as np

from petdenoise.measures.blocks import SD_PER_MEAN_DEVIATION, binned, neighbours, repeated, voxels_across
from petdenoise.measures.noise import BEYOND_DOUBT
from petdenoise.scans.scan import Spacing, Volume

# The raw values come back in part at the first number of standard deviations, and whole at the second.
_RAMP = (BEYOND_DOUBT, BEYOND_DOUBT + 2)
_BIN_MM = 3.5
# A small intense focus is this many times as bright as the result at this distance, on five sides of six.
_INTENSE, _RING_MM = 3.0, 12.0
# In tissue levels: added under the root, so that stray counts in air are no foci.
_AIR = 0.15
_BOX_AS_GAUSSIAN = 0.68
"""A mean over n voxels is like a Gaussian filter whose width is this times √(n² − 1) of them."""


def raw_shares(
    raw: Volume, result: Volume, spacing: Spacing, tissue: float, noise_of: Callable[..., Volume]
) -> Volume | None:
    """For each voxel, the share of its raw value to keep; None if that is zero throughout.

    Args:
        noise_of: `NoiseMap.sd` for this part of the volume.
    """
    factors, air = voxels_across(_BIN_MM, spacing), np.float32(_AIR * tissue)
    sharp = [np.maximum(binned(volume, factors), 0) for volume in (raw, result)]
    wide = [neighbours(np.add, volume) / 27 for volume in sharp]

    def score(edge: int, before: Volume, after: Volume) -> Volume:
        width_mm = _BOX_AS_GAUSSIAN * np.mean(np.sqrt(np.square(np.multiply(edge, factors)) - 1) * spacing)
        # For a small loss this is the loss itself.
        lost = 4 * (after + air) * (np.sqrt(np.sqrt((before + air) / (after + air))) - 1)
        scores, weights = (
            lost / (noise_of(float(width_mm), after, factors=factors) + air / 100),
            np.minimum(after, tissue),
        )
        # The map's blocks are two slices thick, so it misses part of the steep rise of noise in a scan's last slice.
        spread = np.sum(np.minimum(abs(scores), _RAMP[0]) * weights, axis=(1, 2)) / (weights.sum(axis=(1, 2)) + air)
        return np.asarray(scores / np.clip(SD_PER_MEAN_DEVIATION * spread, 1, 2)[:, np.newaxis, np.newaxis])

    # A small intense focus is weighed against its surroundings, so it stays raw however little of it was lost.
    ring = _ring(sharp[1], tuple(np.multiply(spacing, factors)), tissue / 2)
    sharp[1] = np.where(sharp[0] + air > _INTENSE * (ring + air), np.minimum(ring, sharp[1]), sharp[1])
    # The map knows no noise in padding or outside a mask, so any loss would be beyond doubt there.
    scores = np.maximum(score(1, *sharp), score(3, *wide)) * (sharp[0] > 0)
    low, high = _RAMP
    if not scores.max() > low:
        return None
    return repeated(neighbours(np.maximum, np.clip((scores - low) / (high - low), 0, 1)), factors, raw.shape)


def _ring(image: Volume, spacing: Spacing, least: float) -> Volume:
    """The second highest of the six values at `_RING_MM` from each voxel. One side may lie in an organ."""
    highest, second = np.full_like(image, least), np.full_like(image, least)
    for axis, step in enumerate(voxels_across(_RING_MM, spacing, least=2)):
        planes, first, then = (np.moveaxis(each, axis, 0) for each in (image, highest, second))
        for here, there in permutations((np.s_[step:], np.s_[:-step])):
            np.maximum(then[here], np.minimum(first[here], planes[there]), out=then[here])
            np.maximum(first[here], planes[there], out=first[here])
    return second
