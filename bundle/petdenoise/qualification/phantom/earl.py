"""EARL's measures of the six spheres, and its limits on them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from petdenoise.evaluation.nema import Layout, background_mask
from petdenoise.measures.roi import ball_outline, bounding_box
from petdenoise.measures.uptake import SURROUND_MM, measure_uptake
from petdenoise.scans.geometry.boxes import enclosing, grow_box, relative_to
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.scans.scan import Spacing, Volume
from petdenoise.simulation.nema import DIAMETERS_MM

Values = NDArray[np.float64]

# The least and the most recovery, from the smallest sphere to the largest.
LIMITS = {
    "EARL1": {
        "max": ((0.34, 0.59, 0.73, 0.83, 0.91, 0.95), (0.57, 0.85, 1.01, 1.09, 1.13, 1.16)),
        "mean": ((0.27, 0.44, 0.57, 0.63, 0.72, 0.76), (0.43, 0.60, 0.73, 0.78, 0.85, 0.89)),
    },
    "EARL2": {
        "max": ((0.52, 0.85, 1.00, 1.01, 1.01, 1.05), (0.88, 1.22, 1.38, 1.32, 1.26, 1.29)),
        "mean": ((0.39, 0.63, 0.76, 0.80, 0.82, 0.85), (0.61, 0.86, 0.97, 0.99, 0.97, 1.00)),
        "peak": ((0.27, 0.45, 0.75, 0.90, 0.90, 0.90), (0.41, 0.70, 0.99, 1.10, 1.10, 1.10)),
    },
}
KINDS = ("max", "mean", "peak")
# Not every tool has limits on the peak, so they are shown and do not decide.
JUDGED = ("max", "mean")
# The limits are for a filling of about 10:1. At another, the background adds more or less to the small spheres.
RATIOS = (8.0, 12.0)
MOST_CALIBRATION_ERROR = 0.1
WIDEST_FILTER_MM, _FILTER_STEP_MM = 12.0, 0.1
# Voxels further than this from the regions do not reach them through the widest filter.
_FILTER_REACH_MM = 1.5 * WIDEST_FILTER_MM


class Recovery(NamedTuple):
    """One image.

    Attributes:
        spheres: By kind, each sphere's measured activity over its true one.
        noise: The background's standard deviation over its mean.
        calibration: The background's measured activity over the assayed one, if that is known.
    """

    spheres: dict[str, Values]
    noise: float
    calibration: float | None

    def room(self, standard: str, kind: str) -> Values:
        """Each sphere's distance from its nearer limit; negative outside."""
        least, most = LIMITS[standard][kind]
        return np.minimum(self.spheres[kind] - least, most - self.spheres[kind])

    @property
    def is_calibrated(self) -> bool:
        return self.calibration is None or abs(self.calibration - 1) <= MOST_CALIBRATION_ERROR

    def passes(self, standard: str) -> bool:
        return self.is_calibrated and all(self.room(standard, kind).min() >= 0 for kind in JUDGED)


class RecoveryMeter:
    """The spheres and the background of a layout, to measure many images with.

    Attributes:
        box: The part of an image that the measures and filters need.
    """

    def __init__(self, layout: Layout, spacing: Spacing, shape: tuple[int, ...], ratio: float) -> None:
        self._spacing, self._ratio, water = spacing, ratio, background_mask(layout, spacing, shape)
        balls = [ball_outline(*each, spacing, shape) for each in zip(layout.spheres, DIAMETERS_MM, strict=True)]
        self.box = grow_box(enclosing(bounding_box(water), *(box for box, _ in balls)), spacing, _FILTER_REACH_MM)
        self._water, self._spheres = water[self.box], []
        for tight, mask in balls:
            around = grow_box(relative_to(tight, self.box), spacing, SURROUND_MM[0])
            outline = np.zeros_like(self._water[around])
            outline[relative_to(relative_to(tight, self.box), around)] = mask
            self._spheres.append((around, outline))

    def measure(self, voxels: Volume, assayed: float | None, fwhm_mm: float = 0.0, peaks: bool = True) -> Recovery:
        """After a Gaussian filter. Without the assayed background, the measured one stands for it."""
        image = blur(voxels[self.box], self._spacing, fwhm_mm)
        water = image[self._water].astype(float)
        background, rows = float(water.mean()), []
        for around, outline in self._spheres:
            values = image[around]
            highest = float(values[outline].max())
            # EARL's mean is over the voxels that lie more than halfway from the background to the maximum.
            parts, _ = ndimage.label(values >= min(highest, (background + highest) / 2))
            inside = parts == parts[outline][values[outline].argmax()]
            peak = measure_uptake(values, outline, self._spacing).peak if peaks else np.nan
            rows.append((highest, float(values[inside].mean()), peak))
        recoveries = np.transpose(rows) / (self._ratio * (assayed or background))
        calibration = background / assayed if assayed else None
        return Recovery(dict(zip(KINDS, recoveries, strict=True)), float(water.std()) / background, calibration)

    def filters(self, voxels: Volume, assayed: float | None) -> dict[str, list[float]]:
        """For each standard, the widths of the filters that bring the image inside it."""
        found: dict[str, list[float]] = {standard: [] for standard in LIMITS}
        for step in range(round(WIDEST_FILTER_MM / _FILTER_STEP_MM) + 1):
            width = round(step * _FILTER_STEP_MM, 1)
            recovery = self.measure(voxels, assayed, width, peaks=False)
            for standard in filter(recovery.passes, LIMITS):
                found[standard].append(width)
            # A wider filter only lowers a maximum further.
            if all((recovery.spheres["max"] < limits["max"][0]).any() for limits in LIMITS.values()):
                break
        return found


def best_filter(widths: Sequence[float]) -> float | None:
    """Of the widths that pass, the middle one; 0 if no filter is needed, and None if there are none."""
    return None if not widths else widths[0] and widths[len(widths) // 2]
