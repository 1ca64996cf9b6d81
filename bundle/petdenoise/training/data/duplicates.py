"""Full-dose scans that show the same anatomy, whatever their names say."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from petdenoise.measures.blocks import binned, voxels_across
from petdenoise.measures.body import tissue_level
from petdenoise.measures.noise import relative_noise
from petdenoise.scans import Scan
from petdenoise.scans.geometry.orientation import as_axial
from petdenoise.scans.scan import Volume

MIN_CORRELATION = 0.9
# The noise of cubes this large is nearly independent.
_CUBE_MM = 16.0
_FEWEST_CUBES = 100
# Limits on a difference that is noise alone: the correlation of neighbouring cubes, and standard deviations.
_MAX_LIKENESS, _MAX_OUTLIER = 0.25, 6.0


@dataclass(frozen=True, eq=False)
class Thumbnail:
    """A scan in large cubes, with a mean of 1, and the noise of its voxels."""

    cubes: Volume
    noise: float

    @classmethod
    def of(cls, scan: Scan) -> Self:
        axial, spacing = as_axial(scan.voxels, scan.affine)
        edges = np.minimum(voxels_across(_CUBE_MM, spacing), axial.shape).tolist()
        cubes = binned(axial, edges)
        return cls(cubes / (cubes.mean() or np.float32(1)), relative_noise(scan.voxels, scan.affine))


def find_twins(thumbnails: Sequence[Thumbnail]) -> Iterator[tuple[int, int]]:
    """The indices of each two scans that differ by nothing but noise."""
    by_shape = defaultdict(list)
    for index, thumbnail in enumerate(thumbnails):
        if thumbnail.cubes.size >= _FEWEST_CUBES and thumbnail.cubes.std() > 0:
            by_shape[thumbnail.cubes.shape].append(index)
    for indices in (group for group in by_shape.values() if len(group) > 1):
        alike = np.corrcoef([thumbnails[index].cubes.ravel() for index in indices], dtype=np.float32) > MIN_CORRELATION
        for one, other in np.take(indices, np.argwhere(np.triu(alike, 1))).tolist():
            if _differ_by_noise(thumbnails[one].cubes, thumbnails[other].cubes):
                yield one, other


def _differ_by_noise(one: Volume, other: Volume) -> bool:
    """Subjects from one template correlate too. But they differ in whole organs, or in a lesion that stands out."""
    level = (one + other) / 2
    inside = level > 0.25 * tissue_level(level)
    if inside.sum() < _FEWEST_CUBES:
        return False
    # Low counts bias the air, so the scales are matched in the body. Noise grows as the root of the level.
    scaled = other * (one[inside].sum() / other[inside].sum())
    difference = np.where(inside, (one - scaled) / np.sqrt(np.where(inside, level, 1)), 0)
    power = float(np.mean(difference[inside] ** 2))
    neighbours = (difference[:, 1:] * difference[:, :-1])[inside[:, 1:] & inside[:, :-1]]
    if neighbours.size and neighbours.mean() > _MAX_LIKENESS * power:
        return False
    return bool(np.abs(difference).max() <= _MAX_OUTLIER * power**0.5)
