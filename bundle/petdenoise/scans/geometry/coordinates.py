"""The coordinates of every table and page: DICOM's, in millimetres towards the patient's left, back and head."""

import numpy as np
from numpy.typing import ArrayLike

from petdenoise.scans.scan import LPS_TO_RAS, Affine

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
