"""Random series on any anatomy, made to find fault with joint denoising. The noise is that of smoothed counts."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial.transform import Rotation

from petdenoise.measures.body import tissue_level
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.scans.scan import Spacing, Volume
from petdenoise.simulation.fields import coordinates

_MOST_SHIFT_MM, _MOST_DEGREES = 25.0, 6.0
_LESIONS, _DIAMETERS_MM, _APART_MM, _CONTRASTS = 12, (12.0, 16.0), 36.0, (1.0, 2.5)
# A voxel's noise in plain tissue in the shortest frames, and how many times longer others may be.
_NOISE, _LONGER = 0.5, 4.0
_RESOLUTION_MM, _FILTER_MM = 5.0, 6.0


class Scores(NamedTuple):
    """For each frame.

    Attributes:
        rises: The mean share of the lesions' rise that it has, whether or not it should have them.
        errors: The root mean square of its difference from the truth.
    """

    rises: NDArray[np.float64]
    errors: NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Trial:
    """Frames of unequal length and coverage, of a patient who moves, with lesions that may come and go.

    Attributes:
        healthy, lesions: Without noise: each frame's tissue, and what the lesions add to it if it `shows` them.
    """

    raw: Volume
    healthy: Volume
    lesions: Volume
    shows: NDArray[np.bool_]

    @classmethod
    def draw(cls, anatomy: Volume, spacing: Spacing, count: int, rng: np.random.Generator) -> Self:
        anatomy = np.asarray(np.maximum(anatomy, 0) / tissue_level(anatomy), np.float32)
        resting = anatomy, _lesions(anatomy, spacing, rng)
        elsewhere = _moved(resting, spacing, rng)
        has_moved, shows, is_short = (_some(count, rng) for _ in range(3))
        healthy, lesions = np.array([elsewhere if moved else resting for moved in has_moved]).swapaxes(0, 1)
        impulse = np.pad(np.ones((1, 1, 1), np.float32), 6)
        counts = (
            np.square(blur(impulse, spacing, _FILTER_MM)).sum() / _NOISE**2 * _LONGER ** rng.random((count, 1, 1, 1))
        )
        drawn = rng.poisson(counts * (healthy + lesions * shows.reshape(-1, 1, 1, 1) + 0.01)) / counts
        series = [
            blur(each, (1, *spacing), (0, *3 * [_FILTER_MM]))
            for each in np.asarray([drawn, healthy + 0.01, lesions], np.float32)
        ]
        for frames in series:
            frames[is_short & ~is_short.all(), -(len(anatomy) // 6) :] = 0
        return cls(series[0], series[1], series[2], shows)

    def scores(self, frames: Volume) -> Scores:
        cores = self.lesions > self.lesions.max(axis=(1, 2, 3), keepdims=True) / 4
        rises = ((frames - self.healthy) * cores).sum(axis=(1, 2, 3)) / (self.lesions * cores).sum(axis=(1, 2, 3))
        errors = frames - self.healthy - self.lesions * self.shows.reshape(-1, 1, 1, 1)
        return Scores(rises.astype(float), np.sqrt(np.square(errors).mean(axis=(1, 2, 3), dtype=float)))


def _some(count: int, rng: np.random.Generator) -> NDArray[np.bool_]:
    """One frame, all but one, all from one on, or all."""
    numbers, chosen = np.arange(count), rng.integers(count)
    return np.array((numbers == chosen, numbers != chosen, numbers >= chosen, numbers >= 0)[rng.integers(4)])


def _lesions(anatomy: Volume, spacing: Spacing, rng: np.random.Generator) -> Volume:
    level, axes = blur(anatomy, spacing, 12.0), coordinates(anatomy.shape, spacing)
    free, added = ndimage.binary_erosion(level > 0.5, iterations=3), np.zeros_like(anatomy)
    contrast = rng.uniform(*_CONTRASTS)
    for _ in range(_LESIONS):
        if free.any():
            voxel = rng.choice(np.argwhere(free))
            distance = np.sqrt(sum((axis - axis.flat[at]) ** 2 for axis, at in zip(axes, voxel, strict=True)))
            inside = np.clip(0.5 + (rng.uniform(*_DIAMETERS_MM) / 2 - distance) / np.mean(spacing), 0, 1)
            added += inside * contrast * level[*voxel]
            free &= distance > _APART_MM
    return blur(added, spacing, _RESOLUTION_MM)


def _moved(volumes: tuple[Volume, Volume], spacing: Spacing, rng: np.random.Generator) -> list[Volume]:
    shift, axis = (each / np.linalg.norm(each) for each in rng.normal(size=(2, 3)))
    turn = Rotation.from_rotvec(axis * rng.uniform(0, _MOST_DEGREES), degrees=True).as_matrix()
    matrix, centre = turn * np.divide.outer(spacing, spacing).T, np.divide(volumes[0].shape, 2)
    offset = centre - matrix @ centre + shift * rng.uniform(0, _MOST_SHIFT_MM) / spacing
    return [np.maximum(ndimage.affine_transform(each, matrix, offset, mode="nearest"), 0) for each in volumes]
