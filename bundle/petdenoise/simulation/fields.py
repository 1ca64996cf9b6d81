"""Random fields and coordinates, in millimetres."""

import math

import numpy as np

from petdenoise.scans.scan import Volume

Triple = tuple[float, float, float]
Shape = tuple[int, ...]


def random_field(rng: np.random.Generator, shape: Shape, spacing: Triple, scale_mm: float | Triple) -> Volume:
    """Smooth noise of zero mean and unit variance, whose features are about `scale_mm` wide.

    It is white noise on a coarse grid, spread by Gaussian kernels, so large scales cost little.
    """
    steps = np.maximum(np.divide(scale_mm, spacing) / 2, 1)
    field = rng.standard_normal([math.ceil(size / step) + 6 for size, step in zip(shape, steps, strict=True)], "f")
    for size, step, width in zip(shape, steps, np.divide(scale_mm, spacing) / 3, strict=True):
        knots = (np.arange(len(field)) - 3) * step
        kernels = np.exp(-0.5 * ((knots[:, None] - np.arange(size)) / width) ** 2)
        field = np.tensordot(field, (kernels / np.linalg.norm(kernels, axis=0)).astype(np.float32), axes=(0, 0))
    return field


def coordinates(shape: Shape, spacing: Triple) -> tuple[Volume, Volume, Volume]:
    """Each voxel's distance from the centre along the three axes, as arrays that broadcast together."""
    axes = [
        ((np.arange(size) - (size - 1) / 2) * step).astype(np.float32)
        for size, step in zip(shape, spacing, strict=True)
    ]
    z, y, x = np.meshgrid(*axes, indexing="ij", sparse=True)
    return z, y, x


def warped_coordinates(
    rng: np.random.Generator, shape: Shape, spacing: Triple, *, shift_mm: float, scale_mm: float
) -> tuple[Volume, Volume, Volume]:
    """`coordinates` with a smooth random displacement, which bends shapes that are drawn on them."""
    z, y, x = (axis + shift_mm * random_field(rng, shape, spacing, scale_mm) for axis in coordinates(shape, spacing))
    return z, y, x


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))
