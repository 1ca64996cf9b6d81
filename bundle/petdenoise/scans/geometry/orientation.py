"""One axis order for everything that looks at anatomy, and DICOM's coordinates for every table and page."""

from itertools import permutations
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from petdenoise.scans.scan import LPS_TO_RAS, Affine, Spacing, spacing_of

Value = TypeVar("Value", bound=np.generic)

# Columns: where the slice, row and column axes of an axial volume point, in RAS+.
_AXIAL_DIRECTIONS = np.array([[0.0, 0.0, -1.0], [0.0, -1.0, 0.0], [1.0, 0.0, 0.0]])


def axial_affine(spacing: Spacing) -> Affine:
    """The affine of a volume in axial order whose first voxel is at the origin."""
    affine = np.eye(4)
    affine[:3, :3] = _AXIAL_DIRECTIONS * spacing
    return affine


def as_axial(voxels: NDArray[Value], affine: Affine) -> tuple[NDArray[Value], Spacing]:
    """A view whose last three axes run to the head, the back and the patient's left, and its spacing.

    Writing to the view writes to `voxels`. An oblique grid takes the nearest such order.
    """
    order, flipped = _axial_axes(affine)
    view = np.moveaxis(voxels, [axis - 3 for axis in order], [-3, -2, -1])
    z, y, x = spacing_of(affine)[list(order)].tolist()
    return np.flip(view, tuple(axis - 3 for axis in flipped)), (z, y, x)


def axial_geometry(shape: tuple[int, ...], affine: Affine) -> tuple[tuple[int, ...], Affine]:
    """The shape and the affine of the view that `as_axial` gives of a volume."""
    order, flipped = _axial_axes(affine)
    reorder = np.diag([0.0, 0.0, 0.0, 1.0])
    for new, old in enumerate(order):
        reorder[old, [new, 3]] = (-1, shape[old] - 1) if new in flipped else (1, 0)
    return tuple(shape[old] for old in order), affine @ reorder


def _axial_axes(affine: Affine) -> tuple[tuple[int, ...], list[int]]:
    """The volume's axis that each axial one is, and the axial ones that run the wrong way."""
    cosines = _AXIAL_DIRECTIONS.T @ (affine[:3, :3] / spacing_of(affine))
    order = max(permutations(range(3)), key=lambda axes: np.abs(cosines[(0, 1, 2), axes]).sum())
    return order, [new for new, old in enumerate(order) if cosines[new, old] < 0]


Position = tuple[float, float, float]

POSITION_COLUMNS = ("x_mm", "y_mm", "z_mm")


def patient_position(affine: Affine, index: ArrayLike) -> Position:
    """Where a fractional (slice, row, column) lies."""
    lps = LPS_TO_RAS @ affine
    x, y, z = (lps[:3, :3] @ np.asarray(index) + lps[:3, 3]).tolist()
    return x, y, z


def position_cells(position_mm: Position) -> dict[str, object]:
    """A position's part of a row. It names the convention, so that a program need not assume one."""
    cells = {column: round(mm, 1) for column, mm in zip(POSITION_COLUMNS, position_mm, strict=True)}
    return {**cells, "coordinates": "LPS"}
