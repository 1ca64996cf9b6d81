"""A volume made ready for a network: without padding, NaN or negative values, and on a common scale."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from petdenoise.denoising.masks import Mask, has_chance_zeros, mirror_into, rim_in_tissue, wide_zeros, without_padding
from petdenoise.denoising.runtime import MEASURED_ZERO
from petdenoise.measures.body import Body
from petdenoise.measures.noise import positive_mean, relative_noise
from petdenoise.scans.geometry.boxes import Box, shape_of
from petdenoise.scans.geometry.orientation import as_axial, axial_affine, axial_geometry
from petdenoise.scans.scan import Affine, Spacing, Volume, only_finite
from petdenoise.threads import in_threads

_SAMPLED_VOXELS = 2**20
# The share of voxels that may stay negative, so that a few extreme ones do not set the pedestal.
_LEFT_NEGATIVE = 0.001


class Input(NamedTuple):
    """One tile: its channels, the voxels that were not measured, and the rim of a mask that cuts through uptake."""

    channels: Volume
    missing: Mask
    rim: Mask | None


@dataclass(frozen=True, kw_only=True, eq=False)
class Source:
    """The part of a volume that holds data, in axial order.

    Attributes:
        box: Where that part lies in the whole axial volume.
        channels: PET with zeros for values that are not finite, then the further images.
        not_finite: Where those values were, if there were any.
        pedestal: Added to the PET. A network takes zero as the floor of activity, so on the negative noise of
            back-projection it would raise the mean of the air and lower that of the body.
        scales: What each channel is divided by.
        hottest: The index of the highest voxel.
    """

    box: Box
    channels: list[Volume]
    not_finite: Mask | None
    spacing: Spacing
    lowest: float
    pedestal: float
    scales: list[float]
    hottest: tuple[int, ...]
    noise: float
    body: Body

    @classmethod
    def of(cls, voxels: Volume, affine: Affine, extras: Sequence[Volume], noise: float | None = None) -> Self | None:
        """None if there is nothing but zeros and values that are not finite. `noise` is that of the whole volume."""
        lowest, hottest = in_threads(lambda name: getattr(voxels, name)(), ("min", "argmax"))
        not_finite = None
        if not np.isfinite([lowest, voxels.flat[hottest]]).all():
            not_finite = as_axial(~np.isfinite(voxels), affine)[0]
            voxels = only_finite(voxels)
            lowest, hottest = voxels.min(), voxels.argmax()
        axial, spacing = as_axial(voxels, affine)
        box = without_padding(axial)
        channels = [as_axial(volume, affine)[0][box] for volume in (voxels, *extras)]
        if not channels[0].size:
            return None
        is_cut = channels[0].size < voxels.size
        pedestal = _pedestal(channels[0]) if lowest < 0 else 0.0
        place = np.linalg.solve(
            axial_geometry(voxels.shape, affine)[1], affine @ (*np.unravel_index(hottest, voxels.shape), 1)
        )
        return cls(
            box=box,
            channels=channels,
            not_finite=None if not_finite is None else not_finite[box],
            spacing=spacing,
            lowest=float(lowest),
            pedestal=pedestal,
            scales=[positive_mean(voxels) + pedestal, *map(positive_mean, extras)],
            hottest=tuple(round(index) - side.start for index, side in zip(place[:3], box, strict=True)),
            noise=relative_noise(channels[0], axial_affine(spacing)) if noise is None or is_cut else noise,
            body=Body(channels[0], pedestal),
        )

    @property
    def is_finite(self) -> bool:
        return self.not_finite is None

    @property
    def tissue(self) -> float:
        """The typical value inside the patient, on the network's scale."""
        return self.body.tissue / self.scales[0] or 1.0

    @cached_property
    def _has_chance_zeros(self) -> bool:
        return has_chance_zeros(self.channels[0], self.noise, self.body.tissue - self.pedestal)

    def network_input(self, box: Box, masked: bool) -> Input:
        """The channels within `box`, which may pass the volume's ends.

        Args:
            masked: The network wants zeros where nothing was measured. Any other gets the neighbours' mirror image.
        """
        lengths = self.channels[0].shape
        within = tuple(slice(max(side.start, 0), side.stop) for side in box)
        margins = [(max(-side.start, 0), max(side.stop - size, 0)) for side, size in zip(box, lengths, strict=True)]
        tile = np.empty((len(self.channels), *shape_of(box)), np.float32)
        for plane, channel, scale in zip(tile, self.channels, self.scales, strict=True):
            np.divide(np.pad(channel[within], margins, mode="reflect"), np.float32(scale), out=plane)
        pet = tile[0]
        missing = wide_zeros(pet, self.spacing) if self._has_chance_zeros else pet == 0
        if self.not_finite is not None:
            missing |= np.pad(self.not_finite[within], margins, mode="reflect")
        rim = rim_in_tissue(pet, missing, self.tissue)
        if self.pedestal:
            pet[~missing] += np.float32(self.pedestal / self.scales[0])
        if masked:
            for axis, (before, after) in enumerate(margins):
                planes = np.moveaxis(missing, axis, 0)
                planes[:before] = planes[len(planes) - after :] = True
            pet[pet == 0] = MEASURED_ZERO
            pet[missing] = 0
        elif rim is not None:
            mirror_into(pet, missing)
        return Input(tile, missing, rim)


def _pedestal(voxels: Volume) -> float:
    sample = voxels.flat[:: voxels.size // _SAMPLED_VOXELS + 1]
    return max(-float(np.quantile(sample, _LEFT_NEGATIVE)), 0.0)
