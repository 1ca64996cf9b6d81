"""DICOM dates and times, in the scanner's local time."""

import re
from datetime import date, datetime, time, timedelta

from petdenoise.scans.dicom.header import Header, Key

_DATE = re.compile(r"(\d{4})[-./]?(\d\d)[-./]?(\d\d)")
_TIME = re.compile(r"(\d\d):?(\d\d)?:?(\d\d(?:\.\d*)?)?")
_OFFSET = re.compile(r"([+-])(\d\d)(\d\d)$")
# The day of a scan whose dates were blanked.
_UNKNOWN_DAY = date(1900, 1, 1)


def parse_date(text: str) -> date | None:
    match = _DATE.match(text)
    try:
        return date(*map(int, match.groups())) if match else None
    except ValueError:
        return None


def parse_time(text: str) -> time | None:
    match = _TIME.match(text)
    if not match:
        return None
    hours, minutes, seconds = (float(part or 0) for part in match.groups())
    if hours >= 24 or minutes >= 60 or seconds >= 61:
        return None
    return (datetime.min + timedelta(hours=hours, minutes=minutes, seconds=seconds)).time()


def date_time(header: Header, key: Key, zone: str = "") -> datetime | None:
    """A DT attribute. One with a UTC offset moves to `zone`, the value of TimezoneOffsetFromUTC, if there is one."""
    text = header.text(key)
    day, clock = parse_date(text), parse_time(text[8:])
    if day is None or clock is None:
        return None
    own, local = _offset(text), _offset(zone or header.text("TimezoneOffsetFromUTC"))
    shift = timedelta() if own is None or local is None or day == date.min else local - own
    return datetime.combine(day, clock) + shift


def series_time(header: Header) -> datetime | None:
    return _moment(header, "SeriesTime", ("SeriesDate", "AcquisitionDate", "StudyDate"))


def acquisition_time(header: Header) -> datetime | None:
    """When an image's counts began."""
    return (
        date_time(header, "FrameAcquisitionDateTime")
        or _moment(header, "AcquisitionTime", ("AcquisitionDate", "SeriesDate", "StudyDate"))
        or date_time(header, "AcquisitionDateTime")
    )


def _moment(header: Header, time_key: str, date_keys: tuple[str, ...]) -> datetime | None:
    clock = parse_time(header.text(time_key))
    day = next(filter(None, (parse_date(header.text(key)) for key in date_keys)), _UNKNOWN_DAY)
    return None if clock is None else datetime.combine(max(day, _UNKNOWN_DAY), clock)


def _offset(text: str) -> timedelta | None:
    match = _OFFSET.search(text)
    return int(f"{match[1]}1") * timedelta(hours=int(match[2]), minutes=int(match[3])) if match else None
