"""What `petdenoise denoise --report` adds for a dynamic or gated scan."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from petdenoise.errors import InputError
from petdenoise.evaluation.dynamic.curves import Areas, Examination, Fit, labelled_areas, own_areas
from petdenoise.evaluation.dynamic.page import write_curves
from petdenoise.evaluation.dynamic.times import FrameTimes
from petdenoise.jobs.batch import WriteReport
from petdenoise.scans import Scan, find_scans


@dataclass(frozen=True)
class CurvesReport:
    """A `report` for `denoise_path`. It writes `static`, and for a scan with frames the curves too."""

    static: WriteReport
    fit: Fit = field(default_factory=Fit)
    areas: Areas = field(default_factory=dict)

    @classmethod
    def for_regions(cls, static: WriteReport, fit: Fit, source: Path, regions: Path, names: Mapping[int, str]) -> Self:
        """For the one scan at `source`. A mistake shows here, before the long work."""
        found = find_scans(source)
        if len(found.scans) > 1:
            raise InputError("--regions", "fits one patient, and the input is a batch", "Give one scan at a time")
        if len((scan := found.only_scan(source)).shape) < 4:
            raise InputError("--regions", "is for dynamic and gated scans", "Leave it out")
        if not (areas := labelled_areas(regions, names, scan)):
            raise InputError(regions, "has no named label inside the scan", "Give labels in the scan's coordinates")
        return cls(static, fit, areas)

    def __post_init__(self) -> None:
        self.fit.input_region(self.areas)

    def __call__(self, source: Scan, denoised: Scan, folder: Path) -> None:
        self.static(source, denoised, folder)
        if len(source.frames) > 1:
            areas = own_areas(denoised, with_spots=not self.areas) | self.areas
            examination = Examination("", source.units or "", FrameTimes.of(source), areas)
            examination.add("Before", source)
            examination.add("After", denoised)
            examination.fit(self.fit)
            write_curves([examination], folder / "curves.html")
