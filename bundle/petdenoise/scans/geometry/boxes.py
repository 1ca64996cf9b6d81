"""Parts of a volume, each as the slices that index it."""

import math

import numpy as np

from petdenoise.scans.scan import Affine, Spacing

Box = tuple[slice, ...]


def shape_of(box: Box) -> tuple[int, ...]:
    return tuple(side.stop - side.start for side in box)


def placed_in(part: Box, whole: Box) -> Box:
    """A box within another, in the coordinates which that one is given in. It undoes `relative_to`."""
    return tuple(slice(a.start + b.start, a.stop + b.start) for a, b in zip(part, whole, strict=True))


def relative_to(inner: Box, outer: Box) -> Box:
    """`inner` as an index into an array that holds `outer`."""
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(inner, outer, strict=True))


def grow_box(box: Box, spacing: Spacing, margin_mm: float) -> Box:
    """A box with a margin on every side. Its ends may lie past the array, as slices may."""
    margins = [math.ceil(margin_mm / step) for step in spacing]
    return tuple(slice(max(0, side.start - more), side.stop + more) for side, more in zip(box, margins, strict=True))


def enclosing(*boxes: Box) -> Box:
    """The smallest box that holds all of these."""
    return tuple(
        slice(min(side.start for side in sides), max(side.stop for side in sides)) for sides in zip(*boxes, strict=True)
    )


def affine_of(box: Box, affine: Affine) -> Affine:
    """The affine of the part that `box` cuts from a volume."""
    return np.column_stack([affine[:, :3], affine @ (*(side.start for side in box), 1)])
