"""Cutting the body into tiles that a network can take one at a time."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from petdenoise.denoising.model_info import Tiling
from petdenoise.measures.body import Body
from petdenoise.scans.geometry.boxes import Box, shape_of
from petdenoise.threads import Result

Cut = list[tuple[slice, slice]]
"""The parts of one axis, each as (seen, kept)."""


class Tile(NamedTuple):
    """`seen` goes into the network and `kept` comes out. `seen` may pass the ends of the volume."""

    seen: Box
    kept: Box


def plan_tiles(body: Body, tiling: Tiling, anchor: Sequence[int] | None = None) -> list[Tile]:
    """Tiles whose kept parts cover the body once, within the size limit and with little work.

    The body is cut into slabs, each only as wide as the body is there. More slabs fit it better, but repeat more
    context, so their number grows until the work no longer falls. The largest tile comes first, so that
    the runtime takes its memory once.

    Args:
        anchor: A voxel whose distance from each tile's corner is a multiple of the tiling's. By default, the
            tiles start where the body's box does.
    """
    if tiling.window:  # Windows bound the memory, and leave no seam only within one tile.
        return [Tile(body.box(), body.box())]
    depth, anchors = body.box()[0], anchor or (None,) * 3
    best: list[Tile] = []
    for count in range(1, math.ceil((depth.stop - depth.start) / tiling.multiple[0]) + 1):
        cut = _cut(depth, count, tiling.multiple[0], tiling.halo[0], anchors[0])
        slabs = [_slab(body, slices, tiling, anchors[1:]) for slices in cut]
        tiles = [tile for slab in slabs for tile in slab]
        if not best or _cost(tiles, tiling) < _cost(best, tiling):
            best = tiles
        elif max(map(len, slabs)) == 1 and not _cost(best, tiling)[0]:
            break
    return sorted(best, key=voxels_seen, reverse=True)


def side_by_side(work: Callable[[Tile], Result], tiles: Sequence[Tile]) -> Iterator[Result]:
    """The results in order. While a network has one tile, another is prepared or finished."""
    pool = ThreadPoolExecutor(2)
    try:
        yield from (pool.map if len(tiles) > 1 else map)(work, tiles)  # A lone tile spares the threads' memory.
    finally:
        pool.shutdown(cancel_futures=True)


def voxels_seen(tile: Tile) -> int:
    return math.prod(shape_of(tile.seen))


def _cost(tiles: list[Tile], tiling: Tiling) -> tuple[int, int]:
    """By how many voxels the largest tile passes the limit, and the voxels of all."""
    sizes = [voxels_seen(tile) for tile in tiles]
    return max(max(sizes) - tiling.voxels, 0), sum(sizes)


def _slab(body: Body, slices: tuple[slice, slice], tiling: Tiling, anchors: Sequence[int | None]) -> list[Tile]:
    """The tiles of one slab: its longer side is cut again until they are small enough, or cannot be smaller."""
    sides, counts = body.box(slices[1])[1:], [1, 1]
    while sides:
        cuts = [_cut(*axis) for axis in zip(sides, counts, tiling.multiple[1:], tiling.halo[1:], anchors, strict=True)]
        tiles = [Tile(*zip(slices, *parts, strict=True)) for parts in itertools.product(*cuts)]
        steps = [
            length / count / step
            for length, count, step in zip(shape_of(sides), counts, tiling.multiple[1:], strict=True)
        ]
        if not _cost(tiles, tiling)[0] or max(steps) <= 1:
            return tiles
        counts[steps.index(max(steps))] += 1
    return []


def _cut(side: slice, count: int, multiple: int, halo: int, anchor: int | None) -> Cut:
    """Nearly equal parts."""
    origin = side.start if anchor is None else side.start - (side.start - anchor) % multiple
    units, margin = math.ceil((side.stop - origin) / multiple), math.ceil(halo / multiple)

    def at(unit: int) -> int:
        return int(origin + min(max(unit, 0), units) * multiple)

    return [
        (slice(at(start - margin), at(stop + margin)), slice(max(at(start), side.start), min(at(stop), side.stop)))
        for start, stop in itertools.pairwise(units * part // count for part in range(count + 1))
    ]
