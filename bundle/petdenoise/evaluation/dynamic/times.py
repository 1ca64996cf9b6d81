"""The clock of a dynamic scan: its frames, its injection and its decay, checked against each other."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from petdenoise.scans import DicomSource, Scan
from petdenoise.scans.dicom.bids import bids_fields, time_fault
from petdenoise.scans.formats.image_file import ImageFile
from petdenoise.scans.formats.sidecar import Sidecar
from petdenoise.scans.suv.plausibility import ADULT_KG, CLOCK_SLACK, UptakeProtocol
from petdenoise.scans.suv.radionuclides import F18_HALF_LIFE_S, half_life_of, mean_rate_delay

Curve = NDArray[np.float64]

# Headers round times to this many seconds, and durations by this share.
_ROUNDED_S, _ROUNDED = 1.0, 0.02
# Frames that follow each other this many times later than they end have times in two units.
_OTHER_UNITS = 30.0


class NoSlopeError(Exception):
    """A slope cannot be right. The text says why."""


@dataclass(frozen=True, eq=False)
class FrameTimes:
    """In minutes after the injection, or after the headers' own zero if they do not tell that.

    Attributes:
        has_injection: Whether they tell it.
        time_zero: When a sidecar's TimeZero was, from which PET-BIDS counts all its times. DICOM has none.
        half_life: In minutes, if the scan is not corrected for decay.
        corrected_to: The moment that the values are corrected to, if they are.
        fault: How the times contradict each other, if they do. They then serve to draw curves, and no more.
    """

    starts: Curve
    durations: Curve
    has_injection: bool = True
    time_zero: float | None = None
    half_life: float | None = None
    corrected_to: float = 0.0
    fault: str = ""

    @property
    def middles(self) -> Curve:
        return self.starts + self.durations / 2

    def decay(self, minutes: Curve | None = None) -> Curve:
        """What is left to correct for decay: of each frame, or of samples that were taken at these times."""
        if self.half_life is None:
            return np.ones(len(self.starts if minutes is None else minutes))
        if minutes is None:
            minutes = self.starts + [mean_rate_delay(each, self.half_life) for each in self.durations]
        return np.asarray(2 ** (minutes / self.half_life))

    @classmethod
    def of(cls, scan: Scan) -> Self | None:
        """None for gates, and if the headers do not give each frame's start and duration."""
        source = scan.source
        if isinstance(source, DicomSource):
            references = [(frame[0].header.number("FrameReferenceTime") or 0) / 1000 for frame in source.frames]
            times = cls._stated(Sidecar.of(bids_fields(source) | {"FrameReferenceTime": references}), len(scan.frames))
            return times and replace(times, time_zero=None, fault=times.fault or time_fault(source))
        return (
            cls._stated(source.sidecar, len(scan.frames)) if isinstance(source, ImageFile) and source.sidecar else None
        )

    @classmethod
    def _stated(cls, sidecar: Sidecar, count: int) -> Self | None:
        starts, durations = (np.array(sidecar.numbers(name)) for name in ("FrameTimesStart", "FrameDuration"))
        if not len(starts) == len(durations) == count or min(*durations, *np.diff(starts)) <= 0:
            return None
        injection, corrected_to = map(sidecar.number, ("InjectionStart", "ImageDecayCorrectionTime"))
        half_life = half_life_of(sidecar.text("TracerRadionuclide"), sidecar.number("RadionuclideHalfLife"))
        is_raw, zero = sidecar.text("ImageDecayCorrected").lower() == "false", injection or 0.0
        fault = _contradiction(sidecar, starts, durations)
        protocol = UptakeProtocol(
            half_life or F18_HALF_LIFE_S, ADULT_KG, durations.tolist(), np.ptp(starts) + durations[-1], True
        )
        if injection is not None and (implausible := protocol.fault(starts[0] - injection)):
            fault = fault or f"the time from the injection to the scan is implausible: {implausible}"
        elif is_raw and not half_life:
            fault = fault or "the scan is not corrected for decay, and its half-life is unknown"
        return cls(
            (starts - zero) / 60,
            durations / 60,
            has_injection=injection is not None,
            time_zero=-zero / 60,
            half_life=half_life / 60 if is_raw and half_life and not fault else None,
            corrected_to=0.0 if is_raw or corrected_to is None else (corrected_to - zero) / 60,
            fault=fault,
        )


def _contradiction(sidecar: Sidecar, starts: Curve, durations: Curve) -> str:
    """In seconds."""
    steps, references = np.diff(starts), np.array(sidecar.numbers("FrameReferenceTime"))
    overlaps = (1 - _ROUNDED) * durations[:-1] - steps
    if max(overlaps.max(), overlaps.sum()) > _ROUNDED_S:
        number = int(overlaps.argmax())
        lasts = f"frame {number + 1} lasts {durations[number]:g} s"
        return f"frames overlap: {lasts}, and the next starts after {steps[number]:g} s"
    if np.median(steps / durations[:-1]) > _OTHER_UNITS:
        return "the frames' starts and durations are not in the same unit"
    if starts[0] < (sidecar.number("ScanStart") or -np.inf) - CLOCK_SLACK:
        return "the first frame begins before ScanStart, so FrameTimesStart does not count from TimeZero"
    # A reference time lies within its frame, whatever moment it is counted from.
    within = references - starts if len(references) == len(starts) and np.ptp(references) else 0 * starts
    if (within - durations).max() > within.min() + CLOCK_SLACK:
        return "FrameReferenceTime contradicts the frames' starts"
    return ""
