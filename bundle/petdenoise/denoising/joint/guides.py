"""Sums of frames, denoised by the network. They have the counts that single frames lack."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from petdenoise.denoising.checks import RETRY, Measures, compare, measure
from petdenoise.denoising.domain import is_far_too_noisy, require_counts
from petdenoise.denoising.grain import grain_shares
from petdenoise.denoising.joint.components import Components, Matrix
from petdenoise.denoising.joint.grids import new_array, smoothed, weighted_sum
from petdenoise.denoising.joint.motion import Motion
from petdenoise.denoising.joint.region import Region
from petdenoise.denoising.joint.scores import Scorer, soft_threshold
from petdenoise.denoising.model import Model
from petdenoise.denoising.preprocess import Source
from petdenoise.denoising.volume import denoise_source
from petdenoise.errors import InputError
from petdenoise.measures.blocks import binned, interpolated
from petdenoise.measures.body import Body
from petdenoise.scans.scan import Volume
from petdenoise.threads import in_threads

# Rounding alone changes a value of about 1 by less.
_UNCHANGED = 1e-5
# Further components of one motion hold next to nothing.
_MOST_MOVING = 4
# The frames take most of the memory, so the network gets less than for a static scan.
_TILE_VOXELS = 3_500_000
# In standard deviations. There is one sum and many frames, so its limits can be lower than theirs.
_SUPPORTED_SD = (4.5, 5.5)


class Guides(NamedTuple):
    """What the network made of a series.

    Attributes:
        measures: Of the sum of all frames, before it was denoised.
        first_raw: That sum on bins, before it was denoised.
        images: That sum first, and last those of the groups that have enough counts. None if nothing was changed.
        moving: With motion, this many images stand for the first. They are the components of that sum as it moves.
        grain: That of the sum, as a share of each voxel's value; or with motion, as its components.
    """

    measures: Measures
    first_raw: Volume
    images: Volume | None = None
    moving: int = 0
    grain: Volume | None = None

    def add_grain(self, components: Volume, slab: slice) -> None:
        """After the fit, which would take grain for anatomy."""
        if self.grain is not None and self.moving:
            components[: self.moving] += self.grain[:, slab]
        elif self.grain is not None:
            components *= 1 + self.grain[slab]


@dataclass(frozen=True)
class GuideMaker:
    """The model with its further channels and grain, for one region. An `InputError` calls the scan `subject`."""

    region: Region
    model: Model
    extras: Sequence[Volume]
    grain: float
    subject: object

    def make(self, components: Components, motion: Motion | None, progress: Callable[[float], None]) -> Guides:
        """Raises `InputError` if even the sum of all frames is too noisy, or fails the checks."""
        region, composites = self.region, components.composites()
        moving = min(len(components.variances), _MOST_MOVING) if motion else 0
        kept = max(moving, 1)
        images = new_array((kept + len(composites) - 1, *region.weights.shape))
        sums = images[kept - 1 :]

        def add(slab: slice) -> None:
            sums[:, slab] = weighted_sum(composites, region.read((slice(None), slab)))

        in_threads(add, region.slabs)
        raw, first_raw = sums[0], binned(sums[0], region.bin).copy()
        if motion:
            raw = motion.aligned(map(region.weighted_sum, motion.members * composites[0]))
        first, measures = self._first(raw)
        if np.allclose(first, raw, rtol=_UNCHANGED, atol=_UNCHANGED):
            return Guides(measures, first_raw)
        if not self.model.bare:
            first += self._supported(raw, first) * (raw - first)
        grain = grain_shares(raw - first, first, region.spacing, Body(raw).tissue, self.grain) if self.grain else None
        if motion:
            curves = motion.members @ (components.curves[:, :1] * components.curves[:, :moving])
            images[:moving] = _moving_components(motion.placed(first), curves, first.shape)
            if grain is not None:
                grain = _moving_components(motion.placed(grain * first, sharp=False), curves, first.shape)
        else:
            images[0] = first
        del raw, first
        for number, image in enumerate(sums[1:], start=1):
            progress(number / len(sums))
            source = Source.of(image, region.affine, self.extras)
            if source and not is_far_too_noisy(source, self.model.description.domain):
                images[kept], kept = self._denoised(source), kept + 1
        return Guides(measures, first_raw, images[:kept], moving, grain)

    def _first(self, raw: Volume) -> tuple[Volume, Measures]:
        affine = self.region.affine
        measures = measure(raw, affine)
        if (source := Source.of(raw, affine, self.extras, measures.noise)) is None:
            return raw, measures
        require_counts(self.subject, source, self.model.description.domain)
        result = self._denoised(source)
        if failure := compare([measures], [measure(result, affine, foci=False)]).failure:
            raise InputError(self.subject, f"failed its checks: in the sum of its frames, {failure}", RETRY)
        return result, replace(measures, noise=source.noise.typical())

    def _supported(self, raw: Volume, first: Volume) -> Volume:
        """The share to put back of foci that the network has left faint. Every frame's fit would lack them."""
        coarse_raw, coarse = (binned(each, self.region.bin) for each in (raw, first))
        shares = soft_threshold(Scorer(coarse)(coarse_raw, coarse, smoothed(coarse)).foci, _SUPPORTED_SD)
        return interpolated(shares, self.region.bin, raw.shape)

    def _denoised(self, source: Source) -> Volume:
        description = self.model.description
        tiling = replace(description.tiling, voxels=min(description.tiling.voxels, _TILE_VOXELS))
        model = replace(self.model, description=replace(description, tiling=tiling))
        return denoise_source(source, model, grain=0)


def _moving_components(placed: Iterable[Volume], curves: Matrix, shape: tuple[int, ...]) -> Volume:
    """The components of a series in which one volume only moves. `curves` has each place's share of each."""
    components = new_array((curves.shape[1], *shape))
    components[:] = 0
    for shares, volume in zip(curves.astype(np.float32), placed, strict=True):
        for component, share in zip(components, shares, strict=True):
            component += share * volume
    return components
