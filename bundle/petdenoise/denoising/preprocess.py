"""A volume made ready for a network: without padding, NaN or negative values, and on a common scale."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np

from petdenoise.denoising.masks import Mask, has_chance_zeros, mirror_into, rim_in_tissue, wide_zeros, without_padding
from petdenoise.denoising.model_info import Tiling
from petdenoise.denoising.noise_map import NoiseMap, estimator, joined
from petdenoise.denoising.runtime import MEASURED_ZERO, in_turn, release_memory
from petdenoise.denoising.tiling import Tile, plan_tiles, side_by_side
from petdenoise.errors import InputError
from petdenoise.measures.body import Body, positive_mean
from petdenoise.measures.noise import relative_noise
from petdenoise.scans.geometry.boxes import Box, placed_in, shape_of
from petdenoise.scans.geometry.orientation import as_axial, axial_affine, axial_geometry
from petdenoise.scans.scan import Affine, Scan, Spacing, Volume, only_finite
from petdenoise.threads import in_threads

MOST_CONTRAST = 100.0
"""In tissue levels. No network sees more, so an extreme focus cannot disturb its surroundings."""

_MAP_TILING = Tiling(multiple=(8, 8, 8), halo=(16, 16, 16), voxels=6_000_000)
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
        voxels, affine: The whole volume, as it was given.
        box: Where that part lies in the whole axial volume.
        channels: PET with zeros for values that are not finite, then the further images.
        not_finite: Where those values were, if there were any.
        pedestal: Added to the PET. A network takes zero as the floor of activity, so on the negative noise of
            back-projection it would raise the mean of the air and lower that of the body.
        scales: What each channel is divided by.
        hottest: The index of the highest voxel.
        roughness: Its `relative_noise`, which is known before the noise map is.
    """

    voxels: Volume
    affine: Affine
    box: Box
    channels: list[Volume]
    not_finite: Mask | None
    spacing: Spacing
    lowest: float
    pedestal: float
    scales: list[float]
    hottest: tuple[int, ...]
    roughness: float
    body: Body

    @classmethod
    def of(
        cls, given: Volume, affine: Affine, extras: Sequence[Volume] = (), roughness: float | None = None
    ) -> Self | None:
        """None if there is nothing but zeros and values that are not finite. `roughness` is that of the whole."""
        voxels = given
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
        pedestal = pedestal_of(channels[0]) if lowest < 0 else 0.0
        place = np.linalg.solve(
            axial_geometry(voxels.shape, affine)[1], affine @ (*np.unravel_index(hottest, voxels.shape), 1)
        )
        return cls(
            voxels=given,
            affine=affine,
            box=box,
            channels=channels,
            not_finite=None if not_finite is None else not_finite[box],
            spacing=spacing,
            lowest=float(lowest),
            pedestal=pedestal,
            scales=[positive_mean(voxels) + pedestal, *map(positive_mean, extras)],
            hottest=tuple(round(index) - side.start for index, side in zip(place[:3], box, strict=True)),
            roughness=relative_noise(channels[0], axial_affine(spacing)) if roughness is None or is_cut else roughness,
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
    def noise(self) -> NoiseMap:
        """Its blocks are tied to the hottest voxel, as the tiles of a network that takes them are."""
        tiles, predict = plan_tiles(self.body, _MAP_TILING, self.hottest), in_turn(estimator())
        units = self.scales[0], self.pedestal, self.tissue * self.scales[0]

        def map_of(tile: Tile) -> NoiseMap:
            pet = self.network_input(tile.seen, masked=True).channels[:1]
            np.minimum(pet, np.float32(MOST_CONTRAST * self.tissue), out=pet)
            corner = tuple(side.start for side in placed_in(tile.seen, self.box))
            return NoiseMap(predict(pet, self.spacing), corner, self.spacing, *units)

        parts = list(side_by_side(map_of, tiles))
        if len(tiles) > 1:  # The estimator would hold its memory while the denoiser takes its own.
            release_memory()
        return joined(parts, [placed_in(tile.kept, self.box) for tile in tiles])

    @cached_property
    def _has_chance_zeros(self) -> bool:
        return has_chance_zeros(self.channels[0], self.roughness, self.body.tissue - self.pedestal)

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
            part = np.pad(channel[within], margins, mode="reflect") if np.any(margins) else channel[within]
            np.divide(part, np.float32(scale), out=plane)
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
            np.copyto(pet, np.float32(MEASURED_ZERO), where=pet == 0)
            pet *= ~missing
        elif rim is not None:
            mirror_into(pet, missing)
        return Input(tile, missing, rim)


NOISE_MAPS: WeakKeyDictionary[Scan, NoiseMap] = WeakKeyDictionary()
"""The map of each static scan that was denoised and still holds its values, so that its report need not make one."""


def map_noise(voxels: Volume, affine: Affine) -> NoiseMap | None:
    """None if the volume holds no data."""
    source = Source.of(np.asarray(voxels, np.float32), affine)
    return source.noise if source else None


def estimate_noise(voxels: Volume, affine: Affine) -> NoiseMap:
    """The noise map of a three-dimensional volume in any units. Raises `InputError` if it holds no data."""
    if np.ndim(voxels) != 3 or not np.size(voxels) or not (noise := map_noise(voxels, affine)):
        raise InputError("the scan", "is empty or not one volume, so it has no noise map", "Give a PET volume")
    return noise


def pedestal_of(voxels: Volume) -> float:
    """What lifts nearly all values to zero or above."""
    sample = voxels.flat[:: voxels.size // _SAMPLED_VOXELS + 1]
    return max(-float(np.quantile(sample, _LEFT_NEGATIVE)), 0.0)
