"""Breathing, the heartbeat or one move, as a single field of displacements that each frame has a share of.

A plain sum of gates smears a small lesion. Aligned first, the sum shows it with all its counts.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np

from petdenoise.denoising.joint.components import Components
from petdenoise.denoising.joint.grids import CELL, Interpolation, smoothed, weighted_sum
from petdenoise.measures.blocks import binned
from petdenoise.measures.noise import MEDIAN_ABS_NORMAL
from petdenoise.measures.tissue import tissue_level
from petdenoise.scans.scan import Spacing, Volume
from petdenoise.threads import in_threads

# Motion is sought only among frames whose signal-to-noise ratios lie within this factor, as those of gates do.
_MOST_UNEVEN = 3.0
# The second component must have this many times the noise's variance, and motion must explain this share of the excess.
_LEAST_VARIANCE, _LEAST_EXPLAINED = 1.15, 0.5
# The field has one value for each block of these cells. It is expected to change by this much for each millimetre.
_BLOCK, _STRAIN = (2, 2, 2), 0.08
_ROUNDS, _SOLVER_STEPS = 6, 60
# In tissue levels: what is added under the root that evens out the noise, and where the patient begins.
_AIR, _INSIDE = 0.1, 0.3
# Each phase costs three moves of a volume, so more frames than this share theirs.
_MOST_PHASES, _SLAB = 10, 16


@dataclass(frozen=True, eq=False)
class Motion:
    """What lies at a place in the mean position lies, in each frame, further by its phase times the field.

    Attributes:
        phases: In standard deviations from their mean.
        members: `(phases, frames)`: 1 where a frame has that phase.
        field: `(3, slices, rows, columns)` in voxels, on blocks of `block` voxels.
    """

    phases: Volume
    members: Volume
    field: Volume
    block: list[int]

    @classmethod
    def of(cls, frames: Volume, components: Components, bin_: list[int], spacing: Spacing) -> Self | None:
        """Horn and Schunck's optical flow, for all binned frames at once. None unless it explains how they differ."""
        mean = components.curves[:, 0]
        if len(components.variances) < 2 or components.variances[1] < _LEAST_VARIANCE:
            return None
        if mean.max() > _MOST_UNEVEN * mean.min() or min(frames.shape[1:]) <= 2 * CELL[0]:
            return None
        weights, cell = np.square(mean).astype(np.float32), np.multiply(bin_, CELL)
        levels = components.synthesis[:, 0].reshape(-1, 1, 1, 1)
        cells = np.stack([binned(smoothed(frame), CELL) for frame in frames]) / levels
        air = np.float32(_AIR * tissue_level(weighted_sum(weights, cells)))
        roots = np.sqrt(np.maximum(cells + air, 0))
        if not (inside := weighted_sum(weights, cells) > _INSIDE / _AIR * air).any():
            return None
        phases = (components.curves[:, 1] / mean).astype(np.float32)
        before = weighted_sum(weights * phases, roots)
        # Most of the body is plain, so motion changes little there.
        noise = float(np.median(np.abs(before[inside]))) / MEDIAN_ABS_NORMAL + 1e-9
        flow = _Flow(roots, weights, phases, cell * spacing, noise)
        for _ in range(_ROUNDS):
            flow.improve()
        after = weighted_sum(weights * flow.phases, flow.differences()[0])
        first, last = (float(np.mean(np.square(each[inside]))) for each in (before, after))
        if first - last < _LEAST_EXPLAINED * (first - noise**2):
            return None
        steps = np.arange(len(frames))
        if len(frames) > _MOST_PHASES:
            steps = np.rint((_MOST_PHASES - 1) * (flow.phases - flow.phases.min()) / np.ptp(flow.phases))
        members = (np.unique(steps)[:, np.newaxis] == steps).astype(np.float32)
        return cls(
            members @ flow.phases / members.sum(axis=1),
            members,
            flow.field * cell.reshape(3, 1, 1, 1).astype(np.float32),
            (cell * _BLOCK).tolist(),
        )

    def aligned(self, volumes: Iterable[Volume]) -> Volume:
        """The sum of one volume for each phase, in the mean position. Nearest values keep the noise as it is."""
        pairs = zip(volumes, self.phases, strict=True)
        return reduce(np.add, (_shifted(volume, phase * self.field, self.block, order=0) for volume, phase in pairs))

    def placed(self, volume: Volume, sharp: bool = True) -> Iterator[Volume]:
        """A volume in the mean position, moved to where each phase has it.

        Args:
            sharp: Use a spline, which keeps small foci bright. Linear interpolation is faster.
        """
        from scipy.ndimage import spline_filter

        values = spline_filter(volume, 2, np.float32, mode="nearest") if sharp else volume
        return (_shifted(values, -phase * self.field, self.block, order=2 if sharp else 1) for phase in self.phases)


class _Flow:
    """Gauss and Newton's steps for the field, which is in cells, and for the phases."""

    def __init__(self, roots: Volume, weights: Volume, phases: Volume, cell_mm: np.ndarray, noise: float) -> None:
        self._roots, self._weights, self.phases = roots, weights, phases
        self.field = np.zeros((3, *binned(roots[0], _BLOCK).shape), np.float32)
        self._to_cells = Interpolation(_BLOCK, roots.shape[1:])
        # For each of the field's directions and each axis: the weight of a step between two blocks.
        self._stiffness = np.square(np.divide.outer(cell_mm, cell_mm * _BLOCK) * noise / _STRAIN).astype(np.float32)

    def differences(self) -> tuple[Volume, Volume]:
        """The aligned frames less their mean, and that mean's gradient."""
        pairs = zip(self._roots, self.phases, strict=True)
        aligned = np.stack([_shifted(root, phase * self.field, _BLOCK, order=1) for root, phase in pairs])
        mean = weighted_sum(self._weights, aligned)
        return aligned - mean, np.array(np.gradient(mean))

    def improve(self) -> None:
        from scipy.sparse.linalg import LinearOperator, cg

        differences, gradient = self.differences()
        along = (gradient * self._to_cells(self.field)).sum(axis=0)
        error = weighted_sum(self._weights * self.phases, differences)
        products = binned(gradient[:, np.newaxis] * gradient, _BLOCK)

        def energy(flat: Volume) -> Volume:
            field = flat.reshape(self.field.shape)
            return (np.einsum("ij...,j...->i...", products, field) + self._bending(field)).ravel()

        pull = -binned(gradient * error, _BLOCK) - self._bending(self.field)
        step = cg(LinearOperator((pull.size, pull.size), energy, dtype=np.float32), pull.ravel(), maxiter=_SOLVER_STEPS)
        self.field += step[0].reshape(self.field.shape)
        if along.any():
            phases = self.phases - np.tensordot(differences, along, 3) / np.vdot(along, along)
            phases -= self._weights @ phases
            self.phases = phases / np.sqrt(self._weights @ np.square(phases))

    def _bending(self, field: Volume) -> Volume:
        """The gradient of the penalty on differences between neighbouring blocks."""
        result = np.zeros_like(field)
        for axis in range(3):
            values, target = (np.moveaxis(each, axis + 1, 1) for each in (field, result))
            steps = np.diff(values, axis=1) * self._stiffness[:, axis].reshape(3, 1, 1, 1)
            target[:, 1:] += steps
            target[:, :-1] -= steps
        return result


def _shifted(volume: Volume, offsets: Volume, block: Sequence[int], order: int) -> Volume:
    """For each voxel, the value that lies its offset away."""
    from scipy.ndimage import map_coordinates

    result, to_voxels = np.empty_like(volume), Interpolation(block, volume.shape)

    def shift(start: int) -> None:
        slab = slice(start, start + _SLAB)
        places = to_voxels(offsets, slab) + np.indices(result[slab].shape, np.float32)
        places[0] += start
        map_coordinates(volume, places, result[slab], order=order, mode="nearest", prefilter=False)

    in_threads(shift, range(0, len(volume), _SLAB))
    return result
