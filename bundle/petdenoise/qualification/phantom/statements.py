"""The phantom's verdicts in plain words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from petdenoise.qualification.images import DoseSource
from petdenoise.qualification.pages import percent
from petdenoise.qualification.phantom.durations import DENOISED, INPUT, Duration
from petdenoise.qualification.phantom.earl import (
    JUDGED,
    LIMITS,
    MOST_CALIBRATION_ERROR,
    RATIOS,
    WIDEST_FILTER_MM,
    Recovery,
    best_filter,
)
from petdenoise.qualification.phantom.filling import Filling
from petdenoise.reporting.page import Statement
from petdenoise.simulation.nema import DIAMETERS_MM


@dataclass(frozen=True)
class PhantomResults:
    """From the longest duration down.

    Attributes:
        seconds: Of the longest, if known.
        source: Of the shorter ones.
    """

    durations: Sequence[Duration]
    standard: str
    is_judged: bool
    seconds: float | None
    source: DoseSource

    def title(self, duration: Duration) -> str:
        notes = [f"{self.seconds * duration.dose:.0f} s"] if self.seconds else []
        notes += ["simulated"] if self.is_simulated(duration) else []
        return percent(duration.dose) + (f" ({', '.join(notes)})" if notes else "")

    def is_simulated(self, duration: Duration) -> bool:
        return duration.dose < 1 and self.source == DoseSource.INSERTED

    def verdict(self, duration: Duration, image: str, standard: str) -> str:
        if not self.is_judged:
            return "not judged"
        return (
            "pass" if duration.images[image].passes(standard) and (image == INPUT or not duration.failure) else "fail"
        )

    def statements(self, filling: Filling) -> Iterator[Statement]:
        if not self.is_judged:
            detail = "EARL's limits are for {:g}:1 to {:g}:1. The report still gives the recovery.".format(*RATIOS)
            yield Statement("caution", f"A filling of {filling.ratio:.3g}:1 cannot be judged by EARL.", detail)
        for duration in self.durations:
            if duration.failure:
                claim = f"At {self.title(duration)}, the model's result would be refused or marked."
                yield Statement("alarm", claim, f"The reason: {duration.failure}.")
            elif self.is_judged:
                yield self._answer(duration)
        measured = self.durations[0].images[INPUT]
        if measured.calibration is None:
            detail = "Recovery is against the measured background. Give --background to check the scanner's activity."
            yield Statement("note", "Calibration was not checked.", detail)
        else:
            claim = f"The background measures {measured.calibration:.1%} of its assayed activity."
            detail = f"EARL allows ±{MOST_CALIBRATION_ERROR:.0%}."
            yield Statement("good" if measured.is_calibrated else "alarm", claim, detail)
        if self.source == DoseSource.INSERTED and len(self.durations) > 1:
            claim = "The shorter durations were made by inserting noise, so they are only an estimate."
            yield Statement(
                "caution", claim, "Take the filter from a reconstruction at the duration that you will use."
            )

    def _answer(self, duration: Duration) -> Statement:
        start, standard = f"At {self.title(duration)},", self.standard
        before, after = (self._standards(duration, image) for image in (INPUT, DENOISED))
        detail = f"Unfiltered, it meets {before} before denoising, and {after} after."
        level: Literal["note", "good"] = "note" if self.is_simulated(duration) else "good"
        if (width := best_filter(duration.filters[standard])) == 0:
            return Statement(level, f"{start} the denoised phantom meets {standard} with no filter.", detail)
        if width:
            claim = f"{start} a filter of {width:g} mm brings the denoised phantom inside {standard}."
            return Statement(level, claim, f"Use --harmonise {width:g}, or harmonise: {width:g} in the node. {detail}")
        reason = f"Filters up to {WIDEST_FILTER_MM:g} mm were tried. {_worst(duration.images[DENOISED], standard)}"
        for other, widths in duration.filters.items():
            if width := best_filter(widths):
                reason += f" For {other}, use --harmonise {width:g}."
        return Statement(
            "alarm", f"{start} no filter brings the denoised phantom inside {standard}.", f"{reason} {detail}"
        )

    def _standards(self, duration: Duration, image: str) -> str:
        return " and ".join(filter(duration.images[image].passes, LIMITS)) or "neither standard"


def _worst(recovery: Recovery, standard: str) -> str:
    if not recovery.is_calibrated:
        return "The calibration is outside its limit."
    kind = min(JUDGED, key=lambda kind: recovery.room(standard, kind).min())
    index = int(recovery.room(standard, kind).argmin())
    least, most = (side[index] for side in LIMITS[standard][kind])
    value = recovery.spheres[kind][index]
    return f"With none, the {DIAMETERS_MM[index]} mm sphere's {kind} is {value:.3f}, outside {least:.2f} to {most:.2f}."
