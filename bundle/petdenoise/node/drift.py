"""What each denoised series showed of its scanner, and whether that drifts. It outlives the series."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

import numpy as np

from petdenoise.denoising.series import Denoised
from petdenoise.measures.body import tissue_level
from petdenoise.node.entries import LONGEST_TEXT, ScannerReading, Series, short_hash
from petdenoise.scans import DicomSource, NoSuvError, Scan, suv_factor
from petdenoise.scans.dicom import kinds
from petdenoise.scans.scan import only_finite

# The latest third of a scanner's series, within these numbers, is compared with those before.
_LATEST = (5, 20)
_FEWEST_EARLIER = 5
# A protocol with this many earlier series is compared with itself, so that a change of the day's mix is no drift.
_OWN_BASELINE = 3
_STANDARD_ERRORS = 3.0
# For normal values: the standard error of a median of n, times the root of n, over their median absolute deviation.
_ERROR_PER_DEVIATION = 1.2533 * 1.4826
# Every so many voxels along each axis give the tissue's level.
_STEP = 4


class DriftMeasure(NamedTuple):
    """A field of `ScannerReading`, its title, and the least change, as a share, that counts as drift."""

    name: str
    title: str
    limit: float


MEASURES = (
    DriftMeasure("noise", "Noise before denoising", 0.2),
    DriftMeasure("tissue_suv", "Activity in typical tissue (SUV)", 0.1),
    DriftMeasure("activity_kept", "Share of the total activity kept", 0.01),
)


@dataclass(frozen=True)
class Trend:
    """One measure of one scanner.

    Attributes:
        values: For each series, oldest first.
        relative: Each over the earlier median of its protocol.
        latest: How many at the end are compared with those before. 0 while there are too few.
        change: Their median's change, as a share.
    """

    scanner: str
    measure: DriftMeasure
    values: list[float]
    relative: list[float]
    latest: int
    change: float
    drifts: bool

    @property
    def typical(self) -> float:
        """The median of the latest series."""
        return median(self.values[-self.latest :])

    @property
    def warning(self) -> str:
        changed = f"changed by {self.change:+.1%} in the last {self.latest} series"
        return f"Drift on {self.scanner}. {self.measure.title} {changed}."


def reading_of(series: Series, denoised: Denoised, time: float, seconds: float) -> ScannerReading:
    source = denoised.scan.source
    assert isinstance(source, DicomSource)
    header = source.header
    station = header.readable("StationName") or header.readable("DeviceSerialNumber")
    scanner = (
        f"{station} {header.readable('ManufacturerModelName')}".strip()[:LONGEST_TEXT] or series.sender or "unknown"
    )
    # A frame has less signal and other uptake than a static scan, so a few such series would look like drift.
    if (frames := len(denoised.scan.frames)) > 1:
        scanner += f" ({frames} frames)"
    protocol = short_hash(source.tracer, kinds.series_description(header))
    checks = denoised.checks
    figures = checks.noise_before, _tissue_suv(denoised.scan), 1 + checks.total_change
    return ScannerReading(short_hash(series.study, series.uid), time, scanner, protocol, seconds, *figures)


def _tissue_suv(scan: Scan) -> float | None:
    """In the last frame."""
    try:
        factors = np.broadcast_to(suv_factor(scan).values.astype(np.float32), scan.frames.shape)
    except NoSuvError:
        return None
    sample = np.s_[-1, ::_STEP, ::_STEP, ::_STEP]
    return tissue_level(only_finite(scan.frames[sample] * factors[sample]))


def trends(readings: Sequence[ScannerReading]) -> list[Trend]:
    """For each scanner and measure, from readings in the order of time."""
    points: dict[tuple[str, DriftMeasure], list[tuple[str, float]]] = defaultdict(list)
    for measure in MEASURES:
        for reading in readings:
            if (value := getattr(reading, measure.name) or 0) > 0:
                points[reading.scanner, measure].append((reading.protocol, value))
    return sorted((_trend(*key, its) for key, its in points.items()), key=lambda trend: trend.scanner)


def _trend(scanner: str, measure: DriftMeasure, points: list[tuple[str, float]]) -> Trend:
    latest = min(max(len(points) // 3, _LATEST[0]), _LATEST[1])
    latest = latest if len(points) - latest >= _FEWEST_EARLIER else 0
    earlier, by_protocol = points[: len(points) - latest], defaultdict(list)
    for protocol, value in earlier:
        by_protocol[protocol].append(value)
    baselines = {protocol: median(its) for protocol, its in by_protocol.items() if len(its) >= _OWN_BASELINE}
    overall = median(value for _, value in earlier)
    values, relative = [value for _, value in points], [value / baselines.get(key, overall) for key, value in points]
    if not latest:
        return Trend(scanner, measure, values, relative, 0, 0.0, False)
    change, deviation = median(relative[-latest:]) - 1, median(abs(each - 1) for each in relative[:-latest])
    error = _ERROR_PER_DEVIATION * deviation * (1 / latest + 1 / len(earlier)) ** 0.5
    drifts = abs(change) > max(measure.limit, _STANDARD_ERRORS * error)
    return Trend(scanner, measure, values, relative, latest, change, drifts)
