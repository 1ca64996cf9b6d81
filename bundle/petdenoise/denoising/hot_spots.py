"""Small foci that no noise can explain. The checks find them in the raw scan alone, apart from the guard."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from petdenoise.scans.scan import Affine, Volume, spacing_of

# A focus is this many times the peaks of the cubes around it, which noise's long tail reaches too.
_OVER_PEAKS = 3.0
# It is this many times the highest of six values at this distance, and more where the noise is high.
_OVER_RING, _OVER_RING_PER_NOISE, _RING_MM = 5.0, 40.0, 14.0


class IntenseFocus(NamedTuple):
    """The index of its cube, and its hottest voxel in RAS+ millimetres."""

    cube: tuple[int, ...]
    position_mm: tuple[float, ...]


def intense_foci(
    frame: Volume,
    affine: Affine,
    peaks: NDArray[np.float64],
    edges: Sequence[int],
    body: NDArray[np.bool_],
    noise: float,
) -> list[IntenseFocus]:
    """The foci, given the highest value in each cube with these edges, and which cubes lie in the body."""
    typical = float(np.median(peaks[body])) if body.any() else 0.0
    around = np.median(sliding_window_view(np.pad(peaks, 1, "symmetric"), (3, 3, 3)), axis=(3, 4, 5))
    steps = np.diag(np.maximum(np.rint(_RING_MM / spacing_of(affine)), 2)).astype(int)
    foci = []
    for cube in np.argwhere(peaks > _OVER_PEAKS * np.maximum(around, max(typical, 0.0))):
        block = frame[tuple(map(slice, cube * edges, (cube + 1) * edges))]
        voxel = cube * edges + np.unravel_index(block.argmax(), block.shape)
        ring = [
            frame[*at] for at in (*(voxel + steps), *(voxel - steps)) if (at >= 0).all() and (at < frame.shape).all()
        ]
        if block.max() > (_OVER_RING + _OVER_RING_PER_NOISE * noise) * max(*ring, typical / 4, 0.0):
            foci.append(IntenseFocus(tuple(cube), tuple(affine[:3] @ (*voxel, 1))))
    return foci
