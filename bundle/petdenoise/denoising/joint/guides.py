"""Sums of aligned frames, denoised by the network. They have the counts that single frames lack."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from petdenoise.denoising.checks import RETRY, Measures, compare, measure
from petdenoise.denoising.domain import is_far_too_noisy, require_counts
from petdenoise.denoising.joint.grids import Interpolation, frame_grid, new_array
from petdenoise.denoising.joint.motion import Motion
from petdenoise.denoising.joint.region import Region
from petdenoise.denoising.model import Model
from petdenoise.denoising.preprocess import Source
from petdenoise.denoising.volume import denoise_source
from petdenoise.errors import InputError
from petdenoise.measures.blocks import binned
from petdenoise.measures.body import tissue_level
from petdenoise.scans.scan import Volume, only_finite

# A mean over n voxels is like a Gaussian filter whose width is this times √(n² − 1) of them.
_BOX_AS_GAUSSIAN = 0.68
# In tissue levels: what is added to the uptake, so that air has no detail.
_AIR = 0.1
_TINY = np.float32(1e-20)


class Guides(NamedTuple):
    """What the network made of a series.

    Attributes:
        images: The sum of all frames; those of the groups that have enough counts; and last 1 wherever there is data.
        variance: On bins, of the noise in the first before it was denoised.
        measures: Of the first, before it was denoised.
    """

    images: Volume
    variance: Volume
    measures: Measures


def aligned_frames(bins: Volume, motion: Motion, bin_: Sequence[int]) -> Volume:
    """The binned frames in one position. Where one lacks data, it gets the others' mean, scaled to its own level."""
    frames, levels = new_array(bins.shape), np.ones(len(bins), np.float32)
    for number, frame in enumerate(bins):
        frames[number] = motion.aligned(number, frame, bin_)
    if partial := [number for number, frame in enumerate(frames) if np.isnan(frame).any()]:
        for _ in range(3):
            covered = sum(level * np.isfinite(frame) for level, frame in zip(levels, frames, strict=True))
            mean = np.asarray(sum(map(only_finite, frames)) / (covered + _TINY))
            levels = np.abs([np.nansum(frame) / (mean.sum(where=np.isfinite(frame)) + _TINY) for frame in frames])
        for number in partial:
            np.copyto(frames[number], levels[number] * mean, where=np.isnan(frames[number]))
    return frames


def aligned_sums(region: Region, motion: Motion, aligned: Volume, weights: Volume) -> Volume:
    """A sum of the frames for each row of weights, at full resolution, with room for one more image."""
    sums = new_array((len(weights) + 1, *region.weights.shape))
    sums[:], from_bins = 0, Interpolation(region.bin, region.weights.shape)
    for number, its in enumerate(weights.T):
        frame = motion.aligned(number, region.read(number))
        if (lacking := np.isnan(frame)).any():
            frame = np.where(lacking, from_bins(aligned[number]), frame)
        for row in np.flatnonzero(its):
            sums[row] += its[row] * frame
    sums *= region.measured
    return sums


def denoised_sums(
    sums: Volume, region: Region, model: Model, extras: Sequence[Volume], grain: float, subject: object
) -> Guides:
    """Denoise them in place. Raises `InputError` if even the sum of all frames is too noisy, or fails the checks."""
    affine, domain, count = region.affine, model.description.domain, 1
    measures, variance = measure(sums[0], affine), np.zeros_like(binned(sums[0], region.bin))
    if source := Source.of(sums[0], affine, extras, measures.noise):
        require_counts(subject, source, domain)
        denoise_source(source, model, grain=grain, reuse_memory=True)
        if failure := compare([measures], [measure(sums[0], affine, foci=False)]).failure:
            raise InputError(subject, f"failed its checks: in the sum of its frames, {failure}", RETRY)
        width_mm = float(np.mean(_BOX_AS_GAUSSIAN * np.sqrt(np.square(region.bin) - 1) * region.spacing))
        variance = source.noise.sd(width_mm, binned(sums[0], region.bin), factors=region.bin) ** 2
        measures = replace(measures, noise=source.noise.typical())
    for image in _denoised_groups(sums[1:-1], sums[0], region, model, extras):
        sums[count], count = image, count + 1
    sums[count] = region.measured
    return Guides(sums[: count + 1], variance, measures)


def _denoised_groups(
    groups: Volume, first: Volume, region: Region, model: Model, extras: Sequence[Volume]
) -> Iterator[Volume]:
    """Those that have enough counts. Detail that is finer than the grid of single frames is that of the first guide."""
    factors, affine = frame_grid(region.spacing)
    to_voxels, extras = Interpolation(factors, first.shape), [binned(each, factors) for each in extras]
    detail = np.maximum(first, 0) + np.float32(_AIR * tissue_level(binned(first, region.bin))) + _TINY
    detail = detail / to_voxels(binned(detail, factors)) * region.measured
    for group in groups:
        source = Source.of(binned(group, factors), affine, extras)
        if source and not is_far_too_noisy(source, model.description.domain):
            yield detail * to_voxels(denoise_source(source, model, grain=0, reuse_memory=True))
