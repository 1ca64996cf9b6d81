"""Sums of aligned frames, denoised by the network. They have the counts that single frames lack."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from petdenoise.denoising.checks import RETRY, Measures, compare, measure
from petdenoise.denoising.domain import is_far_too_noisy, require_counts
from petdenoise.denoising.grain import grain_shares
from petdenoise.denoising.joint.grids import Interpolation, new_array
from petdenoise.denoising.joint.motion import Motion
from petdenoise.denoising.joint.region import Region
from petdenoise.denoising.model import Model
from petdenoise.denoising.preprocess import Source
from petdenoise.denoising.volume import denoise_source
from petdenoise.errors import InputError
from petdenoise.measures.blocks import binned
from petdenoise.scans.scan import Volume, only_finite

_TINY = np.float32(1e-20)


class Guides(NamedTuple):
    """What the network made of a series.

    Attributes:
        images: The sum of all frames; those of the groups that have enough counts; and last 1 wherever there is data.
        first_raw: The first on bins, before it was denoised.
        grain: That of the first, as a share of each voxel's value.
        measures: Of the first, before it was denoised.
    """

    images: Volume
    first_raw: Volume
    grain: Volume | float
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
    affine, domain, raw, count = region.affine, model.description.domain, sums[0], 1
    measures, first_raw = measure(raw, affine), binned(raw, region.bin).copy()
    shares: Volume | float = 0.0
    if source := Source.of(raw, affine, extras, measures.noise):
        require_counts(subject, source, domain)
        first = denoise_source(source, model, grain=0)
        if failure := compare([measures], [measure(first, affine, foci=False)]).failure:
            raise InputError(subject, f"failed its checks: in the sum of its frames, {failure}", RETRY)
        shares = grain_shares(raw - first, first, region.spacing, source.body.tissue, grain) if grain else 0.0
        sums[0], measures = first, replace(measures, noise=source.noise.typical())
    for image in sums[1:-1]:
        if (source := Source.of(image, affine, extras)) and not is_far_too_noisy(source, domain):
            sums[count], count = denoise_source(source, model, grain=0, reuse_memory=True), count + 1
    sums[count] = region.measured
    return Guides(sums[: count + 1], first_raw, shares, measures)
