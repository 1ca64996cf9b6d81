"""A denoiser as the tests call it: a model, a baseline or a folder of results."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Protocol

import numpy as np

from petdenoise.denoising.checks import compare, measure
from petdenoise.denoising.model import Model
from petdenoise.denoising.runner import Runner, Verdict
from petdenoise.measures.body import tissue_level
from petdenoise.scans.geometry.orientation import axial_affine
from petdenoise.scans.scan import Scan, Spacing, Volume, only_finite

_OTHER_UNITS = 0.25
"""No denoiser changes a scan's total by this share."""
_ROUNDING = 0.002
"""Saving a scan in whole numbers changes its tissue by less than this share."""


class ScanDenoiser(Protocol):
    """`Runner` is one. Where there is no result, the scan's own voxels stand in, and the verdict is a refusal."""

    def __call__(self, scan: Scan, extras: Mapping[str, Scan] | None = None) -> tuple[Volume, Verdict]: ...


class Fault(StrEnum):
    """Why a result cannot pass, whatever its figures. The first three leave nothing to measure."""

    MISSING = "missing or refused"
    NOT_FINITE = "with NaN or infinity"
    RESCALED = "in other units"
    MOVED = "with activity changed or moved"
    UNCHANGED = "unchanged"

    @property
    def has_figures(self) -> bool:
        return self in (Fault.MOVED, Fault.UNCHANGED)


@dataclass(frozen=True)
class Candidate:
    """Runs a denoiser, and counts its faulty results. An image with no noise taken off would pass most tests."""

    denoiser: ScanDenoiser
    faults: Counter[Fault] = field(default_factory=Counter)

    @classmethod
    def of(cls, method: "Method") -> "Candidate":
        if isinstance(method, Candidate):
            return method
        return cls(Runner(method) if isinstance(method, Model) else method)

    @property
    def model(self) -> Model | None:
        return self.denoiser.model if isinstance(self.denoiser, Runner) else None

    def __call__(
        self, voxels: Volume, spacing: Spacing, extras: Mapping[str, Volume] | None = None
    ) -> tuple[Volume, Verdict]:
        """For volumes in axial order. The input stands in for a result that cannot be measured."""
        scan = Scan(voxels, axial_affine(spacing))
        result, verdict = self.denoiser(scan, {kind: Scan(each, scan.affine) for kind, each in (extras or {}).items()})
        fault = Fault.MISSING if verdict.refused and result is voxels else _fault_of(result, scan)
        self.faults.update([fault] if fault else [])
        return only_finite(result if not fault or fault.has_figures else voxels), verdict


Method = Model | ScanDenoiser | Candidate
"""What a test takes."""


def _fault_of(result: Volume, scan: Scan) -> Fault | None:
    """By the checks of `denoise`. They leave out the loss of foci here, as that is for the tests to measure."""
    if (np.isfinite(scan.voxels) > np.isfinite(result)).any():
        return Fault.NOT_FINITE
    checks = compare(*([measure(each, scan.affine, foci=False)] for each in (scan.voxels, result)))
    if abs(checks.total_change) > _OTHER_UNITS:
        return Fault.RESCALED
    if checks.failure:
        return Fault.MOVED
    before, after = (only_finite(each[::3, ::3, ::3]) for each in (scan.voxels, result))
    tissue = before > tissue_level(before) / 2
    ratios = after[tissue] / before[tissue]
    return Fault.UNCHANGED if np.median(abs(ratios - np.median(ratios))) < _ROUNDING else None
