"""The curves of one examination's regions, in each of its images, and their slopes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy import ndimage

from petdenoise.errors import InputError
from petdenoise.evaluation.dynamic.slopes import Fit, Plots, Slopes
from petdenoise.evaluation.dynamic.times import Curve, FrameTimes, NoSlopeError
from petdenoise.measures.blocks import voxels_across
from petdenoise.measures.regions import Regions
from petdenoise.measures.roi import Mask, ball, body_mask
from petdenoise.scans import Scan, ScanFiles, read_labels
from petdenoise.scans.geometry.boxes import Box
from petdenoise.scans.geometry.orientation import as_axial, axial_geometry
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.scans.scan import Spacing, Volume, only_finite

Areas = dict[str, tuple[Box, Mask]]
"""By name: a box in the axial volume, and a mask in that box."""

BODY = "whole body"
# Without regions, this many hot spots of this size get a curve. Each is the hottest within the last distance.
_SPOTS, _SPOT_MM, _APART_MM = 5, 12.0, 30.0
_COVERED = 0.8


@dataclass
class Examination:
    """Curves and slopes by image, and then by region. The first image is the one that the others are held against.

    Attributes:
        psnr: Each frame's decibels against the first image, if that is a reference.
        warnings: By region, how motion spoils its curve.
    """

    name: str
    units: str
    times: FrameTimes | None
    areas: Areas
    curves: dict[str, dict[str, Curve]] = field(default_factory=dict)
    slopes: dict[str, dict[str, Slopes]] = field(default_factory=dict)
    plots: dict[str, Plots] = field(default_factory=dict)
    warnings: dict[str, str] = field(default_factory=dict)
    psnr: dict[str, Curve] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add(self, image: str, scan: Scan, factors: Curve | float = 1.0) -> None:
        """Measure an image's curves. `factors` bring each frame to the first image's units."""
        frames = as_axial(scan.frames, scan.affine)[0]
        factors = factors * (self.times.decay() if self.times else 1.0)
        covered = coverage(frames)
        self.curves[image] = {
            name: factors * _curve(frames, covered, *area, 0 if name == BODY else _COVERED)
            for name, area in self.areas.items()
        }

    def fit(self, fit: Fit) -> None:
        """Add the slopes and a note on how they were fitted, or on why there are none."""
        region = fit.input_region(self.areas)
        for image, curves in self.curves.items():
            try:
                plots = self.plots[image] = fit.plots(self.times, curves, curves[BODY], self.units)
            except NoSlopeError as error:
                self.slopes[image] = dict.fromkeys(curves, Slopes(reason=str(error)))
                notes = [f"No slopes: {error}."]
            else:
                self.slopes[image] = {name: plots.of_region(curve) for name, curve in curves.items()}
                self.slopes[image] |= {region: Slopes(reason="it is the input function")} if region else {}
                notes = fit.notes(plots)
            self.notes += [note for note in notes if note not in self.notes]


def coverage(frames: Volume) -> Mask:
    """For each frame and slice, whether it was measured. A frame that is empty throughout came before the tracer."""
    filled = np.array([[bool(plane.any()) for plane in frame] for frame in frames])
    return np.asarray(filled | ~filled.any(axis=0) | ~filled.any(axis=1, keepdims=True))


def labelled_areas(labels: Path | ScanFiles, names: Mapping[int, str], scan: Scan | ScanFiles) -> Areas:
    """The regions of a label map, on a scan's grid."""
    shape, affine = axial_geometry(
        scan.shape[-3:] if isinstance(scan, ScanFiles) else scan.voxels.shape[-3:], scan.affine
    )
    regions = Regions(read_labels(labels, Scan(np.broadcast_to(np.float32(0), shape), affine)), names)
    if not (areas := {name: (box, mask) for name, box, mask in regions}):
        path = labels.path if isinstance(labels, ScanFiles) else labels
        raise InputError(path, "has no named label inside the scan", "Give labels in the scan's coordinates")
    return areas


def own_areas(scan: Scan, with_spots: bool) -> Areas:
    """The body, and perhaps its hottest spots, in the mean of the frames."""
    frames, spacing = as_axial(scan.frames, scan.affine)
    mean = np.zeros(frames.shape[1:], np.float32)
    for frame in frames:
        mean += only_finite(frame) / len(frames)
    return {BODY: ((slice(None),) * 3, body_mask(mean, spacing))} | (_spots(mean, spacing) if with_spots else {})


def _spots(mean: Volume, spacing: Spacing) -> Areas:
    smooth = blur(mean, spacing, _SPOT_MM / 2)
    highest = ndimage.maximum_filter(smooth, 2 * np.array(voxels_across(_APART_MM, spacing)) + 1)
    peaks = np.argwhere((smooth == highest) & (smooth > 0))
    balls = (ball(peak, _SPOT_MM, spacing, mean.shape) for peak in peaks[np.argsort(-smooth[*peaks.T])[:_SPOTS]])
    return {f"hot spot {n}": (box, shares >= shares.max() / 2) for n, (box, shares) in enumerate(balls, start=1)}


def _curve(frames: Volume, covered: Mask, box: Box, mask: Mask, least: float) -> Curve:
    """NaN in a frame that has no more than this share of the region, as its mean would be that of another place."""
    means = np.full(len(frames), np.nan)
    for number, frame in enumerate(frames):
        values = frame[box][mask & covered[number, box[0], np.newaxis, np.newaxis]]
        if (values := values[np.isfinite(values)]).size > least * np.count_nonzero(mask):
            means[number] = values.mean(dtype=np.float64)
    return means
