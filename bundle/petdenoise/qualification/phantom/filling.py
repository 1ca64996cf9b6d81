"""What the phantom was filled with."""

from dataclasses import dataclass
from datetime import time
from typing import Self

import numpy as np

from petdenoise.errors import InputError
from petdenoise.scans import DicomSource, NoSuvError, ScanFiles
from petdenoise.scans.dicom.decay import decay_of
from petdenoise.scans.dicom.times import nearest
from petdenoise.scans.dicom.timing import half_life
from petdenoise.scans.protocol import protocol_of

# The NEMA phantom holds about this much water. It stands in where the header gives no weight.
_PHANTOM_KG = 10.0


@dataclass(frozen=True)
class Filling:
    """The spheres' activity over the background's.

    Attributes:
        background: Its assayed activity in kBq/mL, if known.
        assayed: The time of day at which it had that; None for the time that the image's values refer to.
    """

    ratio: float
    background: float | None = None
    assayed: time | None = None

    @classmethod
    def of(cls, ratio: float | None, spheres: float | None, background: float | None, assayed: time | None) -> Self:
        if ratio and spheres:
            raise InputError("--spheres", "says what --ratio says", "Give one of them")
        if (spheres or assayed) and not background:
            raise InputError("--background", "is missing", "Give the background's assayed activity in kBq/mL")
        if not (ratio := spheres / background if spheres and background else ratio):
            raise InputError("--ratio", "is missing", "Give the filling ratio, or --spheres and --background")
        if ratio <= 1:
            raise InputError("the filling ratio", f"is {ratio:.3g}", "Give 10 for spheres filled at 10:1")
        return cls(ratio, background, assayed)

    def expected(self, scan: ScanFiles) -> float | None:
        """The background's true value in this scan's units."""
        if self.background is None:
            return None
        if scan.units != "BQML":
            raise InputError(scan.path, "is not in Bq/mL, so assays cannot be compared with it", "Give --ratio alone")
        return 1000 * self.background * (_left_since(self.assayed, scan) if self.assayed else 1)

    def __str__(self) -> str:
        when = f"{self.assayed:%H:%M}" if self.assayed else "the image's reference time"
        return f"{self.ratio:.3g}:1" + (f", in {self.background:g} kBq/mL at {when}" if self.background else "")


def _left_since(assayed: time, scan: ScanFiles) -> float:
    """The share of the activity that is left at the time that the scan's values refer to."""
    remedy = "Leave out --assayed, and give the activities at the time that the image is decay-corrected to"
    if not isinstance(scan.source, DicomSource):
        raise InputError(scan.path, "has no DICOM header to give the time of the scan", remedy)
    try:
        decay = decay_of(scan.source, protocol_of(scan).weight_kg or _PHANTOM_KG)
    except NoSuvError as error:
        raise InputError(scan.path, f"gives no time for its values: {error.reason}", remedy) from error
    if not (decay.injection and (seconds := half_life(scan.source.header))):
        raise InputError(scan.path, "gives no time of injection or no half-life", remedy)
    since_injection = (nearest(assayed, decay.injection) - decay.injection).total_seconds()
    return float(2 ** ((since_injection - np.median(decay.uptakes)) / seconds))
