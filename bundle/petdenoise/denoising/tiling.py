"""Cutting a volume into tiles that a network can take one at a time."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from petdenoise.denoising.description import Tiling

Box = tuple[slice, ...]


class Tile(NamedTuple):
    """`seen` goes into the network and `kept` comes out. `seen` may pass the far end of the volume."""

    seen: Box
    kept: Box


def shape_of(box: Box) -> tuple[int, ...]:
    return tuple(side.stop - side.start for side in box)


def relative_to(inner: Box, outer: Box) -> Box:
    """`inner` as an index into an array that holds `outer`."""
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(inner, outer, strict=True))


def plan_tiles(shape: tuple[int, ...], tiling: Tiling) -> list[Tile]:
    """Tiles whose kept parts cover `shape` once, within the size limit and with the least repeated work."""
    choices = [_cuts(*axis) for axis in zip(shape, tiling.multiple, tiling.halo, strict=True)]
    lengths = [[[seen.stop - seen.start for seen, _ in cut] for cut in cuts] for cuts in choices]

    def product(summary: Callable[[list[int]], int]) -> NDArray[np.int64]:
        """For every combination of cuts, the product over the axes of a summary of their lengths."""
        return np.ravel(math.prod(np.ix_(*([summary(cut) for cut in axis] for axis in lengths))))

    best = np.lexsort((product(len), product(sum), np.maximum(product(max), tiling.voxels)))[0]
    cuts = [axis[index] for axis, index in zip(choices, np.unravel_index(best, [*map(len, choices)]), strict=True)]
    return [Tile(*zip(*sides, strict=True)) for sides in itertools.product(*cuts)]


def _cuts(length: int, multiple: int, halo: int) -> list[list[tuple[slice, slice]]]:
    """Ways to cut one axis into nearly equal parts, each part as (seen, kept)."""
    units, margin = math.ceil(length / multiple), math.ceil(halo / multiple)
    counts = sorted({min(math.ceil(1.3**power), units) for power in range(24)})
    return [
        [
            (
                slice(max(start - margin, 0) * multiple, min(stop + margin, units) * multiple),
                slice(start * multiple, min(stop * multiple, length)),
            )
            for start, stop in itertools.pairwise(units * part // count for part in range(count + 1))
        ]
        for count in counts
    ]
