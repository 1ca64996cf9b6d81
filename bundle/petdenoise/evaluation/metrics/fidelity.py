"""How close two images are, voxel by voxel, in each paper's convention. Volumes are in axial order."""

import itertools
import math

import numpy as np
from numpy.typing import NDArray
from scipy import fft, optimize
from skimage.feature import canny

from petdenoise.measures.blocks import neighbours, smoothed
from petdenoise.measures.body import positive_mean
from petdenoise.measures.roi import Mask, bounding_box
from petdenoise.measures.statistics import NAN
from petdenoise.scans.geometry.boxes import grow_box
from petdenoise.scans.scan import Spacing, Volume

SSIM_WINDOW = 7
_SSIM_VOXELS = 2**18
"""At a time, so that the work stays in the processor's cache."""
WIDEST_GAUSSIAN_MM = 30.0
EDGE_REACH_PIXELS = 8
# The steps to the pixels within that reach, nearest first. Searching them is quicker than a distance transform.
_BY_DISTANCE = sorted(
    (math.hypot(*step), *step)
    for step in itertools.product(range(-EDGE_REACH_PIXELS, EDGE_REACH_PIXELS + 1), repeat=2)
    if 0 < math.hypot(*step) <= EDGE_REACH_PIXELS
)
OUYANG_TRIM = 20 / 89
MOST_SLICES = 64
_VOXELS_TO_JUDGE = 8_000_000


def psnr(reference: Volume, test: Volume, mask: Mask | None = None, peak: float | None = None) -> float:
    """Decibels, over the mask. The peak is by default the reference's maximum there."""
    if mask is not None:
        reference, test = reference[mask], test[mask]
    error, peak = mse(reference, test), float(reference.max()) if peak is None else peak
    return float(10 * np.log10(peak**2 / error)) if error else float("inf")


def mse(reference: Volume, test: Volume) -> float:
    return float(np.mean(np.square(test - reference), dtype=np.float64))


def ssim_map(reference: Volume, test: Volume, peak: float) -> Volume:
    """Wang's structural similarity about each voxel. It equals scikit-image's default, in half the time."""
    reach, step = SSIM_WINDOW // 2, max(_SSIM_VOXELS // reference[0].size, SSIM_WINDOW)
    mirrored = np.pad(np.arange(len(reference)), reach, "symmetric")
    margins = [(0, 0), *[(reach, reach)] * (reference.ndim - 1)]
    result = np.empty(reference.shape, np.float32)
    for start in range(0, len(reference), step):
        planes = mirrored[start : start + step + 2 * reach]
        x, y = (np.pad(image[planes], margins, "symmetric") for image in (reference, test))
        # Each factor is (2xy + c) / (x² + y² + c), which the sum and the difference give from fewer local means.
        sums, differences = _moments(x + y), _moments(x - y)
        result[start : start + step] = math.prod(
            (plus - minus + twice) / (plus + minus + twice)
            for plus, minus, twice in zip(sums, differences, (2 * (k * peak) ** 2 for k in (0.01, 0.03)), strict=True)
        )
    return result


def _moments(values: Volume) -> tuple[Volume, Volume]:
    """The squared mean and the sample variance of each window."""
    squared_mean, count = np.square(_window_means(values)), SSIM_WINDOW**values.ndim
    return squared_mean, (_window_means(np.square(values)) - squared_mean) * (count / (count - 1))


def _window_means(values: Volume) -> Volume:
    """Of each window of 7 that lies whole in the array: 4 + 2 + 1 neighbours along each axis."""
    for axis in range(values.ndim):
        ones = np.moveaxis(values, axis, 0)
        twos = ones[:-1] + ones[1:]
        sums = twos[:-5] + twos[2:-3]
        sums += twos[4:-1]
        sums += ones[6:]
        values = np.moveaxis(sums, 0, axis)
    return values / SSIM_WINDOW**values.ndim


def volume_metrics(reference: Volume, test: Volume, mask: Mask, similarity: Volume | None = None) -> dict[str, float]:
    """Loft's convention: in 3D, over the mask, in the images' own units, with the reference's maximum as peak.

    Args:
        similarity: The pair's `ssim_map`, where several masks share one.
    """
    expected, found = reference[mask], test[mask]
    if similarity is None:
        similarity = ssim_map(reference, test, float(expected.max()))
    error = np.float64(mse(expected, found))
    with np.errstate(divide="ignore", invalid="ignore"):
        return {
            "psnr": psnr(expected, found),
            "ssim": float(similarity[mask].mean(dtype=np.float64)),
            "mse": float(error),
            "rmse": float(np.sqrt(error)),
            "nrmse": float(np.sqrt(error / np.mean(np.square(expected), dtype=np.float64))),
            "r2": float(1 - error / expected.var(dtype=np.float64)),
            "mean_bias_percent": float(100 * (found.sum(dtype=np.float64) / expected.sum(dtype=np.float64) - 1)),
        }


def slice_metrics(reference: Volume, test: Volume) -> dict[str, float]:
    """Ouyang's convention: each volume over its positive mean, measured slice by slice and averaged.

    The same share of slices is left off each end as in the paper, 20 of 89. Of a long scan, 64 evenly
    spaced slices are measured. RMSE is the paper's: the error's norm over the reference's.
    """
    trim = int(len(reference) * OUYANG_TRIM + 1e-9)
    used = [index for index in range(trim, len(reference) - trim) if reference[index].any()]
    scales = [positive_mean(image) for image in (reference, test)]
    inner = (slice(SSIM_WINDOW // 2, -(SSIM_WINDOW // 2)),) * 2
    rows = []
    for index in used[:: max(1, -(-len(used) // MOST_SLICES))]:
        expected, found = reference[index] / scales[0], test[index] / scales[1]
        peak = max(1.0, float(expected.max()))
        rows.append(
            [
                psnr(expected, found, peak=peak),
                ssim_map(expected, found, peak)[inner].mean(),
                np.linalg.norm(found - expected) / np.linalg.norm(expected),
                frequency_sharpness(found),
                edge_sharpness(found),
            ]
        )
    columns = np.array(rows, float).reshape(-1, 5).T
    names = ("psnr", "ssim", "rmse", "fbm", "ebm")
    return {name: _finite_mean(column) for name, column in zip(names, columns, strict=True)}


def frequency_sharpness(plane: Volume) -> float:
    """FBM: the share of Fourier coefficients above a thousandth of the largest. Blur lowers it; noise raises it."""
    spectrum = np.abs(fft.fft2(plane))
    return float(np.mean(spectrum > spectrum.max() / 1000))


def edge_sharpness(plane: Volume) -> float:
    """EBM: the mean slope from a Canny edge pixel to the nearest extremum within 8 pixels; NaN without edges."""
    highest, lowest = (neighbours(each, plane, (0, 1)) for each in (np.maximum, np.minimum))
    extreme = (plane == highest) | (plane == lowest)
    images = plane, extreme, canny(plane, mode="nearest") & ~extreme
    values, extreme, edges = (np.pad(each, EDGE_REACH_PIXELS).ravel() for each in images)
    places, slopes, width = np.flatnonzero(edges), [], plane.shape[1] + 2 * EDGE_REACH_PIXELS
    for distance, across, down in _BY_DISTANCE:
        others = places + (down * width + across)
        found = extreme[others]
        slopes.append(np.abs(values[places[found]] - values[others[found]]) / np.float64(distance))
        if not (places := places[~found]).size:
            break
    return _finite_mean(np.concatenate(slopes))


def joint_histogram(reference: Volume, test: Volume, top: float, bins: int = 96) -> NDArray[np.int_]:
    """Counts by (reference bin, test bin) from 0 to `top`. Values beyond the range go in the end bins."""
    first, second = (np.clip(image * (bins / top), 0, bins - 1).astype(np.int32).ravel() for image in (reference, test))
    return np.bincount(first * bins + second, minlength=bins**2).reshape(bins, bins)


def best_gaussian(low: Volume, reference: Volume, spacing: Spacing, mask: Mask | None = None) -> tuple[Volume, float]:
    """The Gaussian filter of `low` with the highest PSNR over the mask, and its FWHM in mm.

    It is chosen with the reference in hand, so no site's choice of filter could score higher.
    A large volume is judged by every third slice.
    """
    mask = np.ones(low.shape, bool) if mask is None else mask
    box = grow_box(bounding_box(mask), spacing, WIDEST_GAUSSIAN_MM)
    noisy = np.ascontiguousarray(low[box])
    step = 3 if noisy.size > _VOXELS_TO_JUDGE else 1
    judged = slice(step // 2, None, step)
    inside = mask[box][judged]
    expected = reference[box][judged][inside]

    def error(fwhm_mm: float) -> float:
        return mse(expected, smoothed(noisy, spacing, fwhm_mm, (step, 1, 1))[: len(inside)][inside])

    # A sampled Gaussian narrower than half a voxel does nothing, and the search would stall there.
    bounds = np.log([min(*spacing, WIDEST_GAUSSIAN_MM) / 2, WIDEST_GAUSSIAN_MM])
    best = optimize.minimize_scalar(lambda log: error(np.exp(log)), bounds=bounds, options={"xatol": 0.05})
    if best.fun >= mse(expected, noisy[judged][inside]):
        return low.copy(), 0.0
    return smoothed(low, spacing, fwhm_mm := float(np.exp(best.x))), fwhm_mm


def _finite_mean(values: NDArray[np.floating]) -> float:
    """The mean of the finite values. If there are none, infinity (identical images) or NaN."""
    finite = values[np.isfinite(values)]
    return float(finite.mean()) if finite.size else float(values[0]) if values.size else NAN
