"""The part of a series that holds the patient, read a frame or a slab at a time."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
from numpy.typing import NDArray

from petdenoise.denoising.joint.grids import BIN_MM, new_array
from petdenoise.denoising.masks import Mask, has_chance_zeros, wide_zeros, without_padding
from petdenoise.measures.blocks import binned, voxels_across
from petdenoise.measures.body import Body
from petdenoise.measures.noise import positive_mean, relative_noise
from petdenoise.measures.tissue import tissue_level
from petdenoise.scans.geometry.boxes import Box, affine_of, placed_in
from petdenoise.scans.geometry.orientation import as_axial, axial_geometry
from petdenoise.scans.scan import Affine, Spacing, Volume, only_finite
from petdenoise.threads import in_threads

# Of all frames together. A slab of this size stays near the processor's cache.
_SLAB_VOXELS = 4_000_000
# From this relative noise up, chance leaves wide holes in a frame, so only its padding is known to be unmeasured.
_HOLES_FROM_NOISE = 0.8


@dataclass(frozen=True, kw_only=True, eq=False)
class Region:
    """A box around the patient, in axial order.

    Attributes:
        frames: A view of the scan's voxels in that box.
        affine: Of the box.
        scale: Values are divided by this, so that the work is the same in any units.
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

    @classmethod
    def of(cls, frames: Volume, affine: Affine) -> Self | None:
        """None if there is nothing but zeros and values that are not finite."""
        axial, spacing = as_axial(frames, affine)
        total = np.empty(axial.shape[1:], np.float32)

        def add(slab: slice) -> None:
            with np.errstate(invalid="ignore", over="ignore"):
                total[slab] = axial[:, slab].mean(axis=0)
            if not np.isfinite(total[slab]).all():
                total[slab] = only_finite(axial[:, slab]).mean(axis=0)

        in_threads(add, _slabs(axial.shape))
        filled = without_padding(total)
        if not (total := total[filled]).size:
            return None
        body = Body(total)
        inner = body.box()
        measured = total[inner] != 0
        body.fade(weights := measured.astype(np.float32), inner)
        box = placed_in(inner, filled)
        return cls(
            frames=axial[:, *box],
            box=box,
            affine=affine_of(box, axial_geometry(frames.shape[1:], affine)[1]),
            spacing=spacing,
            scale=np.float32(positive_mean(total[inner])),
            measured=measured,
            weights=weights,
            bin=voxels_across(BIN_MM, spacing),
        )

    @property
    def slabs(self) -> list[slice]:
        return _slabs(self.frames.shape)

    def read(self, index: int | tuple[slice, slice]) -> Volume:
        """A scaled copy of a frame, or of a slab of all frames, with zeros for values that are not finite."""
        voxels = np.divide(self.frames[index], self.scale, order="C")
        return voxels if np.isfinite(voxels).all() else only_finite(voxels, copy=False)

    def weighted_sum(self, weights: Volume) -> Volume:
        return reduce(np.add, (weights[number] * self.read(number) for number in np.flatnonzero(weights).tolist()))

    def survey(self) -> tuple[Volume, Volume, dict[int, NDArray[np.uint8]]]:
        """The binned frames; each frame's lowest value; and as packed bits, the masks that single frames have."""
        bins = new_array((len(self.frames), *binned(self.weights, self.bin).shape))
        masks = {}

        def look(number: int) -> float:
            frame = self.read(number)
            bins[number] = binned(frame, self.bin)
            if (zeros := (frame == 0) & self.measured).any() and (mask := self._own_mask(frame, zeros)).any():
                masks[number] = np.packbits(mask, axis=-1)
            return float(frame.min())

        return bins, np.array(in_threads(look, range(len(bins))), np.float32), masks

    def _own_mask(self, frame: Volume, zeros: Mask) -> Mask:
        """The zeros that are no chance, as where motion correction or a shorter pass has left a frame without data."""
        noise = relative_noise(frame, self.affine)
        if not 0 < noise < _HOLES_FROM_NOISE:
            zeros[without_padding(frame)] = False
        elif has_chance_zeros(frame, noise, tissue_level(binned(frame, self.bin))):
            zeros &= wide_zeros(frame, self.spacing)
        return zeros


def _slabs(shape: tuple[int, ...]) -> list[slice]:
    step = max(_SLAB_VOXELS * shape[1] // math.prod(shape), 1)
    return [slice(start, start + step) for start in range(0, shape[1], step)]
