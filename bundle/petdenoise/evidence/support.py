"""How strongly the raw data support a focus of a denoised image.

A denoiser can turn a clump of noise into a focus that looks definite. The evidence for a focus therefore comes
from the raw image alone: how far it rises there under a matched filter, in units of the noise map.
"""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from petdenoise.denoising.noise_map import NoiseMap
from petdenoise.denoising.preprocess import Source
from petdenoise.measures.noise import LocalNoise
from petdenoise.measures.tissue import observer_tissue_level, tissue_level
from petdenoise.scans.geometry.orientation import axial_affine
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.scans.scan import Spacing, Volume
from petdenoise.threads import in_threads

WELL_SUPPORTED = 6.5
"""The least support that noise alone seldom reaches anywhere in a scan."""
SHELL_MM = 14.0
"""The least radius of the shell that a focus rises over."""
LEAST_LEVEL = 0.5
"""In tissue levels. Colder tissue counts as this, so that a few counts in a lung are no high contrast."""

_FILTERS_MM = (6.0, 11.0)
_LEAST_NOISE, _END_SLICES = 1e-3, 3
# The two tissue levels never differ by this factor in a patient without such a focus.
_EXTREME = 20.0
_DIRECTIONS = np.array([step for step in np.ndindex(3, 3, 3) if step != (1, 1, 1)]) - 1.0
_DIRECTIONS /= np.linalg.norm(_DIRECTIONS, axis=1, keepdims=True)


class Rise(NamedTuple):
    """How far both images rise at one place, over the median of a shell around it, in tissue levels.

    Attributes:
        ridge: How far the brightest part of the shell does so too, as at a rib or the edge of an organ.
        noise: The standard deviation of the raw image there.
    """

    raw: float
    denoised: float
    ridge: float
    noise: float

    @property
    def support(self) -> float:
        return max(self.raw - min(self.ridge, self.raw / 2), 0.0) / self.noise

    @property
    def kept(self) -> float:
        return self.denoised / self.raw if self.raw > 0 else 1.0


class Scale:
    """Both images under one Gaussian filter, which is the matched filter for foci of about its width.

    Attributes:
        raw, denoised: The filtered images, in tissue levels.
        typical_noise: The raw one's standard deviation at the tissue's level.
    """

    def __init__(self, raw: Volume, denoised: Volume, spacing: Spacing, noise: NoiseMap | None, fwhm_mm: float) -> None:
        self._spacing, self._noise, self._fwhm_mm = np.asarray(spacing), noise, fwhm_mm
        self.raw, self.denoised = (blur(volume, spacing, fwhm_mm) for volume in (raw, denoised))
        self._tissue = tissue = _tissue(self.denoised)
        self.raw /= tissue
        self.denoised /= tissue
        self.typical_noise = max(noise.typical(fwhm_mm) if noise else 0.0, _LEAST_NOISE)

    def noise(self, position: ArrayLike, level: float) -> float:
        """The raw image's standard deviation at a voxel, if its uptake were `level`."""
        uptake = max(level, LEAST_LEVEL) * self._tissue
        found = self._noise.sd_at(self._fwhm_mm, uptake, position).item() if self._noise else 0.0
        # In a scan's last slices the noise rises more steeply than the map's blocks can follow.
        plane = round(float(np.asarray(position)[0]))
        is_end = min(plane, len(self.raw) - 1 - plane) < _END_SLICES
        own = self.textures[0].near(position) * max(level, LEAST_LEVEL) ** 0.5 if is_end else 0.0
        return max(found / self._tissue, own, _LEAST_NOISE)

    @cached_property
    def textures(self) -> list[LocalNoise]:
        """How uneven each image is to the eye, whether from noise or from anatomy."""
        # Wider filters make noise alike over longer distances, so its samples are taken farther apart.
        spacing = self._spacing * _FILTERS_MM[0] / self._fwhm_mm
        return [LocalNoise(image, self.denoised, spacing) for image in (self.raw, self.denoised)]

    def shells(self, image: Volume, positions: ArrayLike, radius_mm: float) -> Volume:
        """For each position, the image's value there and then its 26 values on a shell."""
        offsets = np.vstack([(0, 0, 0), _DIRECTIONS]) * radius_mm / self._spacing
        points = np.moveaxis(np.asarray(positions)[..., np.newaxis, :] + offsets, -1, 0)
        return np.asarray(ndimage.map_coordinates(image, points, order=1, mode="nearest"))

    def rise(self, position: ArrayLike, radius_mm: float) -> Rise:
        raw, denoised = (self.shells(image, position, radius_mm) for image in (self.raw, self.denoised))
        raw_rise, rise = (float(values[0] - np.median(values[1:])) for values in (raw, denoised))
        ridge = float(np.quantile(denoised[1:], 0.9) - np.median(denoised[1:]))
        # Counting noise grows with the level. Taking it at the top of the focus allows for noise's long tail.
        return Rise(raw_rise, rise, ridge, self.noise(position, float(raw[0])))


def _tissue(image: Volume) -> float:
    """The observer's level, unless one extreme focus holds most of the activity and so sets that level."""
    level, by_volume = observer_tissue_level(image), tissue_level(image[::2, ::2, ::2])
    return (by_volume if level > _EXTREME * by_volume else level) or 1.0


def scales_of(raw: Volume, denoised: Volume, spacing: Spacing) -> list[Scale]:
    """The finer one comes first."""
    source = Source.of(raw, axial_affine(spacing))
    return in_threads(partial(Scale, raw, denoised, spacing, source.noise if source else None), _FILTERS_MM)
