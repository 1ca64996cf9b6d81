"""The moment that a series' values were decay-corrected to.

Headers state it several times over, and any one statement can be wrong. Each statement supports those that agree with
it. The moment with the most support is taken, and there is none if two have the same.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from petdenoise.scans.dicom.header import GE_SCAN_TIME, SIEMENS_DECAY_TIME, Header, Key
from petdenoise.scans.dicom.times import HALF_DAY, date_time, nearest, series_time
from petdenoise.scans.dicom.timing import Timing, is_ge, one_time_for_many_frames
from petdenoise.scans.suv.factor import NoSuvError
from petdenoise.scans.suv.plausibility import CLOCK_SLACK, EARLIEST_START, LONG_LIVED, MINUTE, UptakeProtocol

STANDARD = "DecayCorrectionDateTime"
# Two moments agree if they are this part of a half-life apart, which changes SUV by 0.1%.
_SAME = 0.0015


class StatedMoment(NamedTuple):
    """One statement of the moment. One that is not `trusted` only supports others."""

    moment: datetime
    origin: str
    weight: int = 1
    trusted: bool = True


# The attributes that are meant to hold the moment, with their names.
STATED_TIMES: dict[Key, str] = {
    STANDARD: STANDARD,
    GE_SCAN_TIME: "GE's scan time (0009,100D)",
    SIEMENS_DECAY_TIME: "Siemens' decay time (0071,1022)",
}


class DecayTime:
    """Weighs the statements in the headers of images that were corrected together.

    Args:
        start: When the first counts were taken.
    """

    def __init__(
        self, header: Header, timings: Sequence[Timing], start: datetime, injection: datetime, protocol: UptakeProtocol
    ) -> None:
        self._header, self._injection, self._protocol = header, injection, protocol
        self._timings = [each for each in timings if each.acquired]
        self._acquired = min((each.acquired for each in timings if each.acquired), default=start)
        self._end = start + timedelta(seconds=protocol.span + CLOCK_SLACK)
        self._tolerance = max(_SAME * protocol.half_life, CLOCK_SLACK)

    def find(self) -> StatedMoment:
        standard = date_time(self._header, STANDARD)
        # DICOM defines this one as the very moment, and it need not be the start of the scan.
        if standard and self._is_possible(standard):
            return StatedMoment(standard, STANDARD)
        clocks = list(self._clock_statements())
        if clocks and clocks[0].origin == STANDARD and self._is_possible(clocks[0].moment):
            return clocks[0]
        statements = clocks + self._frame_statements(clocks)
        trusted = [each for each in statements if each.trusted and self._is_possible(each.moment)]
        if not trusted:
            raise NoSuvError("the header has no plausible time to which decay was corrected")

        def support(statement: StatedMoment) -> int:
            return sum(each.weight for each in statements if self._agree(each.moment, statement.moment))

        best = max(trusted, key=support)
        for rival in statements:
            if rival.trusted and support(rival) >= support(best) and not self._agree(rival.moment, best.moment):
                both = " or ".join(f"{each.moment:%H:%M:%S} by {each.origin}" for each in (best, rival))
                raise NoSuvError(f"the header's times disagree: decay was corrected to {both}")
        return best

    def _agree(self, one: datetime, other: datetime) -> bool:
        return abs((one - other).total_seconds()) <= self._tolerance

    def _is_possible(self, moment: datetime) -> bool:
        earliest = self._injection - timedelta(seconds=EARLIEST_START if self._protocol.dynamic else 10 * MINUTE)
        return min(earliest, self._acquired - timedelta(seconds=self._tolerance)) <= moment <= self._end

    def _clock_statements(self) -> Iterator[StatedMoment]:
        """The stated times, then the series time, which IBSI-SUV trusts only if it is the first acquisition's."""
        for key, origin in STATED_TIMES.items():
            stated = date_time(self._header, key)
            if stated and (moment := self._on_scan_day(stated, origin)):
                # A private time after the first acquisition is that of some processing.
                if moment == stated and (key == STANDARD or self._is_before_scan(moment)):
                    yield StatedMoment(moment, origin, weight=2)
                elif self._is_before_scan(moment):
                    yield StatedMoment(moment, origin)
        series = series_time(self._header)
        if series and (moment := self._on_scan_day(series, "the series time")) and self._is_before_scan(moment):
            is_start = self._agree(moment, self._acquired)
            yield StatedMoment(
                moment, "the series time", 2 if is_start else 1, trusted=is_start or self._supports(moment)
            )

    def _supports(self, moment: datetime) -> bool:
        """Whether the first frame's times can be read so that they count from this moment."""
        return any(self._agree(each, moment) for each in self._frame_readings())

    def _is_before_scan(self, moment: datetime) -> bool:
        return self._is_possible(moment) and (moment <= self._acquired or self._agree(moment, self._acquired))

    def _on_scan_day(self, stated: datetime, origin: str) -> datetime | None:
        """Anonymisation often shifts some dates and not others, and leaves the time of day."""
        moment = nearest(stated.time(), self._acquired)
        if abs(stated - self._acquired) <= HALF_DAY or self._protocol.half_life < LONG_LIVED:
            return moment
        is_scan_time = self._agree(moment, self._acquired) or self._supports(moment)
        if is_scan_time and not self._protocol.fault((stated - self._injection).total_seconds()):
            cause = f"{origin} and the acquisition time are on different days, and the injection fits both"
            raise NoSuvError(f"the radionuclide is long-lived, {cause}")
        if origin == STANDARD and not is_scan_time:
            raise NoSuvError(f"the radionuclide is long-lived, and {STANDARD} has no plausible date")
        return moment if is_scan_time else None

    @property
    def _first(self) -> Timing:
        return min(self._timings, key=lambda each: (each.acquired, each.reference or 0.0))

    def _before_scan(self, seconds: float) -> datetime:
        return self._acquired - timedelta(seconds=seconds)

    def _frame_readings(self) -> list[datetime]:
        if not self._timings:
            return []
        first = self._first
        offsets = first.offsets(self._protocol.half_life) if first.reference is not None else ()
        return [self._before_scan(each) for each in (*offsets, first.by_factor) if each is not None]

    def _frame_statements(self, clocks: list[StatedMoment]) -> list[StatedMoment]:
        """What FrameReferenceTime and DecayFactor say. Both count back from the first acquisition time."""
        if not self._timings:
            return []
        self._require_one_moment()
        first, statements = self._first, []
        if first.by_factor is not None:
            statements.append(StatedMoment(self._before_scan(first.by_factor), "DecayFactor"))
        if first.reference is not None:
            to_start, *to_middle = map(self._before_scan, first.offsets(self._protocol.half_life))
            readings = [to_start, *to_middle] if is_ge(self._header) else [*to_middle, to_start]
            confirmed = [each for other in statements + clocks for each in readings if self._agree(each, other.moment)]
            if confirmed or first.duration or first.reference == 0 or is_ge(self._header):
                statements.insert(0, StatedMoment((confirmed or readings)[0], "the frame times"))
        if self._factor_counts_from_injection(statements):
            raise NoSuvError("DecayCorrection says START, but DecayFactor corrects to the injection")
        if self._acquired_is_scan_start(statements, clocks):
            return [each._replace(moment=self._acquired, origin="the acquisition time") for each in statements]
        return statements

    def _factor_counts_from_injection(self, statements: list[StatedMoment]) -> bool:
        """Unless the frame times do so too, as those of a dynamic scan that began at the injection."""
        at_injection = [each.origin for each in statements if self._agree(each.moment, self._injection)]
        long_before = (self._acquired - self._injection).total_seconds() > 10 * self._tolerance
        return long_before and at_injection == ["DecayFactor"] and len(statements) > 1

    def _acquired_is_scan_start(self, statements: list[StatedMoment], clocks: list[StatedMoment]) -> bool:
        """Some scanners give every bed the scan's start as its acquisition time. Nothing is then counted back."""
        if len({each.acquired for each in self._timings}) > 1:
            return False
        confirmed = any(self._agree(each.moment, clock.moment) for each in statements for clock in clocks)
        stated = any(self._agree(clock.moment, self._acquired) for clock in clocks)
        return one_time_for_many_frames(self._timings) or (stated and not confirmed)

    def _require_one_moment(self) -> None:
        """Refuse beds or frames whose headers show that each was corrected to its own start."""
        last = max(each.acquired or self._acquired for each in self._timings)
        if (last - self._acquired).total_seconds() > 10 * self._tolerance and all(
            each.by_factor is not None and max(each.by_factor, each.offsets(None)[2]) <= self._tolerance
            for each in self._timings
        ):
            raise NoSuvError("the beds or frames were not decay-corrected to one time")
