"""Breathing or the heartbeat, as one smooth field of displacements that each gate has a share of.

A plain sum of gates smears a small lesion. Aligned first, the sum shows it with all its counts.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.ndimage import map_coordinates
from scipy.sparse.linalg import LinearOperator, cg

from petdenoise.denoising.joint.components import Components
from petdenoise.denoising.joint.grids import CELL, Interpolation, smoothed, weighted_sum
from petdenoise.measures.blocks import binned
from petdenoise.measures.body import tissue_level
from petdenoise.measures.noise import MEDIAN_ABS_NORMAL
from petdenoise.scans.scan import Spacing, Volume

# Gates are at least this many, and their signal-to-noise ratios lie within this factor.
_FEWEST, _MOST_UNEVEN = 5, 3.0
# Their second component has this many times the variance beyond noise that the third has.
_OVER_NEXT = 2.0
# This share of their second curve is one period of a sine. A drift has 0.6, and a single frame's change far less.
_CYCLIC = 0.8
# No step between two gates is this share of that curve's range, as a single move would be.
_LARGEST_STEP = 0.75
# The flow must explain this share of what that curve's image has beyond this many standard deviations.
_LEAST_EXPLAINED, _BEYOND_NOISE = 0.8, 3.0
# The field has one value for each block of these cells. It is expected to change by this much for each millimetre.
_BLOCK, _STRAIN = (2, 2, 2), 0.16
_ROUNDS, _SOLVER_STEPS = 6, 60
# In tissue levels: what is added under the root that evens out the noise, and where the patient begins.
_AIR, _INSIDE = 0.1, 0.3


@dataclass(frozen=True, eq=False)
class Flow:
    """What lies at a place in the mean position lies, in each frame, further by its phase times the field.

    Attributes:
        phases: In standard deviations from their mean.
        field: `(3, slices, rows, columns)` in voxels, on blocks of `block` voxels.
    """

    phases: Volume
    field: Volume
    block: Sequence[int]

    @classmethod
    def of(cls, frames: Volume, over_time: Components, bin_: Sequence[int], spacing: Spacing) -> Self | None:
        """Horn and Schunck's optical flow, for all binned frames at once. None unless it explains how they differ."""
        mean = over_time.curves[:, 0]
        if not _are_gates(over_time) or min(frames.shape[1:]) <= 2 * CELL[0]:
            return None
        weights, cell = np.square(mean).astype(np.float32), np.multiply(bin_, CELL)
        cells = np.stack([binned(smoothed(frame), CELL) for frame in frames])
        cells /= over_time.synthesis[:, 0].reshape(-1, 1, 1, 1)
        tissue = tissue_level(level := weighted_sum(weights, cells))
        if not (inside := level > _INSIDE * tissue).any():
            return None
        roots = np.sqrt(np.maximum(cells + np.float32(_AIR * tissue), 0))
        phases = (over_time.curves[:, 1] / mean).astype(np.float32)
        before = weighted_sum(weights * phases, roots)[inside]
        # Most of the body is plain, so motion changes little there.
        noise = float(np.median(np.abs(before))) / MEDIAN_ABS_NORMAL + 1e-9
        fit = _Fit(roots, weights, phases, cell * spacing, noise)
        for _ in range(_ROUNDS):
            fit.improve()
        after = weighted_sum(weights * fit.phases, fit.differences()[0])[inside]
        first, last = (np.square(np.maximum(np.abs(each) - _BEYOND_NOISE * noise, 0)).sum() for each in (before, after))
        if last >= (1 - _LEAST_EXPLAINED) * first:
            return None
        return cls(fit.phases, fit.field * cell.reshape(3, 1, 1, 1).astype(np.float32), (cell * _BLOCK).tolist())

    def offsets(self, number: int, bin_: Sequence[int], shape: Sequence[int]) -> Volume:
        """A frame's displacements on a grid of such bins, in bins."""
        field = self.field * (self.phases[number] / np.reshape(bin_, (3, 1, 1, 1))).astype(np.float32)
        return Interpolation(np.floor_divide(self.block, bin_).tolist(), shape)(field)


def _are_gates(over_time: Components) -> bool:
    """A field can mimic noise, or a lesion that comes and goes. So it is sought only where frames go round a cycle."""
    curves, excess = over_time.curves, over_time.variances - 1
    if len(curves) < _FEWEST or curves[:, 0].max() > _MOST_UNEVEN * curves[:, 0].min():
        return False
    if excess[1] < _OVER_NEXT * excess[2]:
        return False
    phases = curves[:, 1] / curves[:, 0]
    powers, steps = np.abs(np.fft.fft(phases)) ** 2, np.abs(phases - np.roll(phases, 1))
    return bool(2 * powers[1] > _CYCLIC * powers[1:].sum() and steps.max() < _LARGEST_STEP * np.ptp(phases))


class _Fit:
    """Gauss and Newton's steps for the field, which is in cells, and for the phases."""

    def __init__(self, roots: Volume, weights: Volume, phases: Volume, cell_mm: np.ndarray, noise: float) -> None:
        self._roots, self._weights, self.phases = roots, weights, phases
        self.field = np.zeros((3, *binned(roots[0], _BLOCK).shape), np.float32)
        self._to_cells = Interpolation(_BLOCK, roots.shape[1:])
        # For each of the field's directions and each axis: the weight of a step between two blocks.
        self._stiffness = np.square(np.divide.outer(cell_mm, cell_mm * _BLOCK) * noise / _STRAIN).astype(np.float32)

    def differences(self) -> tuple[Volume, Volume]:
        """The aligned frames less their mean, and that mean's gradient."""
        field, places = self._to_cells(self.field), np.indices(self._roots.shape[1:], np.float32)
        pairs = zip(self._roots, self.phases, strict=True)
        aligned = np.stack([map_coordinates(root, places + at * field, order=1, mode="nearest") for root, at in pairs])
        mean = weighted_sum(self._weights, aligned)
        return aligned - mean, np.array(np.gradient(mean))

    def improve(self) -> None:
        differences, gradient = self.differences()
        along = (gradient * self._to_cells(self.field)).sum(axis=0)
        error = weighted_sum(self._weights * self.phases, differences)
        products = binned(gradient[:, np.newaxis] * gradient, _BLOCK)

        def energy(flat: Volume) -> Volume:
            field = flat.reshape(self.field.shape)
            return np.ravel(np.einsum("ij...,j...->i...", products, field) + self._bending(field))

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
