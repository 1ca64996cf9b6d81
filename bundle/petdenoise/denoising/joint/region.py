"""The part of a series that holds the patient, read a frame at a time."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from petdenoise.denoising.joint.grids import BIN_MM
from petdenoise.denoising.masks import Mask, has_chance_zeros, wide_zeros, without_padding
from petdenoise.measures.blocks import binned, voxels_across
from petdenoise.measures.body import Body, positive_mean, tissue_level
from petdenoise.measures.noise import relative_noise
from petdenoise.scans.geometry.boxes import Box, affine_of, placed_in
from petdenoise.scans.geometry.orientation import as_axial, axial_geometry
from petdenoise.scans.scan import Affine, Spacing, Volume, only_finite

# From this relative noise up, chance leaves wide holes in a frame, so only its padding is known to be unmeasured.
_HOLES_FROM_NOISE = 0.8


@dataclass(frozen=True, kw_only=True, eq=False)
class Region:
    """A box around the patient, in axial order.

    Attributes:
        frames: A view of the scan's voxels in that box.
        affine: Of the box.
        scale: Values are divided by this, so that the work is the same in any units.
        measured: Where any frame has data.
        weights: The share of a change that each voxel takes: 0 where no frame has data, and fading out in air.
        bin: The voxels along each edge of a bin.
    """

    frames: Volume
    box: Box
    affine: Affine
    spacing: Spacing
    scale: np.float32
    measured: Mask
    weights: Volume
    bin: list[int]
    _noises: dict[int, float] = field(default_factory=dict)

    @classmethod
    def of(cls, frames: Volume, affine: Affine) -> Self | None:
        """None if there is nothing but zeros and values that are not finite."""
        axial, spacing = as_axial(frames, affine)
        total = np.zeros_like(axial[0], np.float32)
        for frame in axial:
            total += frame if np.isfinite(frame).all() else only_finite(frame)
        filled = without_padding(total)
        if not (total := total[filled]).size:
            return None
        body = Body(total)
        inner = body.box()
        measured = np.ascontiguousarray(total[inner] != 0)
        body.fade(weights := measured.astype(np.float32), inner)
        box = placed_in(inner, filled)
        return cls(
            frames=axial[:, *box],
            box=box,
            affine=affine_of(box, axial_geometry(frames.shape[1:], affine)[1]),
            spacing=spacing,
            scale=np.float32(positive_mean(total[inner]) / len(frames)),
            measured=measured,
            weights=weights,
            bin=voxels_across(BIN_MM, spacing),
        )

    def read(self, number: int) -> Volume:
        """A scaled copy of a frame, with NaN where it lacks data that other frames have."""
        frame = np.divide(self.frames[number], self.scale, order="C", dtype=np.float32)
        lacking = ~np.isfinite(frame)
        frame[lacking] = 0
        if (zeros := (frame == 0) & self.measured).any():
            frame[self._without_chance(number, frame, zeros) | (lacking & self.measured)] = np.nan
        return frame

    def _without_chance(self, number: int, frame: Volume, zeros: Mask) -> Mask:
        """The zeros that motion correction or a shorter pass has left."""
        if number not in self._noises:
            self._noises[number] = relative_noise(frame, self.affine)
        if not 0 < (noise := self._noises[number]) < _HOLES_FROM_NOISE:
            zeros[without_padding(frame)] = False
        elif has_chance_zeros(frame, noise, tissue_level(binned(frame, self.bin))):
            zeros &= wide_zeros(frame, self.spacing)
        return zeros
