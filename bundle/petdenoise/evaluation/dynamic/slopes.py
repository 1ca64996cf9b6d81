"""The input function on the scan's clock, and every reason for which a slope cannot be right."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from petdenoise.errors import InputError
from petdenoise.evaluation.dynamic.blood import BloodSamples, Column, becquerels
from petdenoise.evaluation.dynamic.graphical import InputFunction, logan_slope, patlak_slope
from petdenoise.evaluation.dynamic.times import Curve, FrameTimes, NoSlopeError
from petdenoise.measures.regions import BLOOD_NAMES
from petdenoise.tables import normalise

FEWEST_FRAMES = 3
_FIT_FROM_MINUTES = 10.0
# An integral bridges a gap of this many minutes, or of this many times the minutes since the injection.
_GAP_MINUTES, _GAP_TIMES = 0.67, 2.0
# The samples' peak over the body's highest mean. Outside these, the two differ as kBq/mL and Bq/mL do.
_PEAK_OVER_BODY = (0.2, 1000.0)
# The tracer has arrived when a curve has this share of its peak. In blood and body, that is within these minutes.
_ARRIVED, _CLOCKS_APART = 0.2, 1.0


class Slopes(NamedTuple):
    """A slope that cannot be right is NaN, and `reason` says why."""

    patlak: float = np.nan
    logan: float = np.nan
    reason: str = ""


@dataclass(frozen=True)
class Fit:
    """How slopes are fitted.

    Attributes:
        input_function: A region's name, or samples. By default a region that is named as blood.
        from_minutes: Frames whose middle is this long after the injection, or longer, are fitted.
    """

    input_function: str | BloodSamples | None = None
    from_minutes: float = _FIT_FROM_MINUTES

    @classmethod
    def of(cls, input_function: str | None, from_minutes: float | None) -> Self:
        """From what a user types: the path of a table, or else a region's name."""
        from_minutes = _FIT_FROM_MINUTES if from_minutes is None else from_minutes
        if not 0 <= from_minutes < np.inf:
            raise InputError("--fit-from", f"is {from_minutes}", "Give minutes after the injection")
        if input_function and (path := Path(input_function).expanduser()).is_file():
            return cls(BloodSamples.read(path), from_minutes)
        return cls(input_function, from_minutes)

    def input_region(self, regions: Collection[str]) -> str | None:
        names = {normalise(name): name for name in regions}
        if not isinstance(self.input_function, str):
            return None if self.input_function else next((names[name] for name in BLOOD_NAMES if name in names), None)
        if (region := names.get(normalise(self.input_function))) is None:
            remedy = f"Give a table, or one of: {', '.join(regions)}" if regions else "Give a table, or --regions too"
            raise InputError(self.input_function, "is neither a file nor a region", remedy)
        return region

    def plots(self, times: FrameTimes | None, curves: Mapping[str, Curve], body: Curve, units: str) -> "Plots":
        """For the image that has these curves. Raises `NoSlopeError` if neither slope can be right."""
        if times is None:
            raise NoSlopeError("the scan is gated, or its headers do not give each frame's start and length")
        if times.fault:
            raise NoSlopeError(times.fault)
        if np.count_nonzero(late := times.middles >= self.from_minutes) < FEWEST_FRAMES:
            raise NoSlopeError(f"under {FEWEST_FRAMES} frames follow minute {self.from_minutes:g}; see --fit-from")
        lacking = _lacking(times, body)
        if isinstance(samples := self.input_function, BloodSamples):
            blood, source = _sampled(samples, times, body, units), samples.origin
        elif (region := self.input_region(curves)) is None:
            raise NoSlopeError("no region is named as blood; give --regions and --input-function")
        elif lacking or np.isnan(curves[region]).any():
            raise NoSlopeError(f"{lacking or 'some frames lack it'}, so the integral of {region} is unknown")
        else:
            blood, source = InputFunction.of_region(curves[region], times), f"each image's own curve of {region}"
        if not (blood.values[late] > 0).all():
            raise NoSlopeError("the input function is not above zero in every fitted frame")
        return Plots(times, blood, late, lacking and f"{lacking}, so Logan's integral of the tissue is unknown", source)

    def notes(self, plots: "Plots") -> list[str]:
        notes = [f"Slopes are fitted from minute {self.from_minutes:g}, with {plots.source} as the input."]
        if isinstance(self.input_function, BloodSamples) and plots.times.half_life:
            notes.append(
                "The scan is not corrected for decay. The samples were taken to be so too, and both were corrected."
            )
        elif isinstance(self.input_function, BloodSamples) and abs(minute := plots.times.corrected_to) > _CLOCKS_APART:
            notes.append(f"The samples must be corrected for decay to minute {minute:.3g}, as the scan is.")
        return notes + [f"No Logan slopes: {plots.no_logan}."] * bool(plots.no_logan)


class Plots(NamedTuple):
    """Patlak's and Logan's plots with one input function.

    Attributes:
        late: The frames that are fitted.
        no_logan: Why Logan's slope cannot be right, if so.
        source: The input function, in words.
    """

    times: FrameTimes
    blood: InputFunction
    late: np.ndarray
    no_logan: str
    source: str

    def slopes(self, curves: Curve) -> tuple[Curve, Curve]:
        """Patlak's and Logan's, for curves along the first axis. NaN where a curve lacks what one needs."""
        logan = logan_slope(curves, self.blood, self.times, self.late)
        is_right = (curves[self.late] > 0).all(axis=0) & (not self.no_logan)
        return patlak_slope(curves, self.blood, self.late), np.where(is_right, logan, np.nan)

    def of_region(self, curve: Curve) -> Slopes:
        patlak, logan = map(float, self.slopes(curve))
        if np.isnan(curve).any():
            return Slopes(patlak, logan, "some frames do not cover the region")
        empty = "the region is empty in a fitted frame" if np.isnan(logan) else ""
        return Slopes(patlak, logan, self.no_logan or empty)


def _gap(starts: Curve, ends: Curve) -> str:
    """The first stretch since the injection that is too long to bridge, between measurements with these times."""
    begins, stops = np.maximum(np.r_[0, ends[:-1]], 0), starts
    wide = np.flatnonzero(stops - begins > np.maximum(_GAP_MINUTES, _GAP_TIMES * begins))
    return f"from minute {begins[wide[0]]:.3g} to {stops[wide[0]]:.3g}" if wide.size else ""


def _arrival(minutes: Curve, curve: Curve) -> float | None:
    """The last time before the curve rises; None if it starts high."""
    first = int(np.argmax(curve > _ARRIVED * np.nanmax(curve, initial=0)))
    return float(minutes[first - 1]) if first else None


def _lacking(times: FrameTimes, body: Curve) -> str:
    """Why the frames do not follow the tracer from its arrival, if so."""
    if gap := _gap(times.starts, times.starts + times.durations):
        return f"there is no frame {gap}"
    if not times.has_injection and not body[0] < np.nanmax(body, initial=0) / 2:
        return "the headers give no time of injection, and the first frame has the tracer already"
    return ""


def _sampled(samples: BloodSamples, times: FrameTimes, body: Curve, units: str) -> InputFunction:
    """Straight lines join the samples, from no activity and a parent fraction of 1 at the injection."""
    zero = times.time_zero if samples.from_time_zero else None
    if zero is None and not times.has_injection and _arrival(times.middles, body) is None:
        raise NoSlopeError("the samples count from the injection, and the headers do not give its time")
    minutes, values, unit = samples.activity
    minutes = minutes + (zero or 0.0)
    if minutes[-1] < times.starts[-1]:
        raise NoSlopeError("the samples end before the last frame; their times must be in seconds")
    # An infusion has no first pass to miss.
    first = int(np.searchsorted(minutes, 0, "right"))
    is_slow = values.argmax() >= first + FEWEST_FRAMES and minutes[values.argmax()] > _FIT_FROM_MINUTES
    if (gap := _gap(minutes, minutes)) and not (is_slow and values[first] < values.max() / 2):
        raise NoSlopeError(f"there is no blood sample {gap}, so the integral of the input is unknown")
    # The table has the scan's correction for decay, so both get what is left of it.
    values = values * times.decay(minutes) * (unit / own if unit and (own := becquerels(units)) else 1)
    if not _PEAK_OVER_BODY[0] < values.max() / (np.nanmax(body, initial=0) or np.nan) < _PEAK_OVER_BODY[1]:
        raise NoSlopeError(f"the samples are not in the scan's units ({units or 'not stated'})")
    if unit and units and not becquerels(units):
        raise NoSlopeError(f"the samples are in Bq/mL or the like, and the scan is in {units}")
    # Tissue cannot fill before the blood does.
    after, filled = (
        _arrival(minutes, values),
        (times.starts + times.durations)[np.argmax(body > _ARRIVED * np.nanmax(body))],
    )
    if after is not None and not is_slow and after > filled + _CLOCKS_APART:
        raise NoSlopeError(
            f"the tracer is in the scan by minute {filled:.3g}, and in the samples only after minute {after:.3g}"
        )
    if times.has_injection and (risen := minutes[np.argmax(values > _ARRIVED * values.max())]) < -_CLOCKS_APART / 2:
        raise NoSlopeError(f"the samples rise {-risen:.3g} minutes before the injection; PET-BIDS counts from TimeZero")

    grid = np.union1d(np.r_[0, minutes], times.middles)
    curve = _from_injection(Column(minutes, values), 0).at(grid)
    if parent := samples.parent:
        if parent.minutes[-1] + (zero or 0.0) < times.starts[-1] / 2:
            raise NoSlopeError("the parent fractions end in the first half of the scan")
        curve *= _from_injection(Column(parent.minutes + (zero or 0.0), parent.values), 1).at(grid)
    running = np.r_[0, np.cumsum(np.diff(grid) * (curve[1:] + curve[:-1]) / 2)]
    return InputFunction(np.interp(times.middles, grid, curve), np.interp(times.middles, grid, running))


def _from_injection(column: Column, value: float) -> Column:
    return column if column.minutes[0] <= 0 else Column(np.r_[0, column.minutes], np.r_[value, column.values])
