"""One axis order for everything that looks at anatomy."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from petdenoise.scans.scan import Affine

Value = TypeVar("Value", bound=np.generic)

# Columns: where the slice, row and column axes of an axial volume point, in RAS+.
_AXIAL_DIRECTIONS = np.array([[0.0, 0.0, -1.0], [0.0, -1.0, 0.0], [1.0, 0.0, 0.0]])


def axial_affine(spacing: tuple[float, float, float]) -> Affine:
    """The affine of a volume in axial order whose first voxel is at the origin."""
    affine = np.eye(4)
    affine[:3, :3] = _AXIAL_DIRECTIONS * spacing
    return affine


def as_axial(voxels: NDArray[Value], affine: Affine) -> tuple[NDArray[Value], tuple[float, float, float]]:
    """A view whose last three axes run to the head, the back and the patient's left, and its spacing.

    Writing to the view writes to `voxels`. An oblique grid takes the nearest such order.
    """
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    cosines = _AXIAL_DIRECTIONS.T @ (affine[:3, :3] / spacing)
    orders = [(0, 1, 2), (0, 2, 1), (1, 0, 2), (1, 2, 0), (2, 0, 1), (2, 1, 0)]
    order = max(orders, key=lambda axes: np.abs(cosines[(0, 1, 2), axes]).sum())
    view = np.moveaxis(voxels, [axis - 3 for axis in order], [-3, -2, -1])
    view = np.flip(view, tuple(new - 3 for new, old in enumerate(order) if cosines[new, old] < 0))
    z, y, x = (float(spacing[axis]) for axis in order)
    return view, (z, y, x)
