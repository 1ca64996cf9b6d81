"""A lower dose from a reconstructed scan.

At the dose fraction f, the noise's variance is 1/f times as large. So each voxel is multiplied by a random factor of
mean 1 that adds the rest, as large and as coarse as the scan's noise map says. Like the thinning of events, this
leaves no value negative, and on average gives the scan back. The factors have a gamma distribution, as OSEM's noise
nearly has. Streaks, which have a direction, are not imitated.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage, optimize, special

from petdenoise.denoising.noise_map import BANDS, LEAST_NOISE, MILLILITRE_MM, WIDE_MM, NoiseMap
from petdenoise.denoising.preprocess import estimate_noise
from petdenoise.errors import InputError
from petdenoise.measures.blocks import SLAB, smoothed
from petdenoise.measures.body import body_box
from petdenoise.scans.derivation import Derivation
from petdenoise.scans.geometry.orientation import as_axial, axial_affine
from petdenoise.scans.geometry.smoothing import FWHM_PER_SIGMA
from petdenoise.scans.notes import location
from petdenoise.scans.scan import Scan, Volume
from petdenoise.simulation.fields import Triple
from petdenoise.threads import in_threads

HIGHEST_SWEPT = 0.95
_LEVEL_MM = 8.0
# The result is checked at a dose in this range, which leaves no more than this noise if it can.
_PROBE_DOSES, _PROBE_NOISE, _TOLERANCE = (0.25, 0.75), 0.8, 0.15
_FIT_SHAPE = (32, 48, 48)
# The table of factors: normal deviates, and the square roots of the factors' relative standard deviation.
_DEVIATES, _ROOTS = np.linspace(-5.5, 5.5, 221), np.linspace(0.0, 4.0, 201)


def require_dose(dose: float) -> None:
    if not 0 < dose <= 1:
        raise InputError("dose", f"is {dose}", "Give a fraction above 0 and up to 1, such as 0.25")


def insert_noise(voxels: Volume, spacing: Triple, dose: float, rng: np.random.Generator) -> Volume:
    """A volume in axial order as it would look at the fraction `dose` of its counts, in the same units."""
    require_dose(dose)
    return voxels.astype(np.float32) if dose == 1 else sweep_doses(voxels, spacing, [dose], rng)[0]


def sweep_doses(voxels: Volume, spacing: Triple, doses: Sequence[float], rng: np.random.Generator) -> list[Volume]:
    """`insert_noise` for several doses, from one random field. A dose's image does not depend on the others."""
    voxels = voxels.astype(np.float32, copy=False)
    noise, body = estimate_noise(voxels, axial_affine(spacing)), body_box(voxels)
    if noise.typical() < 2 * LEAST_NOISE:
        raise InputError("the scan", "shows no noise to scale", "Give a reconstructed PET scan")
    level, pedestal = smoothed(voxels[body], spacing, _LEVEL_MM), np.float32(noise.pedestal)
    lifted = np.where(voxels[body] == 0, 0, np.maximum(voxels[body] + pedestal, 0))
    field, relative = _like(noise, level.shape, spacing, rng), np.empty_like(level)
    slabs = [slice(start, start + SLAB) for start in range(0, len(level), SLAB)]

    def map_slab(slab: slice) -> None:
        corner, scale = (body[0].start + slab.start, body[1].start, body[2].start), np.float32(noise.scale)
        variance = np.square(noise.sd("voxel", level[slab], corner) / scale)
        relative[slab] = variance / (np.square((level[slab] + pedestal) / scale) + variance + np.float32(1e-20))

    in_threads(map_slab, slabs)
    factors, changed, total = _factors(), np.empty_like(lifted), lifted.sum(dtype=np.float64)

    def change_slab(dose: float, slab: slice) -> None:
        rows = np.sqrt(np.sqrt(relative[slab] * (1 / dose - 1))) / _ROOTS[1]
        columns = (field[slab] - _DEVIATES[0]) / (_DEVIATES[1] - _DEVIATES[0])
        changed[slab] = lifted[slab] * ndimage.map_coordinates(factors, (rows, columns), np.float32, 1, "nearest")

    def at(dose: float) -> Volume:
        in_threads(partial(change_slab, dose), slabs)
        result, gain = voxels.copy(), np.float32(total / changed.sum(dtype=np.float64))
        for slab in slabs:
            result[body][slab] += changed[slab] * gain - lifted[slab]
        return result

    # If the map had taken anatomy for noise, far more would be added than the scan has, and the same map would show it.
    probe = float(np.clip((noise.typical() / _PROBE_NOISE) ** 2, *_PROBE_DOSES))
    rise = _fine_noise(estimate_noise(at(probe), axial_affine(spacing))) / _fine_noise(noise)
    if not abs(rise * probe**0.5 - 1) <= _TOLERANCE:
        cause = (
            f"has noise that cannot be imitated: at {probe:.0%} dose it rose {rise:.2f} times, not {probe**-0.5:.2f}"
        )
        raise InputError("the scan", cause, "Give an unprocessed PET scan, or reconstruct it from fewer events")
    return list(map(at, doses))


def with_lower_dose(scan: Scan, dose: float, rng: np.random.Generator, details: str, also: str = "") -> Scan:
    """A static scan in any axis order with noise inserted, and marked so. `also` ends its label."""
    voxels = scan.voxels.copy()
    axial, spacing = as_axial(voxels, scan.affine)
    try:
        axial[...] = insert_noise(axial.copy(), spacing, dose, rng)
    except InputError as error:
        raise InputError(location(scan), error.cause, error.remedy) from error
    return replace(scan, voxels=voxels, derivation=Derivation.of_simulation(dose, details, also))


def _fine_noise(noise: NoiseMap) -> float:
    """In the steps between neighbours, which the map sees. Coarser noise it must infer, and reads low at a low dose."""
    return float(np.sqrt(noise.typical("slice step") * noise.typical("pixel step")))


@cache
def _factors() -> Volume:
    """For each spread, the quantiles of the gamma distribution of mean 1 that match the normal deviates."""
    shapes = np.maximum(_ROOTS, 0.01)[:, np.newaxis] ** -4
    return (special.gammainccinv(shapes, special.ndtr(-_DEVIATES)) / shapes).astype(np.float32)


def _like(noise: NoiseMap, shape: tuple[int, ...], spacing: Triple, rng: np.random.Generator) -> Volume:
    """Normal noise of unit variance, with the spectrum that comes closest to the map's five bands."""
    wanted = np.log([noise.typical(band) for band in BANDS])
    z, y, x = _waves(_FIT_SHAPE, spacing, fft.fftfreq)
    waves = np.sqrt(z**2 + y**2 + x**2)
    turn = np.maximum(waves * MILLILITRE_MM / 2, 1e-3)
    sphere = 3 * (np.sin(turn) - turn * np.cos(turn)) / turn**3
    wide = np.exp(-np.square(waves * WIDE_MM / FWHM_PER_SIGMA))
    gains = [1, sphere**2, wide, 1 - np.cos(z * spacing[0]), 1 - np.cos(x * spacing[2])]

    def misfit(traits: NDArray[np.float64]) -> NDArray[np.float64]:
        power = _spectrum(traits, _FIT_SHAPE, spacing, fft.fftfreq)
        found = np.log([np.mean(power * gain) for gain in gains]) / 2 - wanted
        return np.asarray(found[1:] - found[0])

    traits = optimize.least_squares(misfit, (0.5, 0.5, 0.5), bounds=((0, -0.3, -0.3), (1, 60, 60)), xtol=1e-3).x
    padded = [fft.next_fast_len(length + 8, real=True) for length in shape]
    amplitudes = np.sqrt(_spectrum(traits, padded, spacing, fft.rfftfreq), dtype=np.float32)
    field = fft.irfftn(fft.rfftn(rng.standard_normal(padded, np.float32)) * amplitudes, padded)
    return np.asarray(field[tuple(map(slice, shape))] / field.std())


def _waves(shape: Sequence[int], spacing: Triple, last: np.ufunc) -> tuple[Volume, ...]:
    """Radians a millimetre along each axis. `last` gives the frequencies of the last."""
    axes = zip((fft.fftfreq, fft.fftfreq, last), shape, spacing, strict=True)
    return np.ix_(*(2 * np.pi * of(length, size) for of, length, size in axes))


def _spectrum(traits: NDArray[np.float64], shape: Sequence[int], spacing: Triple, last: np.ufunc) -> Volume:
    """Power that rises with the frequency in the slice, as tomography's does, under two Gaussian filters.

    Args:
        traits: The exponent of that rise, and the variances of the filters in the slice and along the axis, in voxels.
    """
    (rise, in_slice, axial), (z, y, x) = traits.tolist(), _waves(shape, spacing, last)
    across = (y**2 + x**2) * np.float32(spacing[1] * spacing[2])
    return np.asarray(
        (across + 0.01) ** (rise / 2) * np.exp(-in_slice * across) * np.exp(-axial * (z * spacing[0]) ** 2)
    )
