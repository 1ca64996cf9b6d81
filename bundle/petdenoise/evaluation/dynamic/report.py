"""What `petdenoise denoise --report` adds for a dynamic or gated scan."""

from dataclasses import dataclass, field
from pathlib import Path

from petdenoise.evaluation.dynamic.curves import Areas, Examination, Fit, own_areas
from petdenoise.evaluation.dynamic.times import FrameTimes
from petdenoise.jobs.batch import WriteReport
from petdenoise.scans import Scan


@dataclass(frozen=True)
class CurvesReport:
    """A `report` for `denoise_path`. It writes `static`, and for a scan with frames the curves too."""

    static: WriteReport
    fit: Fit = field(default_factory=Fit)
    areas: Areas = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.fit.input_region(self.areas)

    def __call__(self, source: Scan, denoised: Scan, folder: Path) -> None:
        self.static(source, denoised, folder)
        if len(source.frames) > 1:
            from petdenoise.evaluation.dynamic.page import write_curves  # Static scans need not wait for Matplotlib.

            areas = own_areas(denoised, with_spots=not self.areas) | self.areas
            examination = Examination("", source.units or "", FrameTimes.of(source), areas)
            examination.add("Before", source)
            examination.add("After", denoised)
            examination.fit(self.fit)
            write_curves([examination], folder / "curves.html")
