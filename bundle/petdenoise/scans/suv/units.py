"""The rule that puts two scans of one grid into the same units."""

from functools import cached_property

import numpy as np

from petdenoise.errors import InputError
from petdenoise.scans.geometry.orientation import as_axial
from petdenoise.scans.notes import location
from petdenoise.scans.scan import SUV_UNITS, Scan, Volume, only_finite
from petdenoise.scans.suv.conversion import suv_factor
from petdenoise.scans.suv.factor import NoSuvError

_NAMES = {SUV_UNITS: "SUV", "GML": "SUV", "BQML": "Bq/mL"}
# A file's stated units are overruled only if other units bring its total within this factor of the reference's.
_CLEAR_FIT = 2.0
# Factors between two totals. Beyond the first, a low dose was not scaled up to the full one. No method changes a total
# by the second, and SUV is about that far from kBq/mL, the nearest of the usual units.
_UNSCALED, _OTHER_UNITS = 1.25, 3.0


class SharedUnits:
    """SUV if the reference's headers give it, and otherwise the reference's own units. Scans may have frames.

    Attributes:
        name: What a report calls the units.
        factor: From the reference's values to them, as `axial_suv_factor` gives it.
    """

    def __init__(self, reference: Scan) -> None:
        self._scan, self.factor = reference, axial_suv_factor(reference)
        self.name = "SUV" if self.factor is not None else _NAMES.get(reference.units or "", "image units")
        self._total = _total(reference, self.factor)

    @cached_property
    def reference(self) -> Volume:
        """The reference's values in these units, in axial order."""
        return _times(self._scan, self.factor)

    def factor_of(self, scan: Scan) -> Volume | None:
        """What brings a scan's values to these units. It differs between slices where decay was not corrected.

        If only one of the two gives SUV, the other is either in SUV already or in its partner's units. The totals
        decide.
        """
        own = axial_suv_factor(scan)
        if (own is None) == (self.factor is None):
            return own
        limit = self._apart(scan, self.factor)
        if scan.units and scan.units == self._scan.units:
            limit = min(limit, _CLEAR_FIT)
        return own if self._apart(scan, own) < limit else self.factor

    def excess(self, scan: Scan, *, low_dose: bool = False, match_scale: bool = False) -> float:
        """What a scan in these units must be divided by to compare it: 1, or its total over the reference's.

        A low dose that was not scaled up is scaled. Any other scan that is far off is refused, unless `match_scale`.
        """
        ratio = _total(scan, self.factor_of(scan)) / self._total
        if not ratio > 0:
            raise InputError(location(scan), "holds no activity", "Give a PET image")
        if match_scale or (low_dose and max(ratio, 1 / ratio) > _UNSCALED):
            return ratio
        if max(ratio, 1 / ratio) > _OTHER_UNITS:
            cause = f"holds {ratio:.3g} times the activity of {location(self._scan)}, so their units differ"
            raise InputError(location(scan), cause, "Convert both to the same units, or use --match-scale")
        return 1.0

    def convert(self, scan: Scan) -> Volume:
        """A scan's values in these units, in axial order."""
        return _times(scan, self.factor_of(scan))

    def as_stored(self, scan: Scan) -> Scan:
        """A scan in the units in which the reference is stored. It stays as it is if that fits the total better.

        After a smaller injection two scans agree in SUV, and after a shorter scan in their stored values.
        """
        if not (self._total > 0 and _total(scan, None) > 0):
            return scan
        if self._apart(scan, self.factor) <= self._apart(scan, self.factor_of(scan)):
            return scan
        converted, voxels = self.convert(scan), np.empty_like(scan.voxels)
        as_axial(voxels, scan.affine)[0][...] = converted if self.factor is None else converted / self.factor
        return scan.with_voxels(voxels)

    def _apart(self, scan: Scan, factor: Volume | None) -> float:
        ratio = abs(_total(scan, factor) / self._total)
        return max(ratio, 1 / ratio) if ratio else np.inf


def axial_suv_factor(scan: Scan) -> Volume | None:
    """The SUV factor of each voxel, as a view in axial order. None if the headers give no SUV."""
    try:
        factor = suv_factor(scan).values.astype(np.float32)
    except NoSuvError:
        return None
    return as_axial(np.broadcast_to(factor, scan.voxels.shape), scan.affine)[0]


def _total(scan: Scan, factor: Volume | None) -> float:
    """Of the finite values. It takes a slice at a time, as a series may not fit in memory."""
    frames = as_axial(scan.frames, scan.affine)[0]
    factors = np.broadcast_to(np.float32(1) if factor is None else factor, frames.shape)
    return sum(_finite_sum(frames[index] * factors[index]) for index in np.ndindex(frames.shape[:2]))


def _finite_sum(voxels: Volume) -> float:
    with np.errstate(invalid="ignore"):
        total = voxels.sum(dtype=np.float64)
    return float(total if np.isfinite(total) else only_finite(voxels).sum(dtype=np.float64))


def _times(scan: Scan, factor: Volume | None) -> Volume:
    voxels = as_axial(scan.voxels, scan.affine)[0]
    return voxels if factor is None else voxels * factor
