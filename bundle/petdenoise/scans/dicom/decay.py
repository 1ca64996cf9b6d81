"""When the tracer was injected, and how much of it is left at the moment that an image's values refer to."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from petdenoise.scans.dicom.decay_time import STATED_TIMES, DecayTime, StatedMoment
from petdenoise.scans.dicom.header import Header
from petdenoise.scans.dicom.kinds import series_type
from petdenoise.scans.dicom.series import DicomSource
from petdenoise.scans.dicom.times import (
    HALF_DAY,
    date_time,
    has_zone,
    is_dated,
    local_zone,
    nearest,
    parse_time,
    series_time,
)
from petdenoise.scans.dicom.timing import Timing, half_life, timings_of, true_starts
from petdenoise.scans.suv.factor import ImplausibleError, NoSuvError
from petdenoise.scans.suv.plausibility import CLOCK_SLACK, EARLIEST_START, LONG_LIVED, UptakeProtocol
from petdenoise.scans.suv.radionuclides import F18_HALF_LIFE_S, mean_rate_delay

_START = "RadiopharmaceuticalStartDateTime"
# Two injection times are the same if they are this part of a half-life apart, which changes SUV by 1.4%.
_SAME = 0.02


class Decay(NamedTuple):
    """For each image, the seconds from the injection to the moment that it refers to, and the dose's share left then.

    Attributes:
        method: How that was found, in words.
        injection: None if the values are corrected to the injection, and the header does not say when it was.
    """

    uptakes: list[float]
    remaining: list[float]
    method: str
    injection: datetime | None


class _Course(NamedTuple):
    timings: list[Timing]
    starts: list[datetime] | None
    start: datetime
    injection: datetime
    protocol: UptakeProtocol


def decay_of(source: DicomSource, weight_kg: float) -> Decay:
    headers = [plane.header for plane in source.planes]
    correction = source.header.text("DecayCorrection").upper()
    if correction == "ADMIN":
        count = len(headers)
        return Decay([0.0] * count, [1.0] * count, "decay-corrected to the injection", _if_known(source, weight_kg))
    if correction not in ("START", "NONE"):
        raise NoSuvError("the header does not say how decay was corrected (DecayCorrection)")

    course = _course(source, weight_kg)
    if correction == "NONE":
        moments, method = _counting_times(headers, course), "not decay-corrected, so each slice at its own time"
    else:
        moments, origin = _correction_times(headers, course)
        minutes = (moments[0] - course.injection).total_seconds() / 60
        method = f"decay-corrected to {origin}, {minutes:.1f} min after injection"
    uptakes = [(moment - course.injection).total_seconds() for moment in moments]
    seconds = course.protocol.half_life
    if max(map(abs, uptakes)) > 100 * seconds:
        raise NoSuvError("the header's times and half-life leave nothing of the dose")
    remaining = [2 ** (-uptake / seconds) for uptake in uptakes]
    return Decay(uptakes, remaining, f"{method}; half-life {seconds:g} s", course.injection)


def _if_known(source: DicomSource, weight_kg: float) -> datetime | None:
    """SUV does not need the injection time, but the scanner used it, so it must not be wrong."""
    try:
        return _course(source, weight_kg).injection
    except ImplausibleError:
        raise
    except NoSuvError:
        return None


def injection_of(source: DicomSource, weight_kg: float) -> datetime:
    """Without a half-life, it must be plausible for fluorine-18."""
    return _course(source, weight_kg, F18_HALF_LIFE_S).injection


def _course(source: DicomSource, weight_kg: float, usual_half_life: float | None = None) -> _Course:
    header, slices = source.header, len(source.frames[0])
    if (seconds := half_life(header) or usual_half_life) is None:
        raise NoSuvError("the header has no half-life")
    timings = timings_of([plane.header for plane in source.planes])
    starts = true_starts(header, timings)
    known = starts or [each.acquired for each in timings if each.acquired]
    if (start := min(known, default=series_time(header))) is None:
        raise NoSuvError("the header has no time of the scan")
    span = (max(known, default=start) - start).total_seconds() + timings[-1].duration
    dynamic = series_type(header) == "DYNAMIC" or (len(source.frames) > 1 and series_type(header) != "GATED")
    durations = [each.duration for each in timings[::slices]]
    beds = not dynamic and span > max(each.duration for each in timings) * 1.5 + CLOCK_SLACK
    protocol = UptakeProtocol(seconds, weight_kg, durations, span, dynamic, beds)
    return _Course(timings, starts, start, _injection_time(header, start, protocol), protocol)


def _injection_time(header: Header, scan_start: datetime, protocol: UptakeProtocol) -> datetime:
    """The stated date and time if they fit the scan's, or else the time of day, which anonymisation leaves alone."""
    injected, zone = header.item("RadiopharmaceuticalInformationSequence"), local_zone(header)
    stated, clock = date_time(injected, _START, zone), parse_time(injected.text("RadiopharmaceuticalStartTime"))
    if stated and clock and not zone and has_zone(injected.text(_START)):
        stated = nearest(clock, stated)

    def fault(moment: datetime) -> str | None:
        return protocol.fault((scan_start - moment).total_seconds())

    long_lived = protocol.half_life >= LONG_LIVED
    if stated and not fault(stated) and (is_dated(stated) or not long_lived):
        other = nearest(clock, stated) if clock else stated
        if abs((other - stated).total_seconds()) > max(_SAME * protocol.half_life, CLOCK_SLACK) and not fault(other):
            raise ImplausibleError(f"the header gives two injection times, {stated:%H:%M} and {other:%H:%M}")
        return stated

    clocks = [each for each in (clock, stated.time() if stated else None) if each is not None]
    if not clocks:
        raise NoSuvError("the header has no injection time")
    if long_lived:
        raise NoSuvError("the radionuclide is long-lived, and the header has no plausible date of injection")
    # The last such time of day that is not long after the start of the scan.
    middle = scan_start + timedelta(seconds=EARLIEST_START) - HALF_DAY
    guesses = [nearest(each, middle) for each in clocks]
    # Without a date, a time more than half a day ago is more likely a slip.
    if found := [guess for guess in guesses if not fault(guess) and scan_start - guess < HALF_DAY]:
        return found[0]
    given = f"injection at {guesses[0]:%H:%M} and a scan at {scan_start:%H:%M}"
    why = fault(guesses[0]) or "over 12 hours, with no date to confirm it"
    raise ImplausibleError(f"{given} give an implausible uptake time: {why}")


def _counting_times(headers: Sequence[Header], course: _Course) -> list[datetime]:
    """For each image, the moment of its mean count rate."""
    moments = []
    for index, (header, timing) in enumerate(zip(headers, course.timings, strict=True)):
        stated = date_time(header, "FrameReferenceDateTime")
        # Some enhanced files only repeat the frame's start in it.
        if stated and stated != timing.acquired and abs(stated - (timing.acquired or course.start)) < HALF_DAY:
            moments.append(stated)
        elif course.starts and timing.duration:
            delay = mean_rate_delay(timing.duration, course.protocol.half_life)
            moments.append(course.starts[index] + timedelta(seconds=delay))
        else:
            raise NoSuvError("decay is not corrected, and a slice has no acquisition time or duration")
    return moments


def _correction_times(headers: Sequence[Header], course: _Course) -> tuple[list[datetime], str]:
    """For each image, the moment that it was corrected to. A series that joins two scans can state one for each."""
    keys = [key for key in STATED_TIMES if all(header.raw(key) for header in headers)]
    parts: dict[tuple[bytes, ...], list[int]] = defaultdict(list)
    for index, header in enumerate(headers):
        parts[tuple(header.raw(key) for key in keys)].append(index)
    found: dict[int, StatedMoment] = {}
    for indices in parts.values():
        timings = [course.timings[index] for index in indices]
        statement = DecayTime(headers[indices[0]], timings, course.start, course.injection, course.protocol).find()
        found |= dict.fromkeys(indices, statement)
    return [found[index].moment for index in range(len(headers))], found[0].origin
