"""When a scan's frames were taken."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from petdenoise.scans import DicomSource, Scan
from petdenoise.scans.dicom.bids import bids_fields
from petdenoise.scans.formats.image_file import ImageFile
from petdenoise.scans.formats.sidecar import Sidecar
from petdenoise.scans.suv.radionuclides import half_life_of, mean_rate_delay

Curve = NDArray[np.float64]


class FrameTimes(NamedTuple):
    """In minutes after the injection, or after the headers' own zero if they do not tell that.

    Attributes:
        decay: What corrects each frame for decay to the injection: 1 if the scan is corrected already, and None if it
            is not and its half-life is unknown.
    """

    starts: Curve
    durations: Curve
    decay: Curve | None

    @property
    def middles(self) -> Curve:
        return self.starts + self.durations / 2

    @classmethod
    def of(cls, scan: Scan) -> Self | None:
        """None for gates, and if the headers do not give each frame's start and duration."""
        source = scan.source
        if isinstance(source, DicomSource):
            sidecar = Sidecar.of(bids_fields(source))
        elif isinstance(source, ImageFile) and source.sidecar:
            sidecar = source.sidecar
        else:
            return None
        starts, durations = (np.array(sidecar.numbers(name)) for name in ("FrameTimesStart", "FrameDuration"))
        if not len(starts) == len(durations) == len(scan.frames) or min(*durations, *np.diff(starts)) <= 0:
            return None
        starts -= sidecar.number("InjectionStart") or 0.0
        decay: Curve | None = np.ones(len(starts))
        if sidecar.text("ImageDecayCorrected").lower() == "false":
            half_life = half_life_of(sidecar.text("TracerRadionuclide"), sidecar.number("RadionuclideHalfLife"))
            decay = (
                2 ** ((starts + [mean_rate_delay(each, half_life) for each in durations]) / half_life)
                if half_life
                else None
            )
        return cls(starts / 60, durations / 60, decay)
