"""Each frame denoised by itself, and its noise map: what the shared result is held against."""

from collections.abc import Callable, Sequence

import numpy as np

from petdenoise.denoising.joint.grids import Interpolation, frame_grid, new_array
from petdenoise.denoising.joint.region import Region
from petdenoise.denoising.model import Model
from petdenoise.denoising.noise_map import NoiseMap
from petdenoise.denoising.preprocess import Source
from petdenoise.denoising.volume import denoise_source
from petdenoise.measures.blocks import binned
from petdenoise.scans.scan import Spacing, Volume, only_finite

# Smoothing twice has a standard deviation of one bin.
_FWHM_IN_BINS = 2.355


class Alone:
    """The frames of a region, one by one.

    Attributes:
        raw: On bins. NaN where a frame lacks data.
        spacing: Of the bins.
        maps: Each frame's noise; None if it is empty.
    """

    def __init__(
        self, region: Region, model: Model, extras: Sequence[Volume], grain: float, progress: Callable[[float], None]
    ) -> None:
        (factors, affine), count = frame_grid(region.spacing), len(region.frames)
        extras = [binned(each, factors) for each in extras]
        self._to_voxels, self._per_bin = Interpolation(factors, region.weights.shape), np.divide(region.bin, factors)
        self.spacing: Spacing = tuple(np.multiply(region.bin, region.spacing).tolist())
        self._changes = new_array((count, *binned(region.weights, factors).shape))
        self.raw = new_array((count, *binned(region.weights, region.bin).shape))
        self.maps: list[NoiseMap | None] = []
        for number in range(count):
            frame = region.read(number)
            self.raw[number], frame = binned(frame, region.bin), binned(frame, factors)
            source = Source.of(frame, affine, extras)
            self._changes[number] = only_finite(denoise_source(source, model, grain=grain) - frame) if source else 0
            self.maps.append(source.noise if source else None)
            progress((number + 1) / count)

    def change(self, number: int) -> Volume:
        """What denoising adds to each voxel of a frame."""
        return self._to_voxels(self._changes[number])

    def sd(self, number: int, level: Volume) -> Volume:
        """A frame's noise on bins, once they are smoothed twice, where its uptake is `level`."""
        if (noise := self.maps[number]) is None:
            return np.full_like(level, np.inf)
        return noise.sd(_FWHM_IN_BINS * float(np.mean(self.spacing)), level, factors=self._per_bin.tolist())
