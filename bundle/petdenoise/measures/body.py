"""Where in the field of view the patient is, so that empty space costs no time, and the typical value there."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from petdenoise.measures.blocks import by_block
from petdenoise.scans.geometry.boxes import Box
from petdenoise.scans.scan import Volume
from petdenoise.threads import in_threads

BLOCK = 8
"""Edge of the cubes, in voxels, that are judged to be body or air. One more cube around the body is kept."""


def block_means(voxels: Volume) -> Volume:
    """The mean of each cube. Those at the far faces may be thinner."""
    sums = by_block(np.add, voxels, (BLOCK,) * 3)
    edges = np.ix_(*(np.diff(np.arange(0, size, BLOCK), append=size) for size in voxels.shape))
    return (sums / math.prod(edges)).astype(np.float32)


class Body:
    """The cubes of an axial volume that are brighter than air. All of them, if none stands out.

    Attributes:
        tissue: The typical value inside the patient, on the pedestal.
    """

    def __init__(self, voxels: Volume, pedestal: float = 0.0) -> None:
        means = block_means(voxels) + np.float32(pedestal)
        self.tissue, air = tissue_level(means), float(np.quantile(means, 0.35))
        bright = means > np.clip(2 * air, 0.04 * self.tissue, 0.12 * self.tissue)
        self._shape = voxels.shape
        self._bright = bright if bright.any() else ~bright

    def box(self, slices: slice = slice(0, None)) -> Box:
        """The box around the body and its margin, as far as they reach into some slices; `()` if they do not."""
        first, last = max(slices.start // BLOCK - 1, 0), slices.stop and (slices.stop - 1) // BLOCK + 2
        found = np.argwhere(self._bright[first:last]) + (first, 0, 0)  # noqa: RUF005 (an array)
        if not len(found):
            return ()
        starts, stops = (found.min(axis=0) - 1) * BLOCK, (found.max(axis=0) + 2) * BLOCK
        return tuple(map(slice, np.maximum(starts, 0).tolist(), np.minimum(stops, self._shape).tolist()))

    def fade(self, change: Volume, place: Box) -> None:
        """Taper `change`, which lies at `place`, to nothing across the margin, so that no edge shows in the air."""
        for seen_along, across in ((2, 1), (1, 2)):
            shadow = np.pad(self._bright.any(axis=seen_along), 1)
            corners = sliding_window_view(shadow, (2, 2)).any(axis=(2, 3))
            down, along = (
                _interpolation(place[axis], count) for axis, count in zip((0, across), corners.shape, strict=True)
            )
            change *= np.expand_dims(down @ corners @ along.T, seen_along)


def body_box(voxels: Volume) -> Box:
    """The box around everything brighter than air, with a margin."""
    return Body(voxels).box()


def _interpolation(voxels: slice, corners: int) -> Volume:
    """The matrix that interpolates from the cubes' corners to the centres of some voxels along one axis."""
    centres = (np.arange(voxels.start, voxels.stop) + 0.5) / BLOCK
    return np.maximum(1 - abs(centres[:, np.newaxis] - np.arange(corners)), 0).astype(np.float32)


def tissue_level(values: Volume) -> float:
    """The typical value inside the patient, whatever the share of air and however hot the hottest organ.

    Trained models and their data depend on this rule.
    """
    positive = values[values > 0]
    if not positive.size:
        return 0.0
    capped = np.minimum(positive, np.quantile(positive, 0.97))
    return float(np.median(capped[capped >= min(capped.mean(), capped.max())]))


def positive_mean(voxels: Volume) -> float:
    """The mean of the positive voxels, by which a network's input is divided; 1 if there are none."""
    planes = in_threads(lambda plane: (np.maximum(plane, 0).sum(), np.count_nonzero(plane > 0)), voxels)
    total, count = np.array(planes, np.float64).sum(axis=0).tolist()
    return float(total / count) if count else 1.0
