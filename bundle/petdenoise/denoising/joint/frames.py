"""Denoising all frames or gates of a scan together.

1. `components`: a few curves describe most of the series.
2. `guides`: the network denoises a few sums of frames, with gates aligned first (`motion`).
3. `fitting`: each curve's image is fitted to those guides, place by place.
4. `guard`: each frame is tested against the fit, and keeps what its own counts demand.

Only the guides are whole volumes. The frames are read and changed a slab at a time.
"""

from collections.abc import Callable, Sequence

import numpy as np

from petdenoise.denoising.checks import Measures
from petdenoise.denoising.joint.components import Components
from petdenoise.denoising.joint.fitting import fit_components, fitted
from petdenoise.denoising.joint.grids import CELL, Interpolation, new_array, weighted_sum
from petdenoise.denoising.joint.guard import Corrections, Guard
from petdenoise.denoising.joint.guides import GuideMaker
from petdenoise.denoising.joint.motion import Motion
from petdenoise.denoising.joint.region import Region
from petdenoise.denoising.model import Model
from petdenoise.measures.blocks import binned
from petdenoise.scans.geometry.orientation import as_axial
from petdenoise.scans.scan import Affine, Volume
from petdenoise.threads import in_threads

# The share of the work that is done after the guides, and after the guard.
_GUIDES_DONE, _GUARD_DONE = 0.6, 0.85


def denoise_frames(
    frames: Volume,
    affine: Affine,
    model: Model,
    strength: float = 1.0,
    extras: Sequence[Volume] = (),
    progress: Callable[[float], None] | None = None,
    *,
    grain: float | None = None,
    subject: object = "image",
) -> Measures | None:
    """Denoise `(frames, slices, rows, columns)` in place. The other arguments are those of `denoise_volume`.

    Returns the measures of the sum of frames that the network saw; None if the series is empty.

    Args:
        subject: What an `InputError` calls the scan.
    """
    report = progress or (lambda share: None)
    if (region := Region.of(frames, affine)) is None:
        return None
    bins, lowest, masks = region.survey()
    components = Components.of(bins)
    channels = [as_axial(extra, affine)[0][region.box] for extra in extras]
    maker = GuideMaker(region, model, channels, model.grain(grain), subject)
    motion = Motion.of(bins, components, region.bin, region.spacing)
    guides = maker.make(components, motion, lambda share: report(_GUIDES_DONE * share))
    if (images := guides.images) is None:
        report(1.0)
        return guides.measures

    coarse = np.stack([binned(each, region.bin) for each in (*images, region.measured.astype(np.float32))])
    weights = fit_components(bins, components.analysis, coarse, guides.first_raw, guides.moving)
    demands = None if model.bare else _guard(bins, weights, coarse, components)
    report(_GUARD_DONE)
    floors = np.minimum(lowest * region.scale, 0).reshape(-1, 1, 1, 1)
    shape, synthesis = region.weights.shape, components.synthesis
    from_bins, from_cells = (
        Interpolation(each, shape) for each in (region.bin, np.multiply(region.bin, CELL).tolist())
    )

    def apply(slab: slice) -> None:
        result = fitted(weights, np.concatenate([images[:, slab], [region.measured[slab]]]), from_cells, slab)
        guides.add_grain(result, slab)
        result = weighted_sum(synthesis, result)
        if demands:
            for number, offsets in from_cells.where_not_zero(demands.offsets, slab):
                result[number] += offsets
        result -= region.read((slice(None), slab))
        if demands:
            for number, shares in from_bins.where_not_zero(demands.shares, slab):
                result[number] *= 1 - shares
        result *= region.weights[slab] * np.float32(strength * region.scale)
        for number, bits in masks.items():
            result[number] *= 1 - np.unpackbits(bits[slab], axis=-1, count=shape[-1])
        result += (target := region.frames[:, slab])
        np.maximum(result, floors, out=target, where=np.isfinite(result))

    in_threads(apply, region.slabs)
    report(1.0)
    return guides.measures


def _guard(bins: Volume, weights: Volume, images: Volume, over_time: Components) -> Corrections:
    to_bins, components = Interpolation(CELL, images.shape[1:]), new_array((len(weights), *images.shape[1:]))
    for component, its in zip(components, weights, strict=True):
        component[:] = fitted(its[np.newaxis], images, to_bins)[0]
    return Guard(components, over_time).corrections(bins)
