"""Voxel sizes and scanners drawn from ranges far wider than the clinic's, for training."""

# ruff: noqa: RUF009 (ranges are never changed in place)
import math
from dataclasses import dataclass, replace

import numpy as np

from petdenoise.measures.body import tissue_level
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.scans.scan import Volume
from petdenoise.simulation.fields import Triple, random_field
from petdenoise.simulation.phantom import WATER_PER_MM
from petdenoise.simulation.ranges import SHARE, Chance, LogUniform, Settable, Uniform
from petdenoise.simulation.scanner import Acquisition, Scanner

_SUBSETS = (4, 6, 8, 10, 12, 16)
_SLICE_MM = (0.95, 5.7)


def random_spacing(rng: np.random.Generator, smallest: float, largest: float) -> Triple:
    """Square pixels between these sizes, and slices that are seldom much thinner or thicker."""
    pixel = smallest + (largest - smallest) * rng.beta(1.2, 1.4)
    slices = pixel if rng.random() < 0.35 else np.clip(rng.normal(1.5 + 0.4 * pixel, 0.8), *_SLICE_MM)
    return float(slices), pixel, pixel


@dataclass(eq=False, kw_only=True)
class RandomScanner(Settable):
    """Anything from filtered back-projection to time of flight with point-spread modelling. `counts` is left unset."""

    resolution_mm: Uniform = Uniform(2.0, 4.5, (0.5, 20))  # The detectors' blur is this
    resolution_pixels: Uniform = Uniform(0.1, 0.7)  # plus this many pixels.
    unfiltered: Chance = Chance(0.15)
    filter_mm: Uniform = Uniform(1.5, 6.0)  # Plus up to 0.8 pixels.
    heavy_filter: Chance = Chance(0.06)
    heavy_filter_mm: Uniform = Uniform(6, 12)
    axial_filter_slices: Uniform = Uniform(0.8, 2.0)  # In 3 scanners of 10. The rest have none, or filter_mm.
    back_projection: Chance = Chance(0.04)  # In place of OSEM.
    updates: LogUniform = LogUniform(16, 64)  # Iterations times subsets, with 1 to 5 iterations.
    penalised: Chance = Chance(0.17)  # Penalised likelihood in place of OSEM, with twice the updates and no filter.
    penalty: LogUniform = LogUniform(0.006, 0.12, (1e-4, 0.5))
    shared_slices: Chance = Chance(0.4)  # Noise is correlated along the axis before any filter.
    slice_sharing: Uniform = Uniform(0.02, 0.25, (0, 1 / 3))
    scatter: Uniform = Uniform(0.0, 0.6)
    randoms: LogUniform = LogUniform(0.02, 1.2)
    tof: Chance = Chance(0.3)
    tof_pixels: Uniform = Uniform(12, 30, (2, 200))
    beds: Chance = Chance(0.5)  # Sensitivity dips between bed positions.
    bed_mm: Uniform = Uniform(60, 200, (10, 2000))
    bed_dip: Uniform = Uniform(0.2, 0.9, (0, 0.99))
    psf: Chance = Chance(0.25)  # Point-spread modelling,
    psf_share: Uniform = Uniform(0.6, 1.0, SHARE)  # of this share of the blur.

    def __call__(self, rng: np.random.Generator, spacing: Triple) -> Scanner:
        resolution = self.resolution_mm(rng) + self.resolution_pixels(rng) * spacing[1]
        filter_mm = 0.0 if self.unfiltered(rng) else self.filter_mm(rng) + 0.8 * spacing[1] * rng.random()
        filter_mm = self.heavy_filter_mm(rng) if self.heavy_filter(rng) else filter_mm
        osem, subsets = not self.back_projection(rng), int(rng.choice(_SUBSETS))
        iterations = int(np.clip(round(self.updates(rng) / subsets), 1, 5)) if osem else 0
        penalised = osem and self.penalised(rng)
        filter_mm = 0.0 if penalised else filter_mm
        axial_mm = rng.choice([0.0, filter_mm, self.axial_filter_slices(rng) * spacing[0]], p=(0.3, 0.4, 0.3))
        return Scanner(
            resolution_mm=resolution,
            scatter=self.scatter(rng),
            randoms=self.randoms(rng),
            tof_mm=self.tof_pixels(rng) * spacing[1] if osem and self.tof(rng) else None,
            bed_mm=self.bed_mm(rng) if self.beds(rng) else None,
            bed_dip=self.bed_dip(rng),
            slice_sharing=self.slice_sharing(rng) if self.shared_slices(rng) else 0.0,
            iterations=2 * iterations if penalised else iterations,
            subsets=subsets,
            penalty=self.penalty(rng) if penalised else 0.0,
            modelled_mm=resolution * self.psf_share(rng) if osem and (self.psf(rng) or penalised) else 0.0,
            filter_mm=filter_mm,
            axial_filter_mm=0.0 if penalised else float(axial_mm),
        )


@dataclass(eq=False, kw_only=True)
class SharpScanner(RandomScanner):
    """A scanner whose blur is these two ranges alone, the same along every axis, with no point-spread modelling."""

    resolution_mm: Uniform = Uniform(1.5, 4.5, (0.5, 20))
    filter_mm: Uniform = Uniform(0, 3.5)
    penalised: Chance = Chance(0.08)

    def __call__(self, rng: np.random.Generator, spacing: Triple) -> Scanner:
        width, resolution = self.filter_mm(rng), self.resolution_mm(rng)
        scanner = super().__call__(rng, spacing)
        return replace(scanner, resolution_mm=resolution, modelled_mm=0.0, filter_mm=width, axial_filter_mm=width)


def with_noise_level(scanner: Scanner, activity: Volume, transmission: float, spacing: Triple, noise: float) -> Scanner:
    """The scanner with counts that give roughly this relative noise, within a factor of two or so."""
    inside = activity > 0.05 * activity.mean()
    across = math.sqrt(inside.mean(axis=0).sum()) * spacing[1]
    pixel = math.hypot(1.5 * spacing[1], 1.5 * scanner.filter_mm, 1.5 * scanner.modelled_mm, across / 40)
    cell_ml = pixel**2 * math.hypot(spacing[0], 1.5 * scanner.axial_filter_mm, 1.5 * scanner.modelled_mm) / 1000
    overlapping = min(across, 2 * (scanner.tof_mm or across)) / pixel * (1 + scanner.scatter + scanner.randoms)
    return replace(scanner, counts=overlapping / (noise**2 * cell_ml * transmission * float(activity[inside].mean())))


def scanner_noise(uptake: Volume, spacing: Triple, scanner: Scanner, rng: np.random.Generator) -> Volume:
    """Noisy minus noise-free reconstruction of an image whose tissue is near 1, taking the body to be water."""
    water = np.float32(WATER_PER_MM) * (blur(uptake, spacing, 12.0) > 0.2)
    activity = np.maximum(blur(uptake, spacing, 4.0), 0)
    scan = Acquisition(replace(scanner, resolution_mm=0.0), activity, water, spacing, rng)
    return scan.reconstruct() - scan.noise_free()


def poisson_noise(
    rng: np.random.Generator, clean: Volume, spacing: Triple, scanner: Scanner, noise: float, count: int = 1
) -> Volume:
    """`count` draws of independent counts in each voxel: the limit of perfect timing, as in many simple tests."""
    averaged = math.prod(
        math.hypot(1, 1.5 * width / size) for width, size in zip(_filters(scanner), spacing, strict=True)
    )
    counts = 1 / (noise**2 * averaged * tissue_level(clean))
    counts *= np.exp(0.25 * random_field(rng, clean.shape, spacing, 200.0))
    clean = np.maximum(clean, 0)
    return (rng.poisson(clean * counts, (count, *clean.shape)) / counts - clean).astype(np.float32)


def _filters(scanner: Scanner) -> Triple:
    return scanner.axial_filter_mm, scanner.filter_mm, scanner.filter_mm


def post_filter(volume: Volume, spacing: Triple, scanner: Scanner) -> Volume:
    return blur(volume, spacing, _filters(scanner))
