"""What the battery's tests give."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from petdenoise.denoising.model import Model
from petdenoise.denoising.volume import denoise_volume
from petdenoise.scans.geometry.orientation import axial_affine
from petdenoise.scans.scan import Spacing, Volume

_BETWEEN_MACHINES = 0.01


@dataclass(frozen=True)
class Row:
    """One measure, and the range in which it meets its target. A row with no bounds only informs.

    Attributes:
        value: None if the denoiser's results could not be measured.
        ideal: For a row with no bounds, the value that a denoiser should come close to.
        faults: The faulty results of the row's test, in words. With any, no target is met.
    """

    name: str
    value: float | None
    unit: str = ""
    least: float | None = None
    most: float | None = None
    ideal: float | None = None
    faults: str = ""

    @property
    def target(self) -> str:
        if self.least is not None and self.most is not None:
            return f"{self.least:g} to {self.most:g}{self.unit}"
        bounds = {"at least": self.least, "at most": self.most}
        return next((f"{words} {bound:g}{self.unit}" for words, bound in bounds.items() if bound is not None), "")

    @property
    def figure(self) -> str:
        return "no figure" if self.value is None else f"{self.value:.3g}{self.unit}"

    @property
    def met(self) -> bool:
        return not self.target or (not self.faults and self._excess <= 0)

    @property
    def status(self) -> str:
        return "" if self.met else f"missed: {self.faults}" if self.faults else "missed"

    @property
    def _excess(self) -> float:
        """How far the value lies beyond the nearer bound, or from the ideal. Less is better."""
        if self.value is None or math.isnan(self.value):
            return math.inf
        lower, upper = (self.ideal if bound is None else bound for bound in (self.least, self.most))
        return max(
            -math.inf if lower is None else lower - self.value, -math.inf if upper is None else self.value - upper
        )

    def is_worse_than(self, before: "Row") -> bool:
        """Whether it misses its target, and by more than machines differ beyond what an earlier figure did."""
        allowed = max(before._excess, 0) + _BETWEEN_MACHINES * abs(before.value or 0)
        return not self.met and (self.faults not in ("", before.faults) or not self._excess <= allowed < math.inf)

    def is_better_than(self, other: "Row") -> bool:
        return not self.faults and self.figure != other.figure and self._excess < other._excess


def table(rows: Sequence[Row]) -> str:
    """The rows in Markdown."""
    lines = [f"| {row.name} | {row.figure} | {row.target} | {row.status} |" for row in rows]
    return "\n".join(["| Measure | Value | Target | |", "|---|---|---|---|", *lines])


def denoised(
    voxels: Volume, spacing: Spacing, model: Model, grain: float | None = None, extras: Sequence[Volume] = ()
) -> Volume:
    """A model's result for a volume in axial order, however noisy it is, and with no checks."""
    return denoise_volume(voxels, axial_affine(spacing), model, extras=extras, grain=grain)
