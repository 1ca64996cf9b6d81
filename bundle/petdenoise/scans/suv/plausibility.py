"""Whether a weight, a dose and an injection time can be true. DICOM headers and sidecars are held to the same rules."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from petdenoise.scans.scan import Volume
from petdenoise.scans.suv.factor import ImplausibleError, NoSuvError, SuvFactor

MINUTE, HOUR, DAY = 60.0, 3600.0, 86400.0
# Devices round and stamp one moment differently.
CLOCK_SLACK = 2.0
# IBSI-SUV: from this half-life on, an injection that is days off still gives a believable SUV.
LONG_LIVED = 41_400.0
# IBSI-SUV: how long a dynamic scan may run before the injection.
EARLIEST_START = HOUR
ADULT_KG = 70.0
"""Stands in for a missing weight where that only tells a patient from a phantom, and never for SUV."""

_KILOGRAMS = {"kg": 1.0, "kilogram": 1.0, "g": 0.001, "gram": 0.001, "lb": 0.45359237, "pound": 0.45359237}
_GRAMS_FROM = 1000
# From a hundredth of an adult's dose to more than a mouse gets; and more than any therapy gives.
_BQ_PER_KG, _MAX_DOSE_BQ = (1e3, 1e10), 5e10
# A phantom's dose may be measured for the time of its scan, and it may be scanned until little is left.
_PHANTOM_KG = (1, 20)
# Rb-82, O-15 and N-13 are scanned as they are injected.
_SHORT_LIVED = 15 * MINUTE
# How far the clock at the injection may be from the scanner's.
_CLOCKS_APART = 2 * MINUTE
# Calibration, scatter and the noise of a low-count reconstruction can add to the activity, but not this much.
_MOST_OF_DOSE = 1.5
# An image of this many litres holds some tissue, and no tissue stays under this SUV.
_BODY_PART_LITRES, _LEAST_PEAK_SUV = 1.0, 0.02


def in_kilograms(weight: float, unit: str = "") -> float | None:
    """None if the unit is unknown. Without one, a weight is in kilograms unless only grams are possible."""
    factor = _KILOGRAMS.get(unit.casefold().strip(". ").removesuffix("s"))
    return (factor and weight * factor) if unit else weight / (1000 if weight >= _GRAMS_FROM else 1)


def require_plausible_dose(dose_bq: float, weight_kg: float) -> None:
    if dose_bq > _MAX_DOSE_BQ or not _BQ_PER_KG[0] * weight_kg <= dose_bq <= _BQ_PER_KG[1] * weight_kg:
        given = f"an injected dose of {dose_bq / 1e6:g} MBq for a weight of {weight_kg:g} kg"
        raise ImplausibleError(f"{given} is implausible; one of them may be in other units")


@dataclass(frozen=True)
class UptakeProtocol:
    """What decides which uptake times are plausible for a scan. Times are in seconds.

    Attributes:
        durations: The length of each time frame; one number for a static scan.
        span: From the start of the scan to its end.
        dynamic: It has several time frames, or is one frame of a scan that has.
        beds: The couch moved during a frame.
    """

    half_life: float
    weight_kg: float
    durations: Sequence[float]
    span: float
    dynamic: bool
    beds: bool = False

    def fault(self, uptake: float) -> str | None:
        """Why the scan cannot have started this long after the injection, if so."""
        if uptake > self._longest_uptake:
            return f"{_in_words(uptake)}, or {uptake / self.half_life:.1f} half-lives"
        if uptake < -self._longest_lead:
            return f"the injection comes {_in_words(-uptake)} after the start of the {self._kind} scan"
        # Consoles and converters put in the time of the scan where nobody gave the time of the injection.
        if not self._may_start_at_injection and (uptake < _CLOCKS_APART if self.beds else abs(uptake) <= CLOCK_SLACK):
            return "the injection is at the start of a scan that does not follow the tracer's arrival"
        return None

    @property
    def _kind(self) -> str:
        return "dynamic" if self.dynamic else "static"

    @property
    def _may_be_phantom(self) -> bool:
        return _PHANTOM_KG[0] <= self.weight_kg < _PHANTOM_KG[1]

    @property
    def _longest_uptake(self) -> float:
        """Six half-lives of F-18 are 11 hours, so a time that is 12 hours off is never plausible for a patient."""
        usual = 10 * self.half_life if self._may_be_phantom else min(6 * self.half_life, 15 * DAY)
        return max(usual, 2 * self.half_life, 30 * MINUTE)

    @property
    def _longest_lead(self) -> float:
        return float(np.clip(self.span / (2 if self.dynamic else 10), _CLOCKS_APART, EARLIEST_START))

    @property
    def _may_start_at_injection(self) -> bool:
        quick_frames = self.dynamic and self.durations[0] < 5 * MINUTE
        long_scan = sum(self.durations) > 30 * MINUTE
        return quick_frames or long_scan or self.half_life < _SHORT_LIVED or self._may_be_phantom


def require_activity_fits_dose(frames: Volume, voxel_ml: float, factor: SuvFactor) -> None:
    """An image cannot hold more activity than was injected, nor next to none."""
    if factor.weight_kg is None:
        return
    factors = np.broadcast_to(factor.values, (*frames.shape[:2], 1, 1))[..., 0, 0]
    sums = np.array([[_finite(image).sum() for image in frame] for frame in frames], float) * factors
    # The end slices of a scanner can hold spikes that are no activity, so the hottest slice is left out.
    total = float((sums.sum(axis=1) - sums.max(axis=1)).max())
    check = "check the dose, the injection time and the units"
    # An SUV of 1 in as many millilitres as the patient has grams is the whole dose.
    if (share := total * voxel_ml / (factor.weight_kg * 1000)) > _MOST_OF_DOSE:
        raise NoSuvError(f"the image holds {share:.3g} times the activity that is left of the injected dose; {check}")
    if frames[0].size * voxel_ml > _BODY_PART_LITRES * 1000 and total < _LEAST_PEAK_SUV * frames[0].size:
        peaks = np.array([[_finite(image).max(initial=0) for image in frame] for frame in frames]) * factors
        if 0 < peaks.max() < _LEAST_PEAK_SUV:
            raise NoSuvError(f"the hottest voxel would have an SUV of only {peaks.max():.2g}; {check}")


def _finite(image: Volume) -> Volume:
    finite = np.isfinite(image)
    return image if finite.all() else image[finite]


def _in_words(seconds: float) -> str:
    if seconds < 2 * HOUR:
        return f"{seconds / MINUTE:.0f} min"
    return f"{seconds / HOUR:.1f} hours" if seconds < 2 * DAY else f"{seconds / DAY:.1f} days"
