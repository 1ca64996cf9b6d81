"""How much of the injected dose is left at the moment that an image's values refer to.

Follows Vácha et al., "Comprehensive Manual for SUV Computation and Digital Reference Objects for its Verification".
"""

import math
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from petdenoise.scans.dicom.header import Header
from petdenoise.scans.dicom.private import GE_SCAN_TIME, SIEMENS_DECAY_TIME
from petdenoise.scans.dicom.times import acquisition_time, date_time, parse_time, series_time
from petdenoise.scans.factor import NoSuvError
from petdenoise.scans.radionuclides import half_life_of

_HALF_DAY = timedelta(hours=12)
# A dynamic scan may start a little before the injection.
_EARLY_START = timedelta(minutes=10)
# Devices round and stamp one moment differently.
_CLOCK_SLACK = timedelta(seconds=2)
_MAX_HALF_LIVES = 10


def remaining_dose(headers: Sequence[Header]) -> tuple[list[float], str]:
    """For each image of a series, the fraction of the dose that its values refer to; and how that was found."""
    first = headers[0]
    correction = first.text("DecayCorrection").upper()
    if correction == "ADMIN":
        return [1.0] * len(headers), "decay-corrected to the injection"
    if correction not in ("START", "NONE"):
        raise NoSuvError("the header does not say how decay was corrected (DecayCorrection)")

    half_life = _half_life(first)
    rate = math.log(2) / half_life
    starts = [acquisition_time(header) for header in headers]
    scan_start = min(filter(None, starts), default=None) or series_time(first)
    if scan_start is None:
        raise NoSuvError("the header has no time of the scan")
    scan_end = max(filter(None, starts), default=scan_start) + timedelta(seconds=_duration(headers[-1]))
    injection = _injection_time(first, scan_start, scan_end, half_life)

    if correction == "NONE":
        if None in starts or not all(map(_duration, headers)):
            raise NoSuvError("decay is not corrected, and a slice has no acquisition time or duration")
        waits = [(start - injection).total_seconds() for start in starts if start]
        delays = [_mean_rate_delay(_duration(header), rate) for header in headers]
        fractions = [math.exp(-rate * (wait + delay)) for wait, delay in zip(waits, delays, strict=True)]
        return fractions, f"not decay-corrected, so each slice at its own time; half-life {half_life:g} s"

    for reference, origin in _reference_times(headers, starts, scan_start, rate):
        if reference and _is_plausible(reference - injection, half_life) and reference > scan_start - _HALF_DAY:
            uptake = (reference - injection).total_seconds()
            how = f"decay-corrected to {origin}, {uptake / 60:.1f} min after injection; half-life {half_life:g} s"
            return [math.exp(-rate * uptake)] * len(headers), how
    raise NoSuvError("the header has no plausible time to which decay was corrected")


def _half_life(header: Header) -> float:
    injected = header.item("RadiopharmaceuticalInformationSequence")
    stated = injected.number("RadionuclideHalfLife") or 0.0
    half_life = stated if stated > 1 else half_life_of(injected.item("RadionuclideCodeSequence").text("CodeMeaning"))
    if half_life is None:
        raise NoSuvError("the header has no half-life")
    return half_life


def _duration(header: Header) -> float:
    return max(header.number("ActualFrameDuration") or 0.0, 0.0) / 1000


def _mean_rate_delay(duration: float, rate: float) -> float:
    """Seconds from a frame's start until the count rate has its mean value."""
    return math.log(rate * duration / -math.expm1(-rate * duration)) / rate if duration else 0.0


def _is_plausible(uptake: timedelta, half_life: float) -> bool:
    return uptake >= -_EARLY_START and uptake.total_seconds() <= max(_MAX_HALF_LIVES * half_life, 1800)


def _injection_time(header: Header, scan_start: datetime, scan_end: datetime, half_life: float) -> datetime:
    """The stated date and time if they fit the scan's, or else the time of day, which anonymisation leaves alone."""
    injected = header.item("RadiopharmaceuticalInformationSequence")
    stated = date_time(injected, "RadiopharmaceuticalStartDateTime", header.text("TimezoneOffsetFromUTC"))
    if stated and stated <= scan_end and _is_plausible(scan_start - stated, half_life):
        return stated
    clock = parse_time(injected.text("RadiopharmaceuticalStartTime")) or (stated.time() if stated else None)
    if clock is None:
        raise NoSuvError("the header has no injection time")
    if half_life > _HALF_DAY.total_seconds():
        raise NoSuvError("the radionuclide is long-lived, and the header has no plausible date of injection")
    for days in (1, 0, -1):
        guess = datetime.combine(scan_start.date(), clock) + timedelta(days=days)
        if scan_start - _HALF_DAY <= guess <= scan_end and _is_plausible(scan_start - guess, half_life):
            return guess
    raise NoSuvError(f"injection at {clock:%H:%M} and a scan at {scan_start:%H:%M} give an implausible uptake time")


def _reference_times(
    headers: Sequence[Header], starts: Sequence[datetime | None], scan_start: datetime, rate: float
) -> Iterator[tuple[datetime | None, str]]:
    """The moments that START may mean, the most trusted first."""
    first = headers[0]
    yield date_time(first, "DecayCorrectionDateTime"), "DecayCorrectionDateTime"
    for moment, origin in (
        (date_time(first, GE_SCAN_TIME.tag(first)), "GE's scan time (0009,100D)"),
        (date_time(first, SIEMENS_DECAY_TIME.tag(first)), "Siemens' decay time (0071,1022)"),
        (series_time(first), "the series time"),
    ):
        # A later one is the time of some processing.
        if moment and moment <= scan_start + _CLOCK_SLACK:
            yield moment, origin
    earliest = [header for header, start in zip(headers, starts, strict=True) if start == scan_start]
    if earliest:
        header = min(earliest, key=lambda each: each.number("FrameReferenceTime") or 0.0)
        yield scan_start - timedelta(seconds=_frame_offset(header, rate)), "the start worked out from the frame times"


def _frame_offset(header: Header, rate: float) -> float:
    """Seconds from the series' reference time to the start of this image's frame."""
    offset = (header.number("FrameReferenceTime") or 0.0) / 1000
    delay = _mean_rate_delay(_duration(header), rate)
    corrected_for = math.log(max(header.number("DecayFactor") or 1.0, 1.0)) / rate
    # GE counts FrameReferenceTime to the frame's start, which its DecayFactor shows; others to the mean count rate.
    counts_to_start = offset == 0 or abs(corrected_for - offset - delay) < _CLOCK_SLACK.total_seconds()
    return offset if counts_to_start else offset - delay
