"""A PET scanner: from a phantom to counts, and from counts to an image."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft, ndimage

from petdenoise.scans.geometry.smoothing import FWHM_PER_SIGMA, blur
from petdenoise.scans.scan import Volume
from petdenoise.simulation.fields import Triple
from petdenoise.simulation.phantom import Phantom
from petdenoise.simulation.projector import Projector

_SCATTER_FWHM_MM = 150.0
_EDGE_PRESERVATION = 2.0
"""Gamma of the relative difference penalty (Nuyts et al. 2002), as Q.Clear has it."""


@dataclass(frozen=True, kw_only=True)
class Scanner:
    """Hardware and protocol. Slices are projected side by side, with no oblique rays.

    Attributes:
        counts: True events for each mL at SUV 1, at full dose and before attenuation.
        resolution_mm: FWHM of the detectors' blur.
        scatter: Scattered events for each true one.
        randoms: Random coincidences for each true event.
        tof_mm: Timing resolution as a length (400 ps is 60 mm), or None for no time of flight.
        bed_mm: Distance between bed positions, or None for even sensitivity along the axis.
        bed_dip: Sensitivity where beds overlap, relative to their centres.
        slice_sharing: The share of a slice's events that each neighbour gets, up to a third. As in a 3D
            reconstruction, the noise is then correlated along the axis before any filter.
        angles: Projection angles; by default 0.6 for each pixel of the width.
        iterations: Of OSEM; 0 gives filtered back-projection.
        penalty: Above 0, the likelihood is penalised by neighbours' relative differences, as in GE's Q.Clear. The
            weight is relative to the mean sensitivity: 0.01 is light, and 0.1 is heavy. Use 6 or more iterations.
        modelled_mm: FWHM of the blur that the reconstruction models (point-spread modelling).
        filter_mm: FWHM of the Gaussian post-filter in the slice.
        axial_filter_mm: The same along the axis.
    """

    counts: float = 25000.0
    resolution_mm: float = 5.0
    scatter: float = 0.4
    randoms: float = 0.4
    tof_mm: float | None = None
    bed_mm: float | None = None
    bed_dip: float = 0.5
    slice_sharing: float = 0.0
    angles: int | None = None
    iterations: int = 3
    subsets: int = 12
    penalty: float = 0.0
    modelled_mm: float = 0.0
    filter_mm: float = 4.0
    axial_filter_mm: float = 4.0

    def acquire(self, phantom: Phantom, rng: np.random.Generator) -> "Acquisition":
        """Scan a phantom at full dose."""
        return Acquisition(self, phantom.activity, phantom.attenuation, phantom.spacing, rng)


@dataclass(frozen=True)
class _Subset:
    """Some of the angles: their projector, the share of events that is detected, and the mean counts."""

    projector: Projector
    efficiency: Volume
    background: Volume
    expected: Volume


class Acquisition:
    """The events of one full-dose scan. Pixels count as square, with their mean edge."""

    def __init__(
        self, scanner: Scanner, activity: Volume, attenuation: Volume, spacing: Triple, rng: np.random.Generator
    ) -> None:
        self.scanner, self.spacing = scanner, spacing
        self._pixel_mm = math.sqrt(spacing[1] * spacing[2])
        self._seed = int(rng.integers(2**63))
        self._slices, rows, columns = activity.shape
        each = math.ceil((scanner.angles or 0.6 * max(rows, columns)) / scanner.subsets)
        angles = np.linspace(0, np.pi, each * scanner.subsets, endpoint=False).reshape(each, -1).T
        # Golden-ratio steps keep consecutive subsets far apart.
        angles = angles[np.argsort(np.arange(scanner.subsets) * 0.618034 % 1).argsort()]
        gain = scanner.counts * math.prod(spacing) / 1000 / angles.size * self._axial_sensitivity(rng)
        emission, absorption = (np.ascontiguousarray(np.moveaxis(volume, 0, -1)) for volume in (activity, attenuation))
        tof_bin = scanner.tof_mm / self._pixel_mm if scanner.tof_mm else None
        self._subsets = [
            self._project(Projector((rows, columns), subset, tof_bin), emission, absorption, gain) for subset in angles
        ]

    def reconstruct(self, dose: float = 1.0) -> Volume:
        """The image from a fraction of the same events, scaled back to SUV."""
        rng = np.random.default_rng([self._seed, round(dose * 1e9)])
        events = self._events if dose == 1 else [rng.binomial(counts, dose) for counts in self._events]
        return self._image([(counts / dose).astype(np.float32) for counts in events])

    def rescan(self, rng: np.random.Generator, dose: float = 1.0) -> Volume:
        """The image from another scan of the same phantom, with events of its own."""
        return self._image([(rng.poisson(dose * each.expected) / dose).astype(np.float32) for each in self._subsets])

    def noise_free(self) -> Volume:
        """The same reconstruction, from the mean counts."""
        return self._image([subset.expected for subset in self._subsets])

    @cached_property
    def _events(self) -> list[np.ndarray]:
        rng = np.random.default_rng(self._seed)
        return [rng.poisson(subset.expected) for subset in self._subsets]

    def _axial_sensitivity(self, rng: np.random.Generator) -> Volume:
        if self.scanner.bed_mm is None:
            return np.ones(self._slices, np.float32)
        beds = np.arange(self._slices) * self.spacing[0] / self.scanner.bed_mm + rng.random()
        return (1 - (1 - self.scanner.bed_dip) * abs(2 * (beds % 1) - 1)).astype(np.float32)

    def _detector_blur(self, sinogram: Volume, fwhm_mm: float) -> Volume:
        sigma = fwhm_mm / FWHM_PER_SIGMA / np.array([self._pixel_mm, self.spacing[0]])
        return np.asarray(ndimage.gaussian_filter(sinogram, sigma, axes=(2, 3), truncate=3.0)) if fwhm_mm else sinogram

    def _project(self, projector: Projector, emission: Volume, absorption: Volume, gain: Volume) -> _Subset:
        efficiency = gain * np.exp(-self._pixel_mm * projector.forward(absorption).sum(axis=1, keepdims=True))
        trues = efficiency * self._detector_blur(projector.forward(emission), self.scanner.resolution_mm)
        spread = ndimage.uniform_filter1d(
            trues.mean(axis=3, keepdims=True), round(_SCATTER_FWHM_MM / self._pixel_mm), 2
        )
        background = np.maximum(self.scanner.scatter * spread + self.scanner.randoms * trues.mean(), 1e-12)
        background = (background * gain / gain.mean()).astype(np.float32)
        return _Subset(projector, efficiency.astype(np.float32), background, (trues + background).astype(np.float32))

    def _image(self, sinograms: list[Volume]) -> Volume:
        if share := self.scanner.slice_sharing:
            sinograms = [ndimage.correlate1d(each, (share, 1 - 2 * share, share)) for each in sinograms]
        image = self._osem(sinograms) if self.scanner.iterations else self._filtered_back_projection(sinograms)
        widths = (self.scanner.axial_filter_mm, self.scanner.filter_mm, self.scanner.filter_mm)
        return blur(np.ascontiguousarray(np.moveaxis(image, -1, 0)), self.spacing, widths)

    def _back_project(self, subset: _Subset, sinogram: Volume) -> Volume:
        weighted = np.broadcast_to(subset.efficiency * sinogram, subset.expected.shape)
        return subset.projector.backward(self._detector_blur(weighted, self.scanner.modelled_mm))

    @cached_property
    def _inverse_sensitivities(self) -> list[Volume]:
        return [np.reciprocal(self._back_project(subset, np.ones(1, np.float32))) for subset in self._subsets]

    def _osem(self, sinograms: list[Volume]) -> Volume:
        """Ordinary-Poisson ordered-subsets expectation maximisation, from an even image of the right total.

        With a penalty it is block-sequential regularised EM: each update is followed by a step down the penalty.
        """
        trues = sum(float((subset.expected - subset.background).sum()) for subset in self._subsets)
        image = np.full_like(self._inverse_sensitivities[0], trues / (1 / self._inverse_sensitivities[0]).sum())
        image /= len(self._subsets)
        for _ in range(self.scanner.iterations):
            for subset, measured, inverse in zip(self._subsets, sinograms, self._inverse_sensitivities, strict=True):
                model = self._detector_blur(subset.projector.forward(image), self.scanner.modelled_mm)
                # The small term keeps a subset with no events from fixing a voxel at zero for good.
                ratio = np.divide(measured, subset.efficiency * model + subset.background) + np.float32(1e-3)
                image *= self._back_project(subset, ratio)
                image *= inverse
                if self.scanner.penalty:
                    image *= 1 - self._penalty_weights * _roughness(image)
        return image

    @cached_property
    def _penalty_weights(self) -> Volume:
        """The penalty counts for more where fewer events are detected. The limit keeps its steps stable."""
        inverse = np.mean(self._inverse_sensitivities, axis=0)
        return np.minimum(self.scanner.penalty * inverse * np.mean(1 / inverse), np.float32(0.5))

    def _filtered_back_projection(self, sinograms: list[Volume]) -> Volume:
        """Corrected sinograms under the ramp filter. Time of flight is not used."""
        angles, _, bins = self._subsets[0].projector.sinogram_shape
        offsets = fft.fftfreq(2 * bins, 1 / (2 * bins))
        ramp = fft.rfft(np.where(offsets == 0, 0.25, -(offsets % 2) / (np.pi * np.maximum(abs(offsets), 1)) ** 2)).real
        image = np.zeros(1, np.float32)
        for subset, measured in zip(self._subsets, sinograms, strict=True):
            corrected = ((measured - subset.background) / subset.efficiency).sum(axis=1, keepdims=True)
            filtered = fft.irfft(fft.rfft(corrected, 2 * bins, axis=2) * ramp[:, None], axis=2)[:, :, :bins]
            image = image + subset.projector.backward(np.broadcast_to(filtered.astype(np.float32), measured.shape))
        return image * np.float32(np.pi / (angles * len(self._subsets)))


def _roughness(image: Volume) -> Volume:
    """The gradient of Σ (a − b)² / (a + b + γ |a − b|) over each voxel's six neighbours, as their mean."""
    gradient = np.zeros_like(image)
    for axis in range(3):
        planes, target = np.moveaxis(image, axis, 0), np.moveaxis(gradient, axis, 0)
        step = planes[1:] - planes[:-1]
        ratio = step / (planes[1:] + planes[:-1] + _EDGE_PRESERVATION * np.abs(step) + np.float32(1e-20))
        pull, square = ratio * (2 - _EDGE_PRESERVATION * np.abs(ratio)), np.square(ratio)
        target[1:] += pull - square
        target[:-1] -= pull + square
    return gradient / np.float32(6)
