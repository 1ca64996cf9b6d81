"""The curves of one examination's regions, in each of its images, and their slopes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from petdenoise.errors import InputError
from petdenoise.evaluation.dynamic.slopes import Fit, Plots, Slopes
from petdenoise.evaluation.dynamic.times import Curve, FrameTimes, NoSlopeError
from petdenoise.evidence.findings import Findings
from petdenoise.evidence.own_outlines import labels_on
from petdenoise.measures.regions import Regions
from petdenoise.measures.roi import Mask, body_mask
from petdenoise.scans import Scan, ScanFiles
from petdenoise.scans.geometry.boxes import Box, placed_in
from petdenoise.scans.geometry.orientation import as_axial
from petdenoise.scans.scan import Volume, only_finite

Areas = dict[str, tuple[Box, Mask]]
"""By name: a box in the axial volume, and a mask in that box."""

BODY = "whole body"
_COVERED = 0.8


@dataclass
class CaseCurves:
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
    regions = Regions(labels_on(scan, labels), names)
    if not (areas := {name: (box, mask) for name, box, mask in regions}):
        path = labels.path if isinstance(labels, ScanFiles) else labels
        raise InputError(path, "has no named label inside the scan", "Name its labels with --region-names")
    return areas


def body_area(scan: Scan) -> Areas:
    """In the mean of the frames."""
    frames, spacing = as_axial(scan.frames, scan.affine)
    mean = np.zeros(frames.shape[1:], np.float32)
    for frame in frames:
        mean += only_finite(frame) / len(frames)
    return {BODY: (tuple(slice(0, size) for size in frames.shape[1:]), body_mask(mean, spacing))}


def lesion_areas(findings: Findings) -> Areas:
    """The lesions or hot spots of a report, under the same names."""
    outlines = [each.outline for each in findings.measurements if each.outline.is_lesion]
    return {each.name: (placed_in(each.box, findings.box), each.mask) for each in outlines}


def _curve(frames: Volume, covered: Mask, box: Box, mask: Mask, least: float) -> Curve:
    """NaN in a frame that has no more than this share of the region, as its mean would be that of another place."""
    means = np.full(len(frames), np.nan)
    for number, frame in enumerate(frames):
        values = frame[box][mask & covered[number, box[0], np.newaxis, np.newaxis]]
        if (values := values[np.isfinite(values)]).size > least * np.count_nonzero(mask):
            means[number] = values.mean(dtype=np.float64)
    return means
