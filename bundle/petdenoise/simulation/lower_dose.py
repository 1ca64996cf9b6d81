"""A lower dose from a reconstructed scan.

The scan already has noise and blur. For a dose fraction f, its uptake is scanned again with f/(1−f) of the
counts that explain its noise, and only the difference between the noisy and the noise-free image is added.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from petdenoise.errors import InputError
from petdenoise.measures.body import body_box
from petdenoise.measures.noise import noise_at_lags, noise_lags
from petdenoise.measures.tissue import tissue_level
from petdenoise.scans.derivation import Derivation
from petdenoise.scans.geometry.orientation import as_axial
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.scans.scan import Scan, Volume
from petdenoise.simulation.fields import Triple
from petdenoise.simulation.phantom import WATER_PER_MM
from petdenoise.simulation.scanner import Acquisition, Scanner
from petdenoise.threads import in_threads

HIGHEST_SWEPT = 0.95
# Noise needs fewer projections than a sharp image does, so a fine grid gets no more than a coarse one.
_SWEEP_ANGLES = 72
_PILOT_SLICES = 24
_SLAB_SLICES = 96
_FILTERS_IN_VOXELS = (0.0, 0.9, 1.1, 1.3, 1.6, 2.0, 2.5, 3.2, 4.0, 5.0)


def require_dose(dose: float) -> None:
    if not 0 < dose <= 1:
        raise InputError("dose", f"is {dose}", "Give a fraction above 0 and up to 1, such as 0.25")


def insert_noise(voxels: Volume, spacing: Triple, dose: float, rng: np.random.Generator) -> Volume:
    """A volume in axial order as it would look at the fraction `dose` of its counts, in the same units."""
    require_dose(dose)
    return voxels.astype(np.float32) if dose == 1 else _with_noise(voxels, spacing, dose, [dose], rng, None)[0]


def sweep_doses(voxels: Volume, spacing: Triple, doses: Sequence[float], rng: np.random.Generator) -> list[Volume]:
    """`insert_noise` for several doses up to `HIGHEST_SWEPT`, in about half the time for each.

    They are thinned from one simulated scan. A dose's image does not depend on which others are asked for.
    """
    return _with_noise(voxels, spacing, HIGHEST_SWEPT, doses, rng, _SWEEP_ANGLES)


def _with_noise(
    voxels: Volume,
    spacing: Triple,
    scanned: float,
    doses: Sequence[float],
    rng: np.random.Generator,
    angles: int | None,
) -> list[Volume]:
    """The uptake is scanned with the counts that the dose `scanned` needs. Lower doses take a share of its events."""
    voxels = voxels.astype(np.float32, copy=False)
    body = body_box(voxels)
    level = tissue_level(voxels[body][::2, ::2, ::2]) or 1.0
    uptake = voxels[body] / np.float32(level)
    scanner = matching_scanner(uptake, spacing, rng, angles)
    scanner = replace(scanner, counts=scanner.counts * scanned / (1 - scanned))
    shares = [(dose / (1 - dose)) / (scanned / (1 - scanned)) for dose in doses]
    results = []
    for noise in _noise_of_shares(uptake, spacing, scanner, shares, rng):
        result = voxels.astype(np.float32)
        result[body] += level * noise
        results.append(np.maximum(result, min(float(voxels.min()), 0.0), out=result))
    return results


def with_lower_dose(scan: Scan, dose: float, rng: np.random.Generator, details: str, also: str = "") -> Scan:
    """A static scan in any axis order with noise inserted, and marked so. `also` ends its label."""
    voxels = scan.voxels.copy()
    axial, spacing = as_axial(voxels, scan.affine)
    axial[...] = insert_noise(axial.copy(), spacing, dose, rng)
    return replace(scan, voxels=voxels, derivation=Derivation.of_simulation(dose, details, also))


def scanner_noise(uptake: Volume, spacing: Triple, scanner: Scanner, rng: np.random.Generator) -> Volume:
    """Noisy minus noise-free reconstruction of an image whose tissue is near 1, taking the body to be water."""
    return _noise_of_shares(uptake, spacing, scanner, [1.0], rng)[0]


def _noise_of_shares(
    uptake: Volume, spacing: Triple, scanner: Scanner, shares: Sequence[float], rng: np.random.Generator
) -> list[Volume]:
    """`scanner_noise` for each share of the scanner's events."""
    unfiltered = replace(scanner, resolution_mm=0.0, filter_mm=0.0, axial_filter_mm=0.0)
    activity = np.maximum(blur(uptake, spacing, 4.0), 0)
    water = np.float32(WATER_PER_MM) * (blur(uptake, spacing, 12.0) > 0.2)
    noises = np.empty((len(shares), *uptake.shape), np.float32)
    for slab in np.array_split(np.arange(len(uptake)), math.ceil(len(uptake) / _SLAB_SLICES)):
        scan = Acquisition(unfiltered, activity[slab], water[slab], spacing, rng)
        noise_free = scan.noise_free()
        noises[:, slab] = np.subtract(in_threads(scan.reconstruct, shares), noise_free)
    widths = (scanner.axial_filter_mm, scanner.filter_mm, scanner.filter_mm)
    return in_threads(lambda noise: blur(noise, spacing, widths), noises)


def matching_scanner(uptake: Volume, spacing: Triple, rng: np.random.Generator, angles: int | None = None) -> Scanner:
    """The post-filter and counts that reproduce the level and the grain of an image's noise."""
    far = noise_lags(spacing)
    level = noise_at_lags(uptake, (0, far[1], far[2]))
    if not level:
        raise InputError("the scan", "shows no noise to scale", "Give a reconstructed PET scan")
    slices = np.linspace(0, len(uptake) - 1, min(_PILOT_SLICES, len(uptake))).round().astype(int)
    pilot = blur(uptake, spacing, 10.0)[slices]
    scanner = Scanner(filter_mm=0.0, axial_filter_mm=0.0, angles=angles)
    for _ in range(2):
        noise = scanner_noise(pilot, spacing, replace(scanner, filter_mm=0.0, axial_filter_mm=0.0), rng)
        # Noise is measured against a local mean, so it is laid on an even one.
        relative = noise / np.maximum(pilot, 0.2)
        body = pilot > 0.5 * tissue_level(pilot)
        in_plane = _matching_filter(uptake, relative, body, spacing, axis=2)
        axial = _matching_filter(uptake, relative, body, spacing, axis=0)
        filtered = blur(relative, spacing, (axial, in_plane, in_plane))
        found = noise_at_lags(np.where(body, 1 + 0.01 * filtered, 0), (0, far[1], far[2])) / 0.01
        scanner = replace(
            scanner, counts=scanner.counts * (found / level) ** 2, filter_mm=in_plane, axial_filter_mm=axial
        )
    return scanner


def _matching_filter(uptake: Volume, noise: Volume, body: np.ndarray, spacing: Triple, axis: int) -> float:
    """The FWHM along one axis that makes neighbours in `noise` as alike as they are in `uptake`."""

    def roughness(volume: Volume) -> float:
        far = noise_lags(spacing)
        near = (1, far[1], 0) if axis == 0 else (0, far[1], 1)
        return noise_at_lags(volume, near) / noise_at_lags(volume, (0, far[1], far[2]))

    def filtered(width: float) -> Volume:
        widths = (width, 0.0, 0.0) if axis == 0 else (0.0, width, width)
        return np.where(body, 1 + 0.01 * blur(noise, spacing, widths), 0)

    wanted = roughness(uptake)
    widths = [voxels * spacing[axis] for voxels in _FILTERS_IN_VOXELS]
    return min(widths, key=lambda width: abs(roughness(filtered(width)) - wanted))
