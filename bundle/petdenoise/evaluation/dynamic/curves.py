"""The curves of one examination's regions, in each of its images, and their slopes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage

from petdenoise.errors import InputError
from petdenoise.evaluation.dynamic.graphical import FEWEST_FRAMES, Input, Samples, logan_slope, patlak_slope
from petdenoise.evaluation.dynamic.times import Curve, FrameTimes
from petdenoise.measures.blocks import voxels_across
from petdenoise.measures.regions import BLOOD_NAMES, Regions
from petdenoise.measures.roi import Mask, ball, body_mask
from petdenoise.scans import Scan, ScanFiles, read_labels
from petdenoise.scans.geometry.boxes import Box
from petdenoise.scans.geometry.orientation import as_axial, axial_geometry
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.scans.scan import Spacing, Volume, only_finite
from petdenoise.tables import normalise

Areas = dict[str, tuple[Box, Mask]]
"""By name: a box in the axial volume, and a mask in that box."""

BODY = "whole body"
# In the order in which they are taken as the input function, unless the user names one.

# Without regions, this many hot spots of this size get a curve. Each is the hottest within the last distance.
_SPOTS, _SPOT_MM, _APART_MM = 5, 12.0, 30.0
_FIT_FROM_MINUTES = 10.0
# The input function's peak over the body's highest mean. Outside these, the two differ as kBq/mL and Bq/mL do.
_PEAK_OVER_BODY = (0.2, 1000.0)


class Slopes(NamedTuple):
    patlak: float
    logan: float


@dataclass(frozen=True)
class Fit:
    """How slopes are fitted.

    Attributes:
        input_function: A region's name, or samples in the scan's units. By default a region that is named as blood.
        from_minutes: Frames whose middle is this long after the injection, or longer, are fitted.
    """

    input_function: str | Samples | None = None
    from_minutes: float = _FIT_FROM_MINUTES

    @classmethod
    def of(cls, input_function: str | None, from_minutes: float | None) -> Self:
        """From what a user types: the path of a table, or else a region's name."""
        from_minutes = _FIT_FROM_MINUTES if from_minutes is None else from_minutes
        if not 0 <= from_minutes < np.inf:
            raise InputError("--fit-from", f"is {from_minutes}", "Give minutes after the injection")
        if input_function and (path := Path(input_function).expanduser()).is_file():
            return cls(Samples.read(path), from_minutes)
        return cls(input_function, from_minutes)

    def input_region(self, areas: Areas) -> str | None:
        names = {normalise(name): name for name in areas}
        if not isinstance(self.input_function, str):
            return None if self.input_function else next((names[name] for name in BLOOD_NAMES if name in names), None)
        if (region := names.get(normalise(self.input_function))) is None:
            remedy = f"Give a table, or one of: {', '.join(areas)}" if areas else "Give a table, or --regions too"
            raise InputError(self.input_function, "is neither a file nor a region", remedy)
        return region


@dataclass
class Examination:
    """Curves and slopes by image, and then by region. The first image is the one that the others are held against.

    Attributes:
        psnr: Each frame's decibels against the first image, if that is a reference.
    """

    name: str
    units: str
    times: FrameTimes | None
    areas: Areas
    curves: dict[str, dict[str, Curve]] = field(default_factory=dict)
    slopes: dict[str, dict[str, Slopes]] = field(default_factory=dict)
    psnr: dict[str, Curve] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add(self, image: str, scan: Scan, factors: Curve | float = 1.0) -> None:
        """Measure an image's curves. `factors` bring each frame to the first image's units."""
        frames = as_axial(scan.frames, scan.affine)[0]
        decay = 1.0 if self.times is None or self.times.decay is None else self.times.decay
        self.curves[image] = {
            name: factors * decay * np.array([_mean(frame[box][mask]) for frame in frames])
            for name, (box, mask) in self.areas.items()
        }

    def fit(self, fit: Fit) -> None:
        """Add the slopes and a note on how they were fitted, or a note on why there are none."""
        region, times = fit.input_region(self.areas), self.times
        samples = fit.input_function if isinstance(fit.input_function, Samples) else None
        if times is None:
            self.notes.append("No slopes: the scan is gated, or its headers do not give each frame's start and length.")
        elif times.decay is None:
            self.notes.append("No slopes: the scan is not corrected for decay, and its half-life is unknown.")
        elif np.count_nonzero(late := times.middles >= fit.from_minutes) < FEWEST_FRAMES:
            self.notes.append(
                f"No slopes: under {FEWEST_FRAMES} frames follow minute {fit.from_minutes:g}. See --fit-from."
            )
        elif samples and samples.minutes[-1] < times.starts[-1]:
            self.notes.append("No slopes: the samples end before the last frame. Their times must be in seconds.")
        elif samples and not self._has_units_of(samples):
            self.notes.append(f"No slopes: the samples are not in the scan's units ({self.units or 'not stated'}).")
        elif not (samples or region):
            self.notes.append("No slopes: no region is named as blood. Give --regions and --input-function.")
        else:
            for image, curves in self.curves.items():
                blood = samples.at(times) if samples else Input.of_region(curves[str(region)], times)
                self.slopes[image] = {
                    name: Slopes(float(patlak_slope(curve, blood, late)), float(logan_slope(curve, blood, times, late)))
                    for name, curve in curves.items()
                    if name != region
                }
            source = "the given samples" if samples else f"each image's own curve of {region}"
            self.notes.append(f"Slopes are fitted from minute {fit.from_minutes:g}, with {source} as the input.")
            if times.starts[0] > 1:
                self.notes.append("The scan began after the first pass, so slopes serve only to compare its images.")

    def _has_units_of(self, samples: Samples) -> bool:
        body = np.nanmax(next(iter(self.curves.values()))[BODY])
        return bool(_PEAK_OVER_BODY[0] * body < samples.values.max() < _PEAK_OVER_BODY[1] * body)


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


def _mean(values: Volume) -> float:
    values = values[np.isfinite(values)]
    return float(values.mean(dtype=np.float64)) if values.size else np.nan
