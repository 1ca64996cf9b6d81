"""Denoising all frames or gates of a scan together.

1. `alone`: each frame is denoised by itself, and gets its noise map.
2. `motion`, or `flow` for gates: the frames are aligned, for sharing only.
3. `shared`: a few curves (`components`) are fitted (`fitting`) to a few denoised sums of frames (`guides`).
4. `agreement`: a frame takes the shared result where its own counts agree with it, and its own result elsewhere.
   Its grain keeps part of what is too faint to test.
5. `first_pass` treats the brightest and the emptiest places of the earliest frames.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from petdenoise.denoising.checks import Measures
from petdenoise.denoising.joint.agreement import disagreement, own_parts
from petdenoise.denoising.joint.alone import Alone
from petdenoise.denoising.joint.components import Components
from petdenoise.denoising.joint.first_pass import empty_tissue, raw_shares
from petdenoise.denoising.joint.flow import Flow
from petdenoise.denoising.joint.grids import Interpolation, slabs
from petdenoise.denoising.joint.guides import aligned_frames, aligned_sums, denoised_sums
from petdenoise.denoising.joint.motion import Motion
from petdenoise.denoising.joint.region import Region
from petdenoise.denoising.joint.shared import Shared
from petdenoise.denoising.model import Model
from petdenoise.denoising.runtime import release_memory
from petdenoise.measures.blocks import binned
from petdenoise.scans.geometry.orientation import as_axial
from petdenoise.scans.scan import Affine, Volume, only_finite
from petdenoise.threads import in_threads

# The share of the work that is done after the first step, and after the third.
_ALONE_DONE, _SHARED_DONE = 0.5, 0.8
# The frames take most of the memory, so the network gets less than for a static scan.
_TILE_VOXELS = 3_500_000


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
    channels, grain = [as_axial(extra, affine)[0][region.box] for extra in extras], model.grain(grain)
    tiling = replace(model.description.tiling, voxels=min(model.description.tiling.voxels, _TILE_VOXELS))
    model = replace(model, description=replace(model.description, tiling=tiling))
    alone = Alone(region, model, channels, grain, lambda share: report(_ALONE_DONE * share))
    motion = _motion(alone.raw, region)
    aligned, are_gates = aligned_frames(alone.raw, motion, region.bin), motion.flow is not None
    over_time = Components.of(aligned)
    # Aligned gates look alike, so sums of some of them would add nothing but noise.
    sums = aligned_sums(region, motion, aligned, over_time.composites()[: 1 if are_gates else None])
    guides = denoised_sums(sums, region, model, channels, grain, subject)
    release_memory()
    shared = Shared(aligned, over_time, guides, motion, region.bin)
    excess = disagreement(alone, shared.bins, over_time.curves[:, 0] ** 2, are_gates)
    total = binned(guides.images[0], region.bin)
    # Nothing comes or goes between gates, so the grain of their sum is enough.
    grain = 0 if are_gates else grain
    report(_SHARED_DONE)

    for number in range(len(frames)):
        if (change := alone.change(number)).any():
            maps = _blend(number, alone, shared.bins, binned(change, region.bin), excess[number], total, grain)
            _apply(region, number, shared.voxels(number), change, maps, strength)
        report(_SHARED_DONE + (1 - _SHARED_DONE) * number / len(frames))
    report(1.0)
    return guides.measures


def _motion(bins: Volume, region: Region) -> Motion:
    """The flow of gates, or else each frame's rigid motion."""
    at_rest = Motion.at_rest(len(bins), region.spacing)
    filled = aligned_frames(bins, at_rest, region.bin)
    if flow := Flow.of(filled, Components.of(filled), region.bin, region.spacing):
        return replace(at_rest, flow=flow)
    return Motion.of(bins, region.bin, region.spacing)


def _blend(
    number: int, alone: Alone, shared: Volume, change: Volume, excess: Volume, total: Volume, grain: float
) -> Volume:
    """On bins, as `_apply` takes them: what `own_parts`, `raw_shares` and `empty_tissue` give for a frame."""
    raw, result, sd = alone.raw[number], shared[number], partial(alone.sd, number)
    own, added = own_parts(alone, number, result, raw + change, excess, grain)
    result = result + own * only_finite(raw + change - result) + added
    result = only_finite(np.where(np.isnan(result), raw + change, result))
    kept = np.zeros_like(own)
    if 0 < number < len(shared) - 1:
        beside = (shared[number - 1] + shared[number + 1]) / 2
        kept = raw_shares(result, np.where(np.isnan(beside), result, beside), sd)
    return np.stack([own, added, kept, *empty_tissue(result, raw, total, sd)])


def _apply(region: Region, number: int, shared: Volume, own_change: Volume, maps: Volume, strength: float) -> None:
    frame, from_bins = region.read(number), Interpolation(region.bin, shared.shape)
    floor = np.fmin(np.fmin.reduce(frame, axis=None) * region.scale, 0)

    def apply(slab: slice) -> None:
        own, added, kept, empty, filling = from_bins(maps, slab)
        raw, target = frame[slab], region.frames[number, slab]
        change = np.where(np.isnan(shared[slab]), own_change[slab], shared[slab] - raw)
        change += own * (own_change[slab] - change) + added
        change *= 1 - kept
        change += filling - empty * (raw + change)
        change *= region.weights[slab] * np.float32(strength * region.scale)
        change += target
        np.maximum(change, floor, out=target, where=np.isfinite(change))

    in_threads(apply, slabs(shared.shape))
