"""When each image of a series was counted."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from petdenoise.scans.dicom.header import GE_SCAN_TIME, Header
from petdenoise.scans.dicom.times import HALF_DAY, acquisition_time, series_time
from petdenoise.scans.suv.plausibility import CLOCK_SLACK, DAY
from petdenoise.scans.suv.radionuclides import half_life_of, mean_rate_delay, start_after_reference

_GE = re.compile(r"\bGE\b|\bGEMS|GENERAL ELECTRIC")
# No frame lasts this long, or lies this far from the start of its series.
_ABSURD = 30 * DAY


class Timing(NamedTuple):
    """What one image's header says of its time. Lengths of time are in seconds.

    Attributes:
        acquired: Its acquisition time, which on some scanners is that of the whole scan.
        reference: FrameReferenceTime.
        by_factor: How long after the time of decay correction it began, if DecayFactor tells.
    """

    acquired: datetime | None
    duration: float
    reference: float | None
    by_factor: float | None

    def offsets(self, half_life: float | None) -> tuple[float, float, float]:
        """Its start by FrameReferenceTime, if that counts to the start, to the mean count rate or to the middle."""
        reference, middle = self.reference or 0.0, self.duration / 2
        delay = mean_rate_delay(self.duration, half_life) if half_life else middle
        return reference, max(reference - delay, 0.0), max(reference - middle, 0.0)


def half_life(header: Header) -> float | None:
    injected = header.item("RadiopharmaceuticalInformationSequence")
    name = injected.item("RadionuclideCodeSequence").text("CodeMeaning")
    return half_life_of(name, injected.number("RadionuclideHalfLife"))


def is_ge(header: Header) -> bool:
    """GE counts FrameReferenceTime to a frame's start, and other makers to its mean count rate."""
    return bool(_GE.search(header.text("Manufacturer").upper())) or GE_SCAN_TIME in header


def timings_of(headers: Sequence[Header]) -> list[Timing]:
    seconds = half_life(headers[0])
    timings = [_timing(header, seconds) for header in headers]
    known = [each.acquired for each in timings if each.acquired]
    if not known or max(known) - min(known) < HALF_DAY or max(known).date() != min(known).date():
        return timings
    # The scan ran past midnight, and its date stayed the same.
    evening, day = max(known) - HALF_DAY, timedelta(days=1)
    return [
        each._replace(acquired=each.acquired + day) if each.acquired and each.acquired < evening else each
        for each in timings
    ]


def _timing(header: Header, half_life: float | None) -> Timing:
    duration, reference = (_seconds(header, key) for key in ("ActualFrameDuration", "FrameReferenceTime"))
    factor, by_factor = header.number("DecayFactor") or 1.0, None
    # Many headers hold 1 in place of the factor.
    if half_life and duration and factor > 1:
        by_factor = start_after_reference(factor, duration, half_life)
        by_factor = max(by_factor, 0.0) if -duration / 4 < by_factor < _ABSURD else None
    return Timing(acquisition_time(header), duration or 0.0, reference, by_factor)


def _seconds(header: Header, key: str) -> float | None:
    milliseconds = header.number(key)
    return milliseconds / 1000 if milliseconds is not None and 0 <= milliseconds < _ABSURD * 1000 else None


def one_time_for_many_frames(timings: Sequence[Timing]) -> bool:
    """Whether beds or frames that began at different times all have the same acquisition time: the scan's start."""
    offsets = [[each.offsets(None)[reading] for each in timings] for reading in (0, 2)]
    return len({each.acquired for each in timings}) == 1 and all(
        max(each) - min(each) > CLOCK_SLACK for each in offsets
    )


def true_starts(first: Header, timings: Sequence[Timing]) -> list[datetime] | None:
    """When each image's counts began; None unless the headers tell it for all."""
    starts, series = [each.acquired for each in timings if each.acquired], series_time(first)
    if len(starts) < len(timings):
        return None
    is_series_time = series is not None and abs((starts[0] - series).total_seconds()) <= CLOCK_SLACK
    if len(set(starts)) > 1 or not (is_series_time or one_time_for_many_frames(timings)):
        return starts
    seconds = half_life(first)
    to_start, *to_middle = min(each.offsets(seconds) for each in timings)
    # The first frame shows what FrameReferenceTime counts to, if it is there.
    counts_to_start = to_start == 0 or (is_ge(first) and min(to_middle) > CLOCK_SLACK)
    offsets = (each.offsets(seconds)[0 if counts_to_start else 1] for each in timings)
    return [starts[0] + timedelta(seconds=offset if offset > CLOCK_SLACK else 0) for offset in offsets]
